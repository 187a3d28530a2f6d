"""A grid's voxels in the order that planning systems expect."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from organmotion.core.arrays import Array, reoriented
from organmotion.core.grid import Grid

# The columns run along a row, down a column and through the slices.
_AXIAL = np.eye(3)
_CORONAL = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
_SAGITTAL = np.array([[0, 0, -1], [1, 0, 0], [0, -1, 0]])
_THICK = 1.2


@dataclass(frozen=True)
class Layout:
    """The same voxels with their axes swapped and flipped. Nothing is interpolated."""

    grid: Grid
    order: tuple[int, ...]
    signs: tuple[int, ...]

    def arranged(self, array: Array) -> Array:
        """A [z, y, x] or [z, y, x, component] array of the first grid, on `grid`."""
        return reoriented(array, self.order, self.signs)


def standard_layout(grid: Grid, *, keep_thick_slices: bool = False) -> Layout:
    """The right-handed layout that is nearest to axial; or to coronal or sagittal, where thick slices lie so."""
    thickest = int(np.argmax(grid.spacing_mm))
    is_thick = keep_thick_slices and grid.spacing_mm[thickest] > _THICK * np.median(grid.spacing_mm)
    wanted = (_SAGITTAL, _CORONAL, _AXIAL)[np.abs(grid.axes[:, thickest]).argmax() if is_thick else 2]
    choices = [
        (order, signs, grid.axes[:, order] * signs)
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
    order, signs, _ = max(
        (choice for choice in choices if np.linalg.det(choice[2]) > 0),
        key=lambda choice: (abs(choice[2][:, 0] @ choice[2][:, 1]) < 1e-3, np.sum(choice[2] * wanted)),
    )
    return Layout(replace(grid.reoriented(order, signs), frame=""), order, signs)


def unsheared(grid: Grid) -> Grid:
    """The grid itself, or an orthogonal one around it if a tilted gantry sheared it. A dose or a DVF needs that."""
    if np.allclose(grid.axes.T @ grid.axes, np.eye(3), atol=1e-4):
        return grid
    return grid.isotropic_around(grid.corners_mm, min(grid.spacing_mm))
