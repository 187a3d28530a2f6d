"""Warp an image through a cubic B-spline, and carry a cost's derivative back to the control points.

The spline gives positions in the image, as indices. It arrives already evaluated along x, as `rows`
[component, control z, control y, x], and is finished here a row at a time, so that no dense field is ever stored.
`taps` gives each z or y its first control point, and `weights` the weights from there on. Only the voxels
from `spans[z, y, 0]` to `spans[z, y, 1]` are visited. Each kernel does the slices from `start` to `stop`.
"""

import numpy as np

from organmotion.kernels.compiler import Array, inlined, kernel
from organmotion.kernels.gather import gather_triples

_ZERO, _EIGHTH, _HALF, _ONE = np.float32(0), np.float32(0.125), np.float32(0.5), np.float32(1)
# One work array holds runs of voxels at fixed places, which shows the compiler that they cannot overlap.
_RUN = 208
_OFFSET, _MOVES, _TAPS, _PLANES = 0, 3 * _RUN, 6 * _RUN, 15 * _RUN


@inlined
def _blend_four(out: Array, source: Array, first: int, stride: int, weights: Array, count: int) -> None:
    a, b = np.uint64(first), np.uint64(first + stride)
    c, d = np.uint64(first + 2 * stride), np.uint64(first + 3 * stride)
    wa, wb, wc, wd = weights[0], weights[1], weights[2], weights[3]
    for i in range(np.uint64(count)):
        out[i] = wa * source[a + i] + wb * source[b + i] + wc * source[c + i] + wd * source[d + i]


@kernel
def _evaluate_plane(plane: Array, rows: Array, tap: int, weights: Array) -> None:
    size = plane.shape[1]
    for axis in range(len(rows)):
        _blend_four(plane[axis], rows[axis].reshape(-1), tap * size, size if rows.shape[1] > 1 else 0, weights, size)


@inlined
def _locate(work: Array, axis: int, count: int, size: int, stride: int, cells: Array) -> None:
    """Turn positions into offsets from the nearest voxel. Beyond the image, its edge holds and nothing moves."""
    last, step = np.float32(size - 3), np.int32(stride)
    offsets, moves = work[_OFFSET + axis * _RUN :], work[_MOVES + axis * _RUN :]
    for i in range(count):
        position = offsets[i]
        held = position if position > _ONE else _ONE
        held = held if held < last else last
        first = np.int32(held - _HALF)
        moves[i] = _ONE if held == position else _ZERO
        offsets[i] = held - _ONE - np.float32(first)
        cells[i] += np.int32(first * step)


@inlined
def _quadratic(
    before: np.float32, at: np.float32, after: np.float32, offset: np.float32
) -> tuple[np.float32, np.float32]:
    """The value and slope of a quadratic B-spline, from three coefficients."""
    tilt, bend = _HALF * (after - before), before + after - at - at
    return at + offset * tilt + (_EIGHTH + _HALF * offset * offset) * bend, tilt + offset * bend


@inlined
def _sample_plane(voxels: Array, first: int, width: int, cells: Array, count: int, work: Array, out: int) -> None:
    """Three runs at `out`: the value in this plane, and its slopes along x and y."""
    for i in range(0, count, 8):
        for row in range(3):
            gather_triples(voxels, first + row * width, cells, i, work, _TAPS + 3 * row * _RUN + i, _RUN)
    taps, results = work[_TAPS:], work[out:]
    for i in range(count):
        x, y = work[_OFFSET + i], work[_OFFSET + _RUN + i]
        a, a_slope = _quadratic(taps[i], taps[_RUN + i], taps[2 * _RUN + i], x)
        b, b_slope = _quadratic(taps[3 * _RUN + i], taps[4 * _RUN + i], taps[5 * _RUN + i], x)
        c, c_slope = _quadratic(taps[6 * _RUN + i], taps[7 * _RUN + i], taps[8 * _RUN + i], x)
        results[i], results[2 * _RUN + i] = _quadratic(a, b, c, y)
        results[_RUN + i] = _quadratic(a_slope, b_slope, c_slope, y)[0]


@inlined
def _join_planes(work: Array, count: int) -> None:
    """Leave the value, and its slopes along x, y and z, in the first four runs of the planes."""
    planes = work[_PLANES:]
    for i in range(count):
        z = work[_OFFSET + 2 * _RUN + i]
        planes[i], planes[3 * _RUN + i] = _quadratic(planes[i], planes[3 * _RUN + i], planes[6 * _RUN + i], z)
        planes[_RUN + i] = _quadratic(planes[_RUN + i], planes[4 * _RUN + i], planes[7 * _RUN + i], z)[0]
        planes[2 * _RUN + i] = _quadratic(planes[2 * _RUN + i], planes[5 * _RUN + i], planes[8 * _RUN + i], z)[0]


