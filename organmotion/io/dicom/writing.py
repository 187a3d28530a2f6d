"""What every exported DICOM object has in common: whose it is, and that it is synthetic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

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

SYNTHETIC = "SYNTHETIC: made by OrganMotion for testing. Not an image of the patient. Not for diagnosis or treatment."
_IDENTITY = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "IssuerOfPatientID")
_EMPTY = (*_IDENTITY[:4], "AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator")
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


@dataclass(frozen=True)
class DicomStudy:
    """The study of an export. `patient` holds attributes of the Patient module."""

    patient: Mapping[str, str]
    uid: str
    position: str = "HFS"
    made: datetime = field(default_factory=datetime.now)


@dataclass(frozen=True)
class Scan:
    """One image series of an export, with its RT objects. `new_uid` makes the UIDs of all of these."""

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
        return [reference_to(self.sop_class, each) for each in self.slice_uids]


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


def new_object(scan: Scan, sop_class: str, what: str, **attributes: Any) -> Dataset:
    """The first object of a new series in the frame of `scan`. `what` ends the description of the series."""
    modality, series_offset, dated = _KINDS[sop_class]
    date, time = scan.study.made.strftime("%Y%m%d"), scan.study.made.strftime("%H%M%S")
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=scan.new_uid(),
        InstanceNumber=1,
        StudyInstanceUID=scan.study.uid,
        StudyID="SYNTHETIC",
        StudyDescription="SYNTHETIC OrganMotion QA, not for treatment",
        Modality=modality,
        SeriesInstanceUID=scan.new_uid(),
        SeriesNumber=10 * scan.number + series_offset,
        SeriesDescription=f"SYNTHETIC {scan.name} {what}".strip(),
        FrameOfReferenceUID=scan.frame,
        Manufacturer="OrganMotion",
        ManufacturerModelName="OrganMotion",
        DeviceSerialNumber="0",
        SoftwareVersions=VERSION,
        **dict.fromkeys((*_EMPTY, "OperatorsName" if modality.startswith("RT") else "Laterality"), ""),
    )
    for event in ("InstanceCreation", "Study", "Series", dated):
        attributes |= {f"{event}Date": date, f"{event}Time": time}
    dataset.update(item(**attributes))
    for keyword, value in scan.study.patient.items():  # as the hospital wrote it, even against the standard
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))
    return dataset


def save(dataset: Dataset, path: Path | BinaryIO, texts: Sequence[str] = ()) -> None:
    """Write in implicit VR, which every system reads, and in UTF-8 only if the patient's name or `texts` need it."""
    names = "".join([*(str(dataset.get(keyword, "")) for keyword in _IDENTITY), *texts])
    dataset.SpecificCharacterSet = "ISO_IR 100" if max(names, default="") <= "\xff" else "ISO_IR 192"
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
