"""What every exported DICOM object has in common: whose it is, and that it is synthetic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from pydicom import DataElement, Dataset, FileMetaDataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.uid import ImplicitVRLittleEndian

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.io.dicom.scan import datasets_at, reading
from organmotion.io.dicom.signature import is_dicom
from organmotion.version import VERSION

SYNTHETIC = "SYNTHETIC: made by OrganMotion for testing. Not an image of the patient. Not for diagnosis or treatment."
_IDENTITY = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
_PROTECTED = str.maketrans(dict.fromkeys([*map(chr, range(32)), "\x7f"], " ") | {"\\": "/"})


@dataclass(frozen=True)
class DicomStudy:
    """`patient` holds attributes of the Patient module."""

    patient: Mapping[str, str]
    uid: str
    position: str = "HFS"
    made: datetime = field(default_factory=datetime.now)


@dataclass(frozen=True)
class Scan:
    """One image series and what hangs on it. `new_uid` makes the UIDs of all of these."""

    study: DicomStudy
    name: str
    number: int
    frame: str
    new_uid: Callable[[], str]
    grid: Grid
    sop_class: str
    series_uid: str
    slice_uids: Sequence[str]

    def slices(self) -> list[Dataset]:
        return [reference_to(self.sop_class, uid) for uid in self.slice_uids]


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


def reference_to(sop_class: str, uid: str, **more: Any) -> Dataset:
    return item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=uid, **more)


def new_object(scan: Scan, sop_class: str, modality: str, what: str, series_offset: int) -> Dataset:
    """The first object of a new series in the frame of `scan`."""
    date, time = scan.study.made.strftime("%Y%m%d"), scan.study.made.strftime("%H%M%S")
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=scan.new_uid(),
        InstanceCreationDate=date,
        InstanceCreationTime=time,
        InstanceNumber=1,
        PatientName="",
        PatientID="",
        PatientBirthDate="",
        PatientSex="",
        StudyInstanceUID=scan.study.uid,
        StudyDate=date,
        StudyTime=time,
        StudyID="SYNTHETIC",
        StudyDescription="SYNTHETIC OrganMotion QA, not for treatment",
        AccessionNumber="",
        ReferringPhysicianName="",
        Modality=modality,
        SeriesInstanceUID=scan.new_uid(),
        SeriesNumber=10 * scan.number + series_offset,
        SeriesDate=date,
        SeriesTime=time,
        SeriesDescription=f"SYNTHETIC {scan.name} {what}".strip(),
        FrameOfReferenceUID=scan.frame,
        PositionReferenceIndicator="",
        Manufacturer="OrganMotion",
        ManufacturerModelName="OrganMotion",
        DeviceSerialNumber="0",
        SoftwareVersions=VERSION,
    )
    for keyword, value in scan.study.patient.items():  # as the hospital wrote it, even against the standard
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))
    return dataset


def save(dataset: Dataset, path: Path | BinaryIO, texts: Sequence[str] = ()) -> None:
    """In the one transfer syntax that every system takes, and in UTF-8 only if a name, here or in `texts`, needs it."""
    names = "".join([*(str(dataset.get(keyword, "")) for keyword in _IDENTITY), *texts])
    dataset.SpecificCharacterSet = "ISO_IR 100" if max(names, default="") <= "\xff" else "ISO_IR 192"
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)


def long_string(text: str) -> str:
    """A user's text as one DICOM value: at most 64 bytes, with no separator or control character."""
    return text.translate(_PROTECTED).encode()[:64].decode(errors="ignore").strip()


def decimals(values: ArrayLike) -> list[str]:
    """A decimal string has at most 16 characters."""
    return [f"{value + 0.0:.9g}" for value in np.ravel(values)]


def set_plane(dataset: Dataset, grid: Grid) -> None:
    dataset.ImagePositionPatient = decimals(grid.origin_mm)
    dataset.ImageOrientationPatient = decimals(np.round(grid.axes.T[:2], 10))


def set_pixels(dataset: Dataset, grid: Grid, pixels: Array) -> None:
    set_plane(dataset, grid)
    dataset.update(
        item(
            PixelSpacing=decimals(grid.spacing_mm[1::-1]),
            SliceThickness=decimals(grid.spacing_mm[2])[0],
            Rows=grid.size[1],
            Columns=grid.size[0],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=8 * pixels.itemsize,
            BitsStored=8 * pixels.itemsize,
            HighBit=8 * pixels.itemsize - 1,
            PixelRepresentation=int(pixels.dtype.kind == "i"),
        )
    )
    dataset.add_new("PixelData", "OW", pixels.astype(pixels.dtype.newbyteorder("<")).tobytes())
