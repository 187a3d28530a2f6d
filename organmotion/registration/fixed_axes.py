"""Two images in the coordinates of the fixed one, and their pyramid, for the methods other than the engine.

In those coordinates the fixed grid is axial with its origin at zero, and a slice lies in the plane z = 0. So no method
has to know about directions, which ITK's Demons filters get wrong.
"""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image

MAX_WORKING_VOXELS = 16_000_000
"""A larger image is compared at the first level of its pyramid that is within this."""
_COARSEST_VOXELS_ALONG = 20
_FEWEST_VOXELS_ACROSS = 8


@dataclass(frozen=True)
class MaskedPair:
    fixed: Image
    moving: Image
    mask: Image
    """On the fixed grid: 1 where the images are compared, and 0 elsewhere."""


def along_fixed_axes(fixed: Image, moving: Image, mask: Image | None = None) -> MaskedPair:
    """Both images in the fixed one's coordinates. They are in standard orientation, so a slice's thin axis is z."""
    weights = np.ones(fixed.grid.shape, np.float32) if mask is None else mask.array.astype(np.float32)
    fixed, moving = fixed.on(fixed.grid), moving.on(moving.grid)
    axial = Grid(fixed.grid.size, fixed.grid.spacing_mm)
    placement = axial.affine @ fixed.grid.inverse_affine @ moving.grid.affine
    if axial.size[2] == 1:
        placement[2, :] = placement[:, 2] = (0, 0, axial.spacing_mm[2], 0)
    spacing = np.linalg.norm(placement[:3, :3], axis=0)
    moving_grid = Grid(moving.grid.size, spacing, placement[:3, 3], placement[:3, :3] / spacing)
    return MaskedPair(Image(fixed.array, axial), Image(moving.array, moving_grid), Image(weights, axial))


def in_patient_space(vectors_mm: Array, grid: Grid) -> Field:
    """A field on the fixed image's `grid`, from two or three components along its axes."""
    axes = grid.axes[:, : vectors_mm.shape[-1]].astype(np.float32)
    return Field((vectors_mm.reshape(-1, axes.shape[1]) @ axes.T).reshape(*grid.shape, 3), grid)


def pyramid(pair: MaskedPair) -> list[MaskedPair]:
    """The levels, coarsest first. Each halves the finest axes of the next, so thick slices are merged last."""
    levels = [pair]
    while max((grid := levels[0].fixed.grid).size) >= 2 * _COARSEST_VOXELS_ALONG:
        spacing_mm = 2 * min(s for s, n in zip(grid.spacing_mm, grid.size, strict=True) if n > _FEWEST_VOXELS_ACROSS)
        finer = levels[0]
        levels.insert(0, MaskedPair(*(reduced(image, spacing_mm) for image in (finer.fixed, finer.moving, finer.mask))))
    return [level for level in levels if level.fixed.grid.n_voxels <= MAX_WORKING_VOXELS]


def for_itk(image: Image) -> sitk.Image:
    """The image for ITK's methods, in which a slice is a 2D image."""
    volume = image.to_sitk()
    return volume[:, :, 0] if image.grid.size[2] == 1 else volume


def resized(grid: Grid, size: Array) -> Grid:
    """The same box, from edge to edge, in another number of voxels."""
    stretch = np.array(grid.size) / size
    return Grid(size, stretch * grid.spacing_mm, grid.to_mm((stretch - 1) / 2), grid.direction)


def reduced(image: Image, spacing_mm: float) -> Image:
    size = np.array(image.grid.size)
    fewest = np.minimum(size, _FEWEST_VOXELS_ACROSS)
    wanted = np.ceil(size * image.grid.spacing_mm / spacing_mm - 1e-6).clip(fewest, size)
    while (size > wanted).any():
        size = np.maximum(wanted, np.ceil(size / 2))  # up to a half, linear interpolation skips no voxel
        image = image.on(resized(image.grid, size))
    return image
