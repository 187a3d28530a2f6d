"""What callers may pass: a path, a SimpleITK image, or the library's own type."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from organmotion.anatomy.belonging import check_belongs
from organmotion.core.arrays import Array
from organmotion.core.checks import check_choice
from organmotion.core.errors import InputError, naming
from organmotion.core.field import Field
from organmotion.core.field_formats import FIELD_FORMATS
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.exchange.uids import run_key, state_of
from organmotion.io.dose import checked_dose, read_dose
from organmotion.io.fields import read_field
from organmotion.io.images import PathLike, read_image
from organmotion.io.markups import read_points
from organmotion.io.notes import Warn, log_note
from organmotion.io.segmentations import read_segmentation
from organmotion.io.transforms import sample_transform
from organmotion.io.vector_volumes import field_of_volume
from organmotion.runs.motion_result import ReferenceResult
from organmotion.runs.motion_run import MotionRun
from organmotion.runs.record import frame_hash

ImageLike: TypeAlias = PathLike | sitk.Image | Image
StructuresLike: TypeAlias = ImageLike | Structures
FieldLike: TypeAlias = PathLike | sitk.Image | sitk.Transform | Field
PointsLike: TypeAlias = PathLike | ArrayLike


def as_image(image: ImageLike, *, warn: Warn = log_note) -> Image:
    if isinstance(image, str | Path):
        return read_image(image, warn=warn)
    return image if isinstance(image, Image) else Image.from_sitk(image)


def as_structures(segmentation: StructuresLike, grid: Grid, *, warn: Warn = log_note) -> Structures:
    if isinstance(segmentation, str | Path):
        return read_segmentation(segmentation, grid, warn=warn)
    if not isinstance(segmentation, Structures):
        segmentation = Structures.from_label_map(as_image(segmentation))
    return segmentation.on(grid)


def drawn_on(scan: Image, segmentation: StructuresLike, *, warn: Warn = log_note) -> Structures:
    """The structures on the scan's grid, unless they belong to another scan."""
    structures = as_structures(segmentation, scan.grid, warn=warn)
    with naming(segmentation) if isinstance(segmentation, str | Path) else nullcontext():
        check_belongs(structures, scan)
    return structures


def as_region(segmentation: StructuresLike, grid: Grid) -> Image:
    """All the segments of a mask or a segmentation, as one mask on `grid`."""
    # A copy of the grid names no series: a region may come from any scan in its frame of reference.
    return Image(np.any(as_structures(segmentation, replace(grid)).layers, axis=0), grid)


def as_dose(dose: ImageLike, grid: Grid | None = None, *, likely_gy: float = 0, warn: Warn = log_note) -> Image:
    """The dose in Gy, on its own grid. `grid` is that of the scan which it must belong to."""
    if isinstance(dose, str | Path):
        return read_dose(dose, grid, likely_gy=likely_gy, warn=warn)
    return checked_dose(as_image(dose), grid, likely_gy=likely_gy)


def planned_dose(run: MotionRun | ReferenceResult, dose: ImageLike | None, warn: Warn) -> Image | None:
    """`dose`, which must belong to the run's scan or to an export of it, or else the run's own."""
    if dose is None:
        return run.dose
    given = as_dose(dose, run.reference.grid, warn=warn)
    frames = run.record.results.get("frame_hash"), frame_hash(given.grid)
    if all(frames) and frames[0] != frames[1] and state_of(given.grid.frame, run_key(run.record)) is None:
        raise InputError(
            "The dose lies in another frame of reference than the run's scan, so it belongs to another scan. Give the "
            "dose that was planned on this one."
        )
    return given


def as_field(field: FieldLike, *, format: str = "auto", grid: Grid | None = None, warn: Warn = log_note) -> Field:
    """`grid` is the fixed image's, on which transforms are sampled."""
    check_choice("field format", format, FIELD_FORMATS)
    if isinstance(field, str | Path):
        return read_field(field, format=format, grid=grid, warn=warn)
    if isinstance(field, sitk.Transform):
        return sample_transform(field, grid)
    return field if isinstance(field, Field) else field_of_volume(field, format, grid)


def as_points(points: PointsLike) -> Array:
    return read_points(points) if isinstance(points, str | Path) else np.asarray(points, float)
