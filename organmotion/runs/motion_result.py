"""What the results that have a reference image share, and those that hold a Motion."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from organmotion.core.arrays import Array
from organmotion.core.image import Dose, Image
from organmotion.core.motion import Motion
from organmotion.core.structures import Structures
from organmotion.io.segmentations import read_segmentation, write_segmentation
from organmotion.runs.formats import DOSE, IMAGE, STRUCTURES
from organmotion.runs.parts import stored
from organmotion.runs.result import Result


def _read_structures(path: Path, result: "ReferenceResult") -> Structures:
    grid = result.reference.grid
    return read_segmentation(path, grid) if path.name in result.record.files else Structures.from_masks((), grid)


def _write_structures(structures: Structures, path: Path) -> None:
    if structures.segments:
        write_segmentation(structures, path)


class ReferenceResult(Result):
    reference: Image = stored("reference.nrrd", IMAGE)
    structures: Structures = stored(
        "segmentation.seg.nrrd", STRUCTURES._replace(write=_write_structures), read=_read_structures
    )
    """The segments, on the reference's grid. There may be none."""
    dose: Dose | None = stored("dose.nrrd", DOSE, default=None)
    """The planned dose in Gy, on its own grid."""
    frame_hash: str = ""
    """A hash of the reference's DICOM frame of reference, where that is known."""

    def __post_init__(self) -> None:
        """The patient's DICOM UIDs are dropped from the grids, as saving drops them."""
        for name in ("reference", "structures", "dose"):
            if (part := getattr(self, name)) is not None and (part.grid.frame or part.grid.series):
                vars(self)[name] = replace(part, grid=replace(part.grid, frame=""))


class MotionResult(ReferenceResult):
    """A result that holds a Motion. Each subclass gives `times_s`, `motion` and `preview`."""

    if TYPE_CHECKING:

        @property
        def times_s(self) -> Array: ...

        @property
        def motion(self) -> Motion:
            """The exact fields. They may need numba, so Slicer's own process uses `preview`."""

        @property
        def preview(self) -> Motion:
            """Coarse fields for display."""
