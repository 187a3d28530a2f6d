"""Following points through a weighted sum of backward fields, or along a flow."""

from organmotion.kernels.compiler import Array, f32, inlined, kernel
from organmotion.kernels.sampling import neighbours, rotated, sample, spread, transformed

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


@inlined
def _vector_at(vectors: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return sample(vectors[..., 0], x, y, z), sample(vectors[..., 1], x, y, z), sample(vectors[..., 2], x, y, z)


@kernel
def follow_flow(
    start: int, stop: int, velocity: Array, matrix: Array, mm_to_index: Array, n_steps: int, vectors: Array
) -> None:
    """Add to `vectors` the path from each one's tip along `velocity`, by the midpoint rule. Its edge is repeated."""
    step, half = f32(1 / n_steps), f32(0.5 / n_steps)
    for plane in range(start, stop):
        k = spread(plane, vectors.shape[0])
        for j in range(vectors.shape[1]):
            for i in range(vectors.shape[2]):
                x, y, z = transformed(matrix, i, j, k)
                a, b, c = vectors[k, j, i, 0], vectors[k, j, i, 1], vectors[k, j, i, 2]
                for _ in range(n_steps):
                    dx, dy, dz = rotated(mm_to_index, a, b, c)
                    u, v, w = _vector_at(velocity, x + dx, y + dy, z + dz)
                    if u == 0 and v == 0 and w == 0:
                        break
                    dx, dy, dz = rotated(mm_to_index, a + half * u, b + half * v, c + half * w)
                    u, v, w = _vector_at(velocity, x + dx, y + dy, z + dz)
                    a, b, c = a + step * u, b + step * v, c + step * w
                vectors[k, j, i, 0], vectors[k, j, i, 1], vectors[k, j, i, 2] = a, b, c