@kernel
def warp(
    start: int,
    stop: int,
    rows: Array,
    z_taps: Array,
    z_weights: Array,
    y_taps: Array,
    y_weights: Array,
    spans: Array,
    image: Array,
    values: Array,
    slopes: Array,
) -> None:
    """Fill `values`, and `slopes` [z, y, component, x] with their derivatives by position.

    `image` holds the coefficients of a quadratic B-spline, with one more voxel before and two after.
    """
    n_axes, width = len(rows), rows.shape[3]
    voxels, image_width, image_plane = image.reshape(-1), image.shape[2], image.shape[1] * image.shape[2]
    plane = np.empty((n_axes, rows.shape[2] * width), np.float32)
    work, cells = np.ones(_PLANES + 9 * _RUN, np.float32), np.empty(_RUN, np.uint32)
    for z in range(start, stop):
        _evaluate_plane(plane, rows, z_taps[z], z_weights[z])
        for y in range(len(y_taps)):
            for left in range(spans[z, y, 0], spans[z, y, 1], _RUN):
                count = min(spans[z, y, 1] - left, _RUN)
                whole = min((count + 7) // 8 * 8, _RUN)  # whole vectors run faster than a remainder
                for i in range(_RUN):
                    cells[i] = 0
                stride = 1
                for axis in range(n_axes):
                    _blend_four(work[axis * _RUN :], plane[axis], y_taps[y] * width + left, width, y_weights[y], count)
                    _locate(work, axis, whole, image.shape[2 - axis], stride, cells)
                    stride *= image.shape[2 - axis]
                for layer in range(3 if n_axes == 3 else 1):
                    _sample_plane(
                        voxels, layer * image_plane, image_width, cells, whole, work, _PLANES + 3 * layer * _RUN
                    )
                if n_axes == 3:
                    _join_planes(work, whole)
                out = values[z, y, left:]
                for i in range(count):
                    out[i] = work[_PLANES + i]
                for axis in range(n_axes):
                    out, slope, moves = (
                        slopes[z, y, axis, left:],
                        work[_PLANES + (axis + 1) * _RUN :],
                        work[_MOVES + axis * _RUN :],
                    )
                    for i in range(count):
                        out[i] = slope[i] * moves[i]


@kernel
def drop_unseen(
    start: int,
    stop: int,
    rows: Array,
    z_taps: Array,
    z_weights: Array,
    y_taps: Array,
    y_weights: Array,
    view: Array,
    weights: Array,
) -> None:
    """Zero the `weights` of the voxels that the spline takes outside `view` [component, least or most]."""
    n_axes, width = len(rows), rows.shape[3]
    plane = np.empty((n_axes, rows.shape[2] * width), np.float32)
    at = np.empty(width, np.float32)
    for z in range(start, stop):
        _evaluate_plane(plane, rows, z_taps[z], z_weights[z])
        for y in range(len(y_taps)):
            for axis in range(n_axes):
                _blend_four(at, plane[axis], y_taps[y] * width, width, y_weights[y], width)
                least, most = view[axis, 0], view[axis, 1]
                for i in range(width):
                    weights[z, y, i] *= _ONE if (at[i] >= least) & (at[i] <= most) else _ZERO


@kernel
def pull_back(
    start: int, stop: int, by_value: Array, slopes: Array, y_taps: Array, y_weights: Array, spans: Array, out: Array
) -> None:
    """Sum the derivative `by_value` times `slopes` along y, into `out` [component, z, control y, x]."""
    width = out.shape[3]
    sums = np.empty(out.shape[2] * _RUN, np.float32)
    for z in range(start, stop):
        for begin in range(0, width, _RUN):
            for axis in range(len(out)):
                for i in range(len(sums)):
                    sums[i] = 0
                for y in range(len(y_taps)):
                    left = max(spans[z, y, 0], begin)
                    rows = sums[y_taps[y] * _RUN + left - begin :]
                    derivative, slope = by_value[z, y, left:], slopes[z, y, axis, left:]
                    a, b, c, d = y_weights[y, 0], y_weights[y, 1], y_weights[y, 2], y_weights[y, 3]
                    for i in range(min(spans[z, y, 1], begin + _RUN) - left):
                        force = derivative[i] * slope[i]
                        rows[i] += a * force
                        rows[_RUN + i] += b * force
                        rows[2 * _RUN + i] += c * force
                        rows[3 * _RUN + i] += d * force
                for control in range(out.shape[2]):
                    rows, line = sums[control * _RUN :], out[axis, z, control, begin:]
                    for i in range(min(width - begin, _RUN)):
                        line[i] = rows[i]
