"""Registering volumes of one breathing patient with a reference, with the organs sliding along the wall."""

from collections.abc import Sequence

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import RegistrationError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.registration.bspline.engine import BSplineSeries
from organmotion.registration.bspline.settings import VOXELS_PER_CELL, BSplineSettings
from organmotion.registration.bspline.space import SplineSpace

NO_MOTION = "The 4D scan shows no breathing: nothing moves by 1 mm between its volumes. Give a free-breathing 4D scan."
LEAST_TRAVEL_MM = 1.0
VOXEL_MM = 3.2
"""Volumes are shrunk to this first."""
GRID_SPACING_MM = VOXELS_PER_CELL * VOXEL_MM
SETTINGS = BSplineSettings(grid_spacing_mm=GRID_SPACING_MM, levels=3, prealign="none")
_LEAST_SIMILARITY = 0.5


def registered(series: BSplineSeries, volumes: Sequence[Image], number: int, start: Array | None) -> Array:
    """The control points of one volume."""
    try:
        if (result := series.register(volumes[number], start)).similarity >= _LEAST_SIMILARITY:
            return result.control_points_mm
    except RegistrationError:
        pass
    raise RegistrationError(
        f"Volume {number} of the 4D scan does not register with the reference. "
        "Check that it belongs to this scan, and is free of gross artefacts."
    )


def forward_field(space: SplineSpace, control_points_mm: Array, grid: Grid) -> Field:
    """The forward DVF on `grid`, from the backward one's control points. Each region is inverted by itself."""
    parts = [part.invert(0.01, check=False).zero_padded().on(grid) for part in space.region_fields(control_points_mm)]
    if space.sliding_region is None:
        return parts[0]
    inside = space.sliding_region.on(grid).array >= 0.5
    return Field(np.where(inside[..., None], *(part.vectors_mm for part in parts)), grid)
