"""What a DICOM folder offers, for a list to choose from. Only headers are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydicom import Dataset

from organmotion.core.errors import InputError
from organmotion.io.dicom.dose_files import DosePart, group_doses
from organmotion.io.dicom.scan import is_folder, path_of, reading, scan_folder
from organmotion.io.dicom.series import group_series, label_of
from organmotion.io.dicom.structure_sets import MODALITIES, frame_of_structure_set

Kind = Literal["image", "segmentation", "dose", "field"]


@dataclass(frozen=True)
class Entry:
    """Give `paths[0]` to `read_image`, `read_segmentation` or `read_field`, and `paths` to `read_dose`.

    Entries with one `frame` belong together. `patient` is for display only: never store it.
    """

    kind: Kind
    label: str
    patient: str
    frame: str
    paths: tuple[Path, ...]


def list_contents(folder: Path | str) -> list[Entry]:
    """The images, largest first, then the segmentations, doses and registrations in a folder and those below it."""
    folder = Path(folder)
    if not is_folder(folder):
        raise InputError(f"{folder} is not a folder. Give the folder that holds the DICOM files.")
    datasets = scan_folder(folder)
    with reading(folder):
        sets, doses, fields = (
            [dataset for dataset in datasets if dataset.get("Modality") in modalities]
            for modalities in (MODALITIES, ["RTDOSE"], ["REG"])
        )
        series = sorted(group_series(datasets), key=lambda found: -len(found.frames))
        entries = [
            *(_entry("image", [found.frames[0].dataset], found.label) for found in series),
            *(_entry("segmentation", [dataset], label_of(dataset)) for dataset in sets),
            *(_dose_entry(parts) for parts in group_doses(doses)),
            *(_entry("field", [dataset], label_of(dataset)) for dataset in fields),
        ]
    if not entries:
        raise InputError(f"{folder} holds no DICOM image, structure set, dose or registration. Choose another folder.")
    return entries


def _entry(kind: Kind, datasets: list[Dataset], label: str) -> Entry:
    first = datasets[0]
    patient = f"{str(first.get('PatientName') or '').replace('^', ' ')} {first.get('PatientID') or ''}"
    frame = str(first.get("FrameOfReferenceUID") or frame_of_structure_set(first))
    return Entry(kind, label, " ".join(patient.split()), frame, tuple(map(path_of, datasets)))


def _dose_entry(parts: list[DosePart]) -> Entry:
    summed = f", sum of {len(parts)} {'fraction groups' if parts[0].is_group else 'beams'}" * (len(parts) > 1)
    return _entry("dose", [file for part in parts for file in part.files], label_of(parts[0].files[0]) + summed)
