"""Linear maps that act on one axis of an array at a time: smoothing, resampling and splines are all such."""

import math
from collections.abc import Sequence

import numpy as np

from organmotion.core.arrays import Array
from organmotion.kernels.slabs import over_slices

_BAND_ROWS = 32
_WORTH_BANDING = 200_000


def along(matrix: Array, array: Array, axis: int) -> Array:
    """Multiply every line of `array` along `axis` by `matrix`, skipping the zeros beside its band."""
    before, count, after = array.shape[:axis], array.shape[axis], array.shape[axis:][1:]
    out = np.empty((*before, len(matrix), *after), np.float32)
    size = max(array.size, out.size)
    pieces = [(slice(None), slice(None))]
    if size > _WORTH_BANDING:
        rows_each = max(_BAND_ROWS * min(len(matrix), count) // count, 8)
        pieces = [_band(matrix, slice(first, first + rows_each)) for first in range(0, len(matrix), rows_each)]
    # The products are the same however many threads share them, and so is their rounding.
    if after:
        lines, results = (part.reshape(math.prod(before), -1, math.prod(after)) for part in (array, out))
        if len(lines) < len(pieces):
            over_slices(lambda a, b: _from_the_left(matrix, pieces[a:b], lines, results), len(pieces), size)
        else:
            over_slices(lambda a, b: _from_the_left(matrix, pieces, lines[a:b], results[a:b]), len(lines), size)
    else:
        lines, results = (part.reshape(-1, *part.shape[-2:]) for part in (array, out))
        over_slices(lambda a, b: _from_the_right(matrix, pieces, lines[a:b], results[a:b]), len(lines), size)
    return out


def _from_the_left(matrix: Array, pieces: list[tuple[slice, slice]], lines: Array, out: Array) -> None:
    for rows, columns in pieces:
        np.matmul(matrix[rows, columns], lines[:, columns], out=out[:, rows])


def _from_the_right(matrix: Array, pieces: list[tuple[slice, slice]], lines: Array, out: Array) -> None:
    for rows, columns in pieces:
        np.matmul(lines[..., columns], matrix[rows, columns].T, out=out[..., rows])


def _band(matrix: Array, rows: slice) -> tuple[slice, slice]:
    used = np.flatnonzero(matrix[rows].any(axis=0))
    return rows, slice(used.min(initial=matrix.shape[1]), used.max(initial=0) + 1)


def along_each(matrices: Sequence[Array], array: Array, x_axis: int = -1) -> Array:
    """Apply the matrices for x, y and z to `x_axis` and the two axes before it. A 1 × 1 matrix is skipped."""
    for index, matrix in enumerate(matrices):
        if matrix.size > 1:
            array = along(matrix, array, x_axis - index)
    return array
