"""How freely each part of the body moves from day to day: bone not at all, the belly a little, the rest freely."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from organmotion.anatomy.masks import dilated
from organmotion.core.arrays import Array, Mask
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.distance import distance_to
from organmotion.fields.shrink import blur
from organmotion.twin.waves import smooth_step

_CORTEX_HU, _VERTEBRA_HU = 300, 180
_BONE_DEPTH_MM = 35  # some part of each rib or hip lies this near the skin. A stent, or contrast agent, does not
_SPINE_HALF_WIDTH_MM = 32
_CLOSING_MM = 12  # fills marrow, and the gaps between ribs
_RAMP_MM = 15
_WALL_MM = 25
_BELLY_MOBILITY = 0.25


def depth_mm(body: Mask, grid: Grid) -> Array:
    """The distance under the skin, on a grid of cubes. It is exact up to 50 mm."""
    return np.minimum(grid.spacing_mm[0] * distance_to(~body, 50 / grid.spacing_mm[0]), 50)


def find_bone(scan: Image, body: Mask, gut: Mask, depths_mm: Image) -> Mask:
    """The skeleton in a CT. Other scans do not show it, so there it is the usual place of the spine."""
    points_mm = scan.grid.points_mm(body)[:: 1 + np.count_nonzero(body) // 50_000]
    middle_mm, (front_mm, back_mm) = np.median(points_mm[:, 0]), np.percentile(points_mm[:, 1], (1, 99))

    def place(voxels: Mask) -> tuple[Array, Array]:
        """Whether each voxel lies near the midline, and its share of the way from front to back."""
        x, y, _ = scan.grid.points_mm(voxels).T
        return abs(x - middle_mm) < _SPINE_HALF_WIDTH_MM, (y - front_mm) / max(back_mm - front_mm, 1)

    def pieces(voxels: Mask, reaches: Callable[[Mask], Array]) -> Mask:
        labels = ndimage.label(voxels)[0]
        return np.isin(labels, labels[voxels][reaches(voxels)])

    free = body & ~dilated(gut, 1)
    spine = free & (scan.array > _VERTEBRA_HU) if scan.is_ct else free.copy()
    is_central, backness = place(spine)
    spine[spine] = is_central & (backness > (0.3 if scan.is_ct else 0.55))
    if not scan.is_ct:
        return spine
    cortex = free & (scan.array > _CORTEX_HU)
    outer = pieces(cortex, lambda voxels: depths_mm.at(scan.grid.points_mm(voxels)) < _BONE_DEPTH_MM)
    return outer | pieces(spine, lambda voxels: place(voxels)[1] > 0.6)


def tissue_mobility(bone: Image, depths_mm: Image, prone: bool) -> Array:
    """From 0 to 1, on the grid of the depths. The air in front of the belly moves with it."""
    grid, spacing_mm = depths_mm.grid, depths_mm.grid.spacing_mm[0]
    held = Image(blur(bone.array, bone.grid, spacing_mm / 2), bone.grid).on(grid).array > 0.015
    closing = _CLOSING_MM / spacing_mm
    held |= distance_to(distance_to(held, closing + 1) > closing, closing + 1) > closing
    free = np.clip(distance_to(held, _RAMP_MM / spacing_mm + 1) * spacing_mm / _RAMP_MM, 0, 1) ** 2
    inner = smooth_step((depths_mm.array - spacing_mm) / _WALL_MM)
    x, y, _ = np.moveaxis(grid.points_mm() - grid.points_mm(depths_mm.array > 0).mean(axis=0), -1, 0)
    belly = smooth_step((-y / (np.hypot(x, y) + 1) - 0.35) / 0.5) * (not prone)
    return free * (inner + (1 - inner) * _BELLY_MOBILITY * belly)
