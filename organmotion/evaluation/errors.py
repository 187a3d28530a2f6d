"""Errors of an estimated DVF against the true one, voxel by voxel and gathered in bins."""

from itertools import pairwise

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image


def field_error(estimate: Field, true: Field, grid: Grid) -> Image:
    """|estimate − true| in mm."""
    difference = estimate.on(grid).vectors_mm - true.on(grid).vectors_mm
    return Field(difference, grid).magnitude()


def place_of_largest(errors: Image) -> Array:
    """The position in mm of the value that is farthest from zero. Unknown values are left out."""
    return errors.grid.to_mm(np.unravel_index(np.nan_to_num(np.abs(errors.array)).argmax(), errors.grid.shape)[::-1])


class RmseMap:
    """√(mean over states of error²), gathered one state at a time."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._squares, self._count = grid, np.zeros(grid.shape, np.float32), 0

    def add(self, error: Image) -> None:
        self._squares += np.square(error.array)
        self._count += 1

    def result(self) -> Image:
        return Image(np.sqrt(self._squares / self._count), self._grid)


class BinnedRmse:
    """RMSE among the voxels whose value of another quantity, such as the true motion, falls in each bin."""

    def __init__(self, edges: Array) -> None:
        self._edges, self._squares, self._counts = edges, np.zeros(len(edges) - 1), np.zeros(len(edges) - 1, int)

    def add(self, keys: Array, errors_mm: Array) -> None:
        known = np.isfinite(errors_mm)
        keys, errors_mm = keys[known], errors_mm[known]
        self._squares += np.histogram(keys, self._edges, weights=np.square(errors_mm, dtype=float))[0]
        self._counts += np.histogram(keys, self._edges)[0]

    def rows(self) -> list[tuple[float, float, int, float]]:
        """(from, to, voxels, RMSE) for each bin that is not empty."""
        bins = zip(pairwise(self._edges.tolist()), self._counts.tolist(), self._squares.tolist(), strict=True)
        return [(low, high, count, (squares / count) ** 0.5) for (low, high), count, squares in bins if count]
