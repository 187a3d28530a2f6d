"""Parabolic erosion, which gives distance maps and nearest neighbours within a limited range."""

import numpy as np

from organmotion.kernels.compiler import Array, inlined, kernel


@inlined
def _lower(target: Array, source: Array, penalty: float) -> None:
    for i in range(len(target)):
        offer = source[i] + penalty
        target[i] = offer if offer < target[i] else target[i]


@kernel
def erode(start: int, stop: int, values: Array, weight: float, radius: int, out: Array) -> None:
    """out[p] = the least of values[q] + weight·|p − q|², over q within `radius` voxels along each axis. float64."""
    n_z, n_y, n_x = values.shape
    plane, row = np.empty((n_y, n_x)), np.empty(n_x + 2 * radius)
    for k in range(start, stop):
        for j in range(n_y):
            plane[j].fill(np.inf)
            for other in range(max(k - radius, 0), min(k + radius + 1, n_z)):
                _lower(plane[j], values[other, j], weight * (other - k) ** 2)
        for j in range(n_y):
            row.fill(np.inf)
            for other in range(max(j - radius, 0), min(j + radius + 1, n_y)):
                _lower(row[radius : radius + n_x], plane[other], weight * (other - j) ** 2)
            out[k, j].fill(np.inf)
            for shift in range(2 * radius + 1):
                _lower(out[k, j], row[shift:], weight * (shift - radius) ** 2)
