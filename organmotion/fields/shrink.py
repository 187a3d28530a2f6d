"""An image in larger voxels, or blurred. This needs no numba, so Slicer's own process may use it."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.separable import along_each

_ANTIALIAS = 0.6
_FEWEST_VOXELS = 8


def shrink(image: Image, voxel_mm: float, least_sigma_voxels: float = 0) -> Image:
    grid = shrunk_grid(image.grid, voxel_mm)
    matrices = [_gaussian(old, new, least_sigma_voxels) for old, new in zip(image.grid.size, grid.size, strict=True)]
    return Image(along_each(matrices, np.ascontiguousarray(image.array, np.float32)), grid)


def shrink_through(image: Image, voxels_mm: Sequence[float], sigma_voxels: float) -> list[Image]:
    """An image pyramid, with a level for each voxel size. The first is smoothed by at least `sigma_voxels`."""
    levels = [shrink(image, voxels_mm[0], sigma_voxels)]
    for voxel_mm in voxels_mm[1:]:
        levels.append(shrink(levels[-1], voxel_mm))
    return levels


def blur(values: Array, grid: Grid, sigma_mm: float) -> Array:
    """Gaussian smoothing of [..., z, y, x] on `grid`."""
    matrices = [
        _gaussian(count, count, sigma_mm / step) for count, step in zip(grid.size, grid.spacing_mm, strict=True)
    ]
    return along_each(matrices, np.ascontiguousarray(values, np.float32))


@lru_cache(maxsize=64)
def shrunk_grid(grid: Grid, voxel_mm: float) -> Grid:
    """The same extent in voxels of about `voxel_mm`, and never in smaller ones than `grid` has."""
    size = []
    for count, spacing_mm in zip(grid.size, grid.spacing_mm, strict=True):
        wanted = max(round(count * spacing_mm / voxel_mm), _FEWEST_VOXELS)
        size.append(wanted if wanted < 0.8 * count else count)
    return centred_like(grid, size, (np.multiply(grid.spacing_mm, grid.size) / size).tolist())


def centred_like(grid: Grid, size: Sequence[int], spacing_mm: Sequence[float]) -> Grid:
    return Grid(size, spacing_mm, grid.centre_mm - grid.axes @ ((np.array(size) - 1) / 2 * spacing_mm), grid.axes)


def centred_positions(count: int, step: float) -> Array:
    return (np.arange(count) - (count - 1) / 2) * step


@lru_cache(maxsize=256)
def _gaussian(n_old: int, n_new: int, least_sigma: float) -> Array:
    step = n_old / n_new
    sigma = max(_ANTIALIAS * math.sqrt(step**2 - 1), least_sigma, 0.01)
    distance = (centred_positions(n_new, step)[:, None] - centred_positions(n_old, 1)) / sigma
    weights = np.exp(-0.5 * np.minimum(distance**2, 50)) * (np.abs(distance) < 3.5)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
