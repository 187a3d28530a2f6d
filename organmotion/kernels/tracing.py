"""Following points through a weighted sum of backward fields."""

from organmotion.kernels.compiler import Array, kernel
from organmotion.kernels.sampling import neighbours

_STEPS = 30
_DAMPING = 0.8
_SETTLED = 1e-4


@kernel
def trace_points(modes: Array, weights: Array, points: Array) -> None:
    """Replace each p of `points` [state, point, 3] by the x with x + Σ weight·mode(x) = p. All are in voxels."""
    for state in range(points.shape[0]):
        for point in points[state]:
            x, y, z = point[0], point[1], point[2]
            for _ in range(_STEPS):
                x0, x1, u = neighbours(x, modes.shape[3])
                y0, y1, v = neighbours(y, modes.shape[2])
                z0, z1, w = neighbours(z, modes.shape[1])
                dx, dy, dz = point[0] - x, point[1] - y, point[2] - z
                for n in range(8):
                    k, j, i = z1 if n & 4 else z0, y1 if n & 2 else y0, x1 if n & 1 else x0
                    share = (w if n & 4 else 1 - w) * (v if n & 2 else 1 - v) * (u if n & 1 else 1 - u)
                    for mode in range(len(modes)):
                        weight = share * weights[state, mode]
                        dx -= weight * modes[mode, k, j, i, 0]
                        dy -= weight * modes[mode, k, j, i, 1]
                        dz -= weight * modes[mode, k, j, i, 2]
                x, y, z = x + _DAMPING * dx, y + _DAMPING * dy, z + _DAMPING * dz
                if abs(dx) + abs(dy) + abs(dz) < _SETTLED:
                    break
            point[0], point[1], point[2] = x, y, z
