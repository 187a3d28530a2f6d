"""Writing an RTSTRUCT, and an RTDOSE with the plan that planning systems want beside it."""

import struct
from colorsys import hsv_to_rgb
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.datadict import keyword_dict
from pydicom.tag import Tag
from pydicom.uid import RTDoseStorage, RTPlanStorage, RTStructureSetStorage

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.core.planar_contours import outlines
from organmotion.core.structures import Segment, Structures
from organmotion.io.dicom.layout import standard_layout, unsheared
from organmotion.io.dicom.writing import (
    Scan,
    decimals,
    item,
    long_string,
    new_object,
    reference_to,
    save,
    set_pixels,
)

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # Detached Study Management: retired, and still what systems look for
_OUTLINE_NAMES = ("body", "external")
_MOST_DOSE_STEPS = 65_000  # 16 bits: 0.001 Gy in a dose of 65 Gy


def write_structure_set(scan: Scan, structures: Structures, path: Path, origins_mm: Array | None = None) -> str:
    """Write `structures`, whose slices are the scan's, and return the object's UID.

    `origins_mm` holds the position of each slice, if they are not evenly spaced.
    """
    labels = [segment.label for segment in structures]
    numbers = labels if len(set(labels)) == len(labels) and max(labels) < 2**31 else range(1, len(labels) + 1)
    series = item(SeriesInstanceUID=scan.series_uid, ContourImageSequence=scan.slices())
    study = reference_to(_STUDY_CLASS, scan.study.StudyInstanceUID, RTReferencedSeriesSequence=[series])
    dataset = new_object(scan, RTStructureSetStorage, "structures", ApprovalStatus="UNAPPROVED")
    dataset.StructureSetLabel, dataset.StructureSetDescription = _label(scan), scan.marking.text
    frame = item(FrameOfReferenceUID=scan.frame, RTReferencedStudySequence=[study])
    dataset.ReferencedFrameOfReferenceSequence = [frame]
    dataset.StructureSetROISequence, dataset.ROIContourSequence, dataset.RTROIObservationsSequence = [], [], []
    for number, segment in zip(numbers, structures, strict=True):
        name = long_string(segment.name)
        roi = item(ROINumber=number, ROIName=name, ROIGenerationAlgorithm="AUTOMATIC")
        roi.ReferencedFrameOfReferenceUID = scan.frame
        observation = item(ObservationNumber=number, ReferencedROINumber=number, ROIInterpreter="")
        observation.RTROIInterpretedType = "EXTERNAL" if name.casefold() in _OUTLINE_NAMES else "ORGAN"
        dataset.StructureSetROISequence.append(roi)
        dataset.RTROIObservationsSequence.append(observation)
        dataset.ROIContourSequence.append(_roi_contours(number, segment, structures.mask(segment), scan, origins_mm))
    save(dataset, path)
    return dataset.SOPInstanceUID


def write_rt_dose(
    scan: Scan, dose: Image, plan_uid: str, path: Path, what: str = "static dose", dose_type: str = "PHYSICAL"
) -> None:
    dose = dose.on(unsheared(dose.grid), outside=0)
    layout = standard_layout(dose.grid)
    scaling = decimals(float(dose.array.max()) / _MOST_DOSE_STEPS if dose.array.max() > 0 else 1)[0]
    steps = np.rint(layout.arranged(dose.array).clip(min=0).astype(float) / float(scaling)).astype(np.uint16)
    dataset = new_object(scan, RTDoseStorage, what, DoseUnits="GY", DoseType=dose_type, DoseSummationType="PLAN")
    set_pixels(dataset, layout.grid, steps)
    dataset.DoseComment = f"{scan.marking.word}: {what}, not for treatment"
    dataset.DoseGridScaling = scaling
    dataset.NumberOfFrames, dataset.FrameIncrementPointer = len(steps), Tag("GridFrameOffsetVector")
    dataset.GridFrameOffsetVector = decimals(np.arange(len(steps)) * layout.grid.spacing_mm[2])
    dataset.ReferencedRTPlanSequence = [reference_to(RTPlanStorage, plan_uid)]
    save(dataset, path)


def write_plan(scan: Scan, structure_set_uid: str | None, path: Path) -> str:
    """Write an RTPLAN and return its UID. It has no beam and no fraction, so no machine can deliver it."""
    dataset = new_object(scan, RTPlanStorage, "plan, not for treatment", ApprovalStatus="UNAPPROVED")
    dataset.RTPlanLabel, dataset.RTPlanDescription = _label(scan), scan.marking.text
    dataset.RTPlanName, dataset.PlanIntent = f"{scan.marking.word}, NOT FOR TREATMENT", "RESEARCH"
    dataset.RTPlanGeometry = "PATIENT" if structure_set_uid else "TREATMENT_DEVICE"
    if structure_set_uid:
        dataset.ReferencedStructureSetSequence = [reference_to(RTStructureSetStorage, structure_set_uid)]
    save(dataset, path)
    return dataset.SOPInstanceUID


def _label(scan: Scan) -> str:
    return f"{scan.marking.label} {scan.name}"[:16]


def _roi_contours(number: int, segment: Segment, mask: Image, scan: Scan, origins_mm: Array | None) -> Dataset:
    colour = segment.colour or hsv_to_rgb(number * 0.618 % 1, 0.7, 1)  # neighbours in the list differ most
    roi = item(ReferencedROINumber=number, ROIDisplayColor=[round(255 * part) for part in colour[:3]])
    # As bytes, since pydicom takes seconds over thousands of contours. The syntax writes no VR, so none is wrong.
    contours = []
    for z, points_mm in outlines(mask):
        shift_mm = 0 if origins_mm is None else origins_mm[z] - mask.grid.to_mm((0, 0, z))
        contours.append(_contour(points_mm + shift_mm, scan, z))
    if contours:
        roi.add_new("ContourSequence", "OB", b"".join(contours))
    return roi


def _contour(points_mm: Array, scan: Scan, z: int) -> bytes:
    image = _element("ReferencedSOPClassUID", scan.sop_class.encode(), b"\0")
    image += _element("ReferencedSOPInstanceUID", scan.slice_uids[z].encode(), b"\0")
    if scan.frame_numbers:
        image += _element("ReferencedFrameNumber", b"%d" % scan.frame_numbers[z])
    values, places = np.unique(points_mm.ravel().round(4), return_inverse=True)  # most recur
    texts = np.array([*map(str, values.tolist())], object)[places].tolist()
    attributes = {
        "ContourImageSequence": _element("Item", image),
        "ContourGeometricType": b"CLOSED_PLANAR",
        "NumberOfContourPoints": b"%d" % len(points_mm),
        "ContourData": "\\".join(texts).encode(),
    }
    return _element("Item", b"".join(map(_element, attributes, attributes.values())))


def _element(keyword: str, value: bytes, padding: bytes = b" ") -> bytes:
    """The bytes of one data element, in implicit VR, little endian (PS3.5, 7.1.3)."""
    value += padding * (len(value) % 2)
    return struct.pack("<HHI", *divmod(keyword_dict[keyword], 0x10000), len(value)) + value
