"""What every exported DICOM object has in common: whose it is, and that it is not for treatment."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydicom import DataElement, Dataset, FileMetaDataset, uid
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.io.dicom.scan import datasets_at, reading
from organmotion.io.dicom.signature import is_dicom
from organmotion.version import VERSION

_IDENTITY = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "IssuerOfPatientID")
_EMPTY = (*_IDENTITY[:4], "AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator")
_STUDY = ("StudyID", "StudyDate", "StudyTime", "StudyDescription", "AccessionNumber", "ReferringPhysicianName")
_KINDS: dict[str, tuple[str, int, str]] = {
    uid.CTImageStorage: ("CT", 0, "Content"),
    uid.MRImageStorage: ("MR", 0, "Content"),
    uid.RTStructureSetStorage: ("RTSTRUCT", 1, "StructureSet"),
    uid.RTPlanStorage: ("RTPLAN", 2, "RTPlan"),
    uid.RTDoseStorage: ("RTDOSE", 3, "Content"),
    uid.DeformableSpatialRegistrationStorage: ("REG", 4, "Content"),
}
"""The modality of each SOP class, the last digit of its series number, and the name of its own date and time."""
_PROTECTED = str.maketrans(dict.fromkeys([*map(chr, range(32)), "\x7f"], " ") | {"\\": "/"})


class Marking(NamedTuple):
    """What an object is: a `word` that starts its descriptions, the start of its labels, and a sentence."""

    word: str
    label: str
    text: str


SYNTHETIC = Marking(
    "SYNTHETIC",
    "SYN",
    "SYNTHETIC: made by OrganMotion for testing. Not an image of the patient. Not for diagnosis or treatment.",
)
RESEARCH = Marking("RESEARCH", "RES", "UNAPPROVED RESEARCH RESULT of OrganMotion. Not for diagnosis or treatment.")


@dataclass(frozen=True)
class Scan:
    """One image series, exported or the patient's own, with its RT objects. `new_uid` makes their UIDs."""

    study: Dataset
    name: str
    number: int
    frame: str
    new_uid: Callable[[], str]
    grid: Grid
    sop_class: str
    series_uid: str
    slice_uids: Sequence[str]
    marking: Marking = SYNTHETIC
    frame_numbers: Sequence[int] = ()
    """Of each slice within its file, if the files are multi-frame."""

    def slices(self) -> list[Dataset]:
        return [reference_to(self.sop_class, each) for each in dict.fromkeys(self.slice_uids)]


def qa_identity(case: str) -> dict[str, str]:
    return {"PatientName": f"SYNTHETIC^OrganMotion QA {case}", "PatientID": f"OMQA-{case}", "PatientSex": "O"}


def read_identity(path: Path) -> tuple[dict[str, str], str]:
    """The patient of a DICOM file or folder, and the position in which they lay."""
    datasets = datasets_at(path) if path.is_dir() or is_dicom(path) else []
    with reading(path):
        datasets = [dataset for dataset in datasets if dataset.get("PatientID") or dataset.get("PatientName")]
        if not datasets:
            raise InputError("No DICOM file there names a patient. Give one of the patient's own files.")
        if len({(str(found.get("PatientID")), str(found.get("PatientName"))) for found in datasets}) > 1:
            raise InputError("It holds more than one patient. Give one file of the right patient.")
        chosen = next((dataset for dataset in datasets if dataset.get("PatientPosition")), datasets[0])
        patient = {keyword: str(chosen.get(keyword)) for keyword in _IDENTITY if chosen.get(keyword)}
        return patient, str(chosen.get("PatientPosition") or "HFS")


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def reference_to(sop_class: str, instance_uid: str, **more: Any) -> Dataset:
    return item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=instance_uid, **more)


def new_study(patient: Mapping[str, str], study_uid: str) -> Dataset:
    """The attributes that all objects of an export share. `patient` holds those that are taken from their DICOM."""
    study = item(
        StudyInstanceUID=study_uid,
        StudyID="SYNTHETIC",
        StudyDescription="SYNTHETIC OrganMotion QA, not for treatment",
        Manufacturer="OrganMotion",
        ManufacturerModelName="OrganMotion",
        DeviceSerialNumber="0",
        SoftwareVersions=VERSION,
        **dict.fromkeys(_EMPTY, ""),
        **_now("Study"),
    )
    for keyword, value in patient.items():  # as the hospital wrote it, even against the standard
        study.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))
    return study


def existing_study(image: Dataset) -> Dataset:
    """As `new_study`, for objects that join the study of one of the patient's own images."""
    own = {keyword: str(image.get(keyword) or "") for keyword in (*_IDENTITY, *_STUDY)}
    return new_study(own, str(image.StudyInstanceUID))


def new_object(scan: Scan, sop_class: str, what: str, **attributes: Any) -> Dataset:
    """The first object of a new series in the frame of `scan`. `what` ends the description of the series."""
    modality, series_offset, dated = _KINDS[sop_class]
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=scan.new_uid(),
        InstanceNumber=1,
        Modality=modality,
        SeriesInstanceUID=scan.new_uid(),
        SeriesNumber=10 * scan.number + series_offset,
        SeriesDescription=f"{scan.marking.word} {scan.name} {what}".strip(),
        FrameOfReferenceUID=scan.frame,
        **{"OperatorsName" if modality.startswith("RT") else "Laterality": ""},
        **_now("InstanceCreation", "Series", dated),
        **attributes,
    )
    dataset.update(deepcopy(scan.study))  # a name remembers the character set in which it was written
    return dataset


def _now(*events: str) -> dict[str, str]:
    now = datetime.now()
    return {
        event + part: f"{now:{form}}" for event in events for part, form in (("Date", "%Y%m%d"), ("Time", "%H%M%S"))
    }


def save(dataset: Dataset, path: Path | BinaryIO) -> None:
    """Write in implicit VR, which every system reads, and in UTF-8 only if a name needs it."""
    names = [str(dataset.get(keyword, "")) for keyword in (*_IDENTITY, *_STUDY)]
    names += [roi.ROIName for roi in dataset.get("StructureSetROISequence", ())]
    dataset.SpecificCharacterSet = "ISO_IR 100" if max("".join(names), default="") <= "\xff" else "ISO_IR 192"
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)


def long_string(text: str) -> str:
    """A user's text as one DICOM value: at most 64 bytes, with no separator or control character."""
    return text.translate(_PROTECTED).encode()[:64].decode(errors="ignore").strip()


def decimals(values: ArrayLike) -> list[str]:
    """The values as DICOM decimal strings, which have at most 16 characters."""
    return [f"{value + 0.0:.9g}" for value in np.ravel(values)]


def set_plane(dataset: Dataset, grid: Grid) -> None:
    dataset.ImagePositionPatient = decimals(grid.origin_mm)
    dataset.ImageOrientationPatient = decimals(np.round(grid.axes.T[:2], 10))


def set_pixels(dataset: Dataset, grid: Grid, pixels: Array) -> None:
    set_plane(dataset, grid)
    dataset.PixelSpacing, dataset.SliceThickness = decimals(grid.spacing_mm[1::-1]), decimals(grid.spacing_mm[2])[0]
    dataset.Columns, dataset.Rows = grid.size[:2]
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated = dataset.BitsStored = 8 * pixels.itemsize
    dataset.HighBit, dataset.PixelRepresentation = dataset.BitsStored - 1, int(pixels.dtype.kind == "i")
    dataset.add_new("PixelData", "OW", pixels.astype(pixels.dtype.newbyteorder("<")).tobytes())
