"""Contours from a planning scan, carried to the reference frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import upright
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.fields.shrink import shrink
from organmotion.fields.warp import warp_image, warp_structures
from organmotion.io.images import write_image
from organmotion.registration.bspline.engine import register_bspline
from organmotion.registration.bspline.settings import BSplineSettings
from organmotion.surrogate.motion import SplineMotion
from organmotion.surrogate.plan import warn_of_other_space
from organmotion.surrogate.result import PLANNING_FILES

_FARTHEST_LIKELY_MM = 30
_VOXEL_MM = 3.0
_SETTINGS = BSplineSettings(metric="nmi", grid_spacing_mm=15, bending_weight=3, sliding="none")


@dataclass(frozen=True, eq=False)
class Carried:
    """All on the reference frame's grid."""

    structures: Structures
    cut: Image
    registered: Image
    shifts_mm: dict[str, Array]
    """How far each structure's centre moved from the scan to the frame, in LPS."""

    def save(self, folder: Path) -> None:
        write_image(self.cut, folder / PLANNING_FILES[0])
        write_image(self.registered, folder / PLANNING_FILES[1])


def carry_contours(
    scan: Image, structures: Structures, reference: Image, sliding_region: Image | None, progress: Progress
) -> Carried:
    """Cut the scan in the cine's plane and register the cut. A shift across that plane cannot be seen.

    A reference volume is registered whole, in voxels of the usual size.
    """
    grid, is_slice = reference.grid, 1 in reference.grid.size
    frame = upright(reference) if is_slice else shrink(reference, _VOXEL_MM)
    in_scan = Image(scan.grid.contains(frame.grid.points_mm()), frame.grid)
    if in_scan.array.mean() < 0.05:
        raise InputError("The reference frame misses the planning scan. Give a scan in the cine's own patient space.")
    warn_of_other_space(scan.grid.frame, grid.frame, progress)
    air, drawn = float(scan.array.min()), structures.on(grid)
    cut = (scan if is_slice else shrink(scan, _VOXEL_MM)).on(frame.grid, outside=air)
    # The region is known on the reference, so the cut is treated as one more state of it.
    result = register_bspline(cut, frame, _SETTINGS, mask=in_scan, sliding_region=sliding_region)
    to_cut = SplineMotion(frame, drawn, np.zeros(1), result.space, lambda _: result.control_points_mm).forward(0)
    carried = warp_structures(drawn, to_cut, grid)
    shifts_mm = {}
    for segment in drawn:
        before, after = drawn.mask(segment).array, carried.mask(segment).array
        if before.any() and after.any():
            shifts_mm[segment.name] = np.subtract(*(grid.points_mm(mask).mean(axis=0) for mask in (after, before)))
    if far := [name for name, shift_mm in shifts_mm.items() if np.linalg.norm(shift_mm) > _FARTHEST_LIKELY_MM]:
        progress.warn(
            f"These contours moved over {_FARTHEST_LIKELY_MM} mm from the planning scan: {', '.join(far)}. "
            "Check them on the reference frame."
        )
    return Carried(carried, cut.on(grid), warp_image(cut, to_cut, grid, outside=0), shifts_mm)
