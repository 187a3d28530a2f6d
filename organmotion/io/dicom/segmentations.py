"""The one segmentation in a DICOM file or folder."""

from pathlib import Path

from organmotion.core.grid import Grid
from organmotion.core.structures import Structures
from organmotion.io.dicom.scan import objects_in, only_one, read_whole
from organmotion.io.dicom.segments import read_segments
from organmotion.io.dicom.structure_sets import read_structure_set
from organmotion.io.notes import Warn

MODALITIES = ("RTSTRUCT", "SEG")


def read_dicom_segmentation(path: Path, grid: Grid | None, warn: Warn) -> Structures:
    """An RTSTRUCT, or else a SEG."""
    found = objects_in(path, MODALITIES)
    if not (sets := [dataset for dataset in found if dataset.Modality == "RTSTRUCT"]):
        return read_segments(read_whole(only_one(found, path)), grid, warn)
    if len(sets) < len(found):
        warn(f"The RTSTRUCT is read, and not the {len(found) - len(sets)} SEG file(s) beside it.")
    return read_structure_set(read_whole(only_one(sets, path)), grid, warn)
