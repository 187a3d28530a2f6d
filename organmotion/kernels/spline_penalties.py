"""Penalties on a lattice of control points, flattened as [component, point]; `strides` step along x, y and z.

Each returns its cost and adds its derivative to `gradient`. Derivatives in space are differences between control
points, which bound the spline's own.
"""

import numpy as np

from organmotion.kernels.compiler import Array, inlined, kernel

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_LEAST_VOLUME = np.float32(0.1)


@inlined
def _add_scaled(out: Array, first: int, source: Array, scale: np.float32, count: int) -> None:
    offset = np.uint64(first)
    for i in range(np.uint64(count)):
        out[offset + i] += scale * source[i]


@kernel
def bending(points: Array, pairs: Array, scales: Array, knee: float, weight: float, gradient: Array) -> float:
    """Second differences along each pair of strides, times `scales` [pair, point], which are 0 across the border.

    The cost is their square below `knee`, and grows only in proportion above it.
    """
    n_axes, n_points = points.shape
    curvature, stiffness = np.empty((n_axes, n_points), np.float32), np.empty(n_points, np.float32)
    per_knee_squared, twice_weight = np.float32(1 / knee**2), np.float32(2 * weight)
    total = 0.0
    for pair in range(len(pairs)):
        a, b = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1])
        count = n_points - pairs[pair, 0] - pairs[pair, 1]
        for i in range(count):
            stiffness[i] = 0
        for axis in range(n_axes):
            for j in range(np.uint64(count)):
                difference = points[axis, j + a + b] - points[axis, j + a] - points[axis, j + b] + points[axis, j]
                curvature[axis, j] = scales[pair, j] * difference
                stiffness[j] += curvature[axis, j] * curvature[axis, j]
        for i in range(count):
            root = np.sqrt(_ONE + stiffness[i] * per_knee_squared)
            total += stiffness[i] / (_ONE + root)
            stiffness[i] = twice_weight * scales[pair, i] / root
        for axis in range(n_axes):
            force = curvature[axis]
            for i in range(count):
                force[i] *= stiffness[i]
            for corner in range(4):
                first = (corner & 1) * pairs[pair, 0] + (corner >> 1) * pairs[pair, 1]
                _add_scaled(gradient[axis], first, force, _ONE if corner % 3 == 0 else -_ONE, count)
    return 2 * weight * total


@inlined
def _logarithm(value: np.float32) -> np.float32:
    """Good to 1e-5 from 0.1 to 10, in arithmetic that vectorises."""
    root = np.sqrt(np.sqrt(value))
    t = (root - _ONE) / (root + _ONE)
    t2 = t * t
    return t * (np.float32(8) + t2 * (np.float32(8 / 3) + t2 * (np.float32(8 / 5) + t2 * np.float32(8 / 7))))


@kernel
def strain(
    points: Array, strides: Array, spacing: Array, interior: Array, elastic: Array, volume: float, gradient: Array
) -> float:
    """The squared linear strain times each point's `elastic`, and the squared logarithm of the Jacobian times `volume`.

    Below a Jacobian of 0.1 the logarithm goes on as its tangent, so that a fold is costly but can be undone.
    """
    n_axes, reach = len(points), strides[len(points) - 1]
    count = points.shape[1] - 2 * reach
    chunk = 256  # short enough to stay in the nearest cache
    slope, stress = np.zeros((9, chunk), np.float32), np.empty((9, chunk), np.float32)
    log_slope = np.empty(chunk, np.float32)
    total = 0.0
    for begin in range(reach, reach + count, chunk):
        length, counted, firm = min(chunk, reach + count - begin), interior[begin:], elastic[begin:]
        for row in range(n_axes):
            for column in range(n_axes):
                ahead, behind = points[row, begin + strides[column] :], points[row, begin - strides[column] :]
                scale, out = _HALF / spacing[column], slope[3 * row + column]
                for i in range(length):
                    out[i] = (ahead[i] - behind[i]) * scale * counted[i]
        for entry in range(9):  # the cofactors of I + slope
            row, column = entry // 3, entry % 3
            down, further = 3 * ((row + 1) % 3), 3 * ((row + 2) % 3)
            right, beyond = (column + 1) % 3, (column + 2) % 3
            a, b, c, d = down + right, further + beyond, down + beyond, further + right
            one_a, one_b = np.float32(a % 4 == 0), np.float32(b % 4 == 0)
            one_c, one_d = np.float32(c % 4 == 0), np.float32(d % 4 == 0)
            pa, pb, pc, pd, out = slope[a], slope[b], slope[c], slope[d], stress[entry]
            for i in range(length):
                out[i] = (pa[i] + one_a) * (pb[i] + one_b) - (pc[i] + one_c) * (pd[i] + one_d)
        squares = _ZERO
        for i in range(length):
            jacobian = (slope[0, i] + _ONE) * stress[0, i] + slope[1, i] * stress[1, i] + slope[2, i] * stress[2, i]
            held = jacobian if jacobian > _LEAST_VOLUME else _LEAST_VOLUME
            logarithm = _logarithm(held) + (jacobian - held) / _LEAST_VOLUME
            squares += logarithm * logarithm
            log_slope[i] = np.float32(2 * volume) * logarithm / held
        total += volume * float(squares)
        for row in range(n_axes):
            for column in range(n_axes):
                one, other, out = slope[3 * row + column], slope[3 * column + row], stress[3 * row + column]
                squares = _ZERO
                for i in range(length):
                    symmetric = _HALF * (one[i] + other[i])
                    squares += firm[i] * symmetric * symmetric
                    out[i] = out[i] * log_slope[i] + (firm[i] + firm[i]) * symmetric
                total += float(squares)
                _add_scaled(gradient[row], begin + strides[column], out, _HALF / spacing[column], length)
                _add_scaled(gradient[row], begin - strides[column], out, -_HALF / spacing[column], length)
    return total
