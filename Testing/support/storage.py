"""Seeded grids, and the same voxels stored in other ways."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_grid(rng, least=5, most=12):
    """Oblique and anisotropic, and left-handed half of the time."""
    axes = Rotation.random(random_state=rng).as_matrix() * rng.choice([-1, 1])
    return Grid(rng.integers(least, most, 3), rng.uniform(1.5, 3.5, 3), rng.uniform(-200, 200, 3), axes)


def random_texture(rng, grid, smoothness=1.5):
    values = ndimage.gaussian_filter(rng.normal(size=grid.shape), smoothness)
    return Image((values / np.abs(values).max()).astype(np.float32), grid)


def random_field(rng, grid, most_mm=2.5):
    """Smooth, free of folds, and at rest on the border."""
    window = np.prod(np.meshgrid(*map(np.hanning, grid.shape), indexing="ij"), axis=0)
    vectors = np.sin(grid.points_mm() @ rng.normal(0, 0.05, (3, 3)) + rng.uniform(0, 6, 3))
    return Field(most_mm * window[..., None] * vectors, grid)


def restored(thing, rng):
    """An image or field with its axes in another order, and some reversed. Nothing moves in the patient."""
    order, signs = [0, 1, 2], np.ones(3, int)
    while list(order) == [0, 1, 2] or signs.min() > 0:
        order, signs = rng.permutation(3), rng.choice([-1, 1], 3)
    grid, first = thing.grid, np.zeros(3)
    first[order] = (np.take(grid.size, order) - 1) * (signs < 0)
    size, spacing_mm = np.take(grid.size, order), np.take(grid.spacing_mm, order)
    other = Grid(size, spacing_mm, grid.to_mm(first), grid.axes[:, order] * signs)
    return type(thing)(values_on(thing, other), other)


def values_on(thing, grid):
    """Its values at the voxels of `grid`, which must be its own voxels in some order."""
    indices = thing.grid.to_index(grid.points_mm())
    assert np.abs(indices - np.rint(indices)).max() < 1e-2 and indices.min() > -0.5
    x, y, z = np.moveaxis(np.rint(indices).astype(int), -1, 0)
    return (thing.array if isinstance(thing, Image) else thing.vectors_mm)[z, y, x]


def turned(thing, rotation):
    """The patient turns with the scan, and so do any vectors."""
    grid = replace(thing.grid, origin_mm=rotation @ thing.grid.origin_mm, direction=rotation @ thing.grid.axes)
    return Image(thing.array, grid) if isinstance(thing, Image) else Field(thing.vectors_mm @ rotation.T, grid)
