"""Inverting a trilinear displacement field by Newton's method."""

import numpy as np

from organmotion.kernels.compiler import Array, f32, inlined, kernel
from organmotion.kernels.jacobian import Vector, cross, dot
from organmotion.kernels.sampling import moving_span, neighbours, rotated, spread

_MAX_STEPS = 60


@inlined
def _value_and_slopes(vectors: Array, part: int, x: float, y: float, z: float) -> tuple[float, Vector]:
    x0, x1, u = neighbours(x, vectors.shape[2])
    y0, y1, v = neighbours(y, vectors.shape[1])
    z0, z1, w = neighbours(z, vectors.shape[0])
    a, b = vectors[z0, y0, x0, part], vectors[z0, y1, x0, part]
    c, d = vectors[z1, y0, x0, part], vectors[z1, y1, x0, part]
    da, db = vectors[z0, y0, x1, part] - a, vectors[z0, y1, x1, part] - b
    dc, dd = vectors[z1, y0, x1, part] - c, vectors[z1, y1, x1, part] - d
    a, b, c, d = a + u * da, b + u * db, c + u * dc, d + u * dd
    near, far = a + v * (b - a), c + v * (d - c)
    near_x, far_x = da + v * (db - da), dc + v * (dd - dc)
    # Beyond the grid the field is constant.
    along_x = (near_x + w * (far_x - near_x)) * f32(x >= 0)
    along_y = (b - a + w * (d - c - b + a)) * f32(y >= 0)
    return near + w * (far - near), (along_x, along_y, (far - near) * f32(z >= 0))


@inlined
def _slope_row(slopes: Vector, mm_to_index: Array, part: int) -> Vector:
    """One row of I + ∇u, in patient space."""
    x, y, z = rotated(mm_to_index.T, slopes[0], slopes[1], slopes[2])
    return x + f32(part == 0), y + f32(part == 1), z + f32(part == 2)


@kernel
def invert(
    start: int, stop: int, vectors: Array, mm_to_index: Array, tolerance_mm: float, out: Array, worst_mm: Array
) -> None:
    """Solve v(x) + u(x + v(x)) = 0 at each voxel. `out` starts at zero; `worst_mm` gets each plane's residual."""
    zero, half, enough = f32(0), f32(0.5), f32(tolerance_mm**2)
    for plane in range(start, stop):
        k = spread(plane, out.shape[0])
        worst = zero
        for j in range(out.shape[1]):
            best = (zero, zero, zero)
            first, last = moving_span(vectors[k, j].reshape(-1))
            for i in range(first, last):
                if vectors[k, j, i, 0] == 0 and vectors[k, j, i, 1] == 0 and vectors[k, j, i, 2] == 0:
                    best = (zero, zero, zero)
                    continue
                if i > 0 and j > 0:  # the three solved neighbours predict this one to second order
                    best = (
                        best[0] + out[k, j - 1, i, 0] - out[k, j - 1, i - 1, 0],
                        best[1] + out[k, j - 1, i, 1] - out[k, j - 1, i - 1, 1],
                        best[2] + out[k, j - 1, i, 2] - out[k, j - 1, i - 1, 2],
                    )
                least, step = f32(np.inf), (zero, zero, zero)
                for attempt in range(_MAX_STEPS):
                    guess = (best[0] - step[0], best[1] - step[1], best[2] - step[2])
                    dx, dy, dz = rotated(mm_to_index, guess[0], guess[1], guess[2])
                    x, y, z = f32(i) + dx, f32(j) + dy, f32(k) + dz
                    u0, slopes0 = _value_and_slopes(vectors, 0, x, y, z)
                    u1, slopes1 = _value_and_slopes(vectors, 1, x, y, z)
                    u2, slopes2 = _value_and_slopes(vectors, 2, x, y, z)
                    miss = (guess[0] + u0, guess[1] + u1, guess[2] + u2)
                    error = dot(miss, miss)
                    # At a cell's face the slope jumps and halving can stall: then cross it, with a fresh slope.
                    if error >= least and (attempt % 8 != 7 or attempt >= _MAX_STEPS - 16):
                        step = (half * step[0], half * step[1], half * step[2])
                        continue
                    best, least = guess, error
                    if error <= enough:
                        break
                    r0, r1 = _slope_row(slopes0, mm_to_index, 0), _slope_row(slopes1, mm_to_index, 1)
                    r2 = _slope_row(slopes2, mm_to_index, 2)
                    c0, c1, c2 = cross(r1, r2), cross(r2, r0), cross(r0, r1)
                    scale = f32(1) / max(dot(r0, c0), f32(0.02))
                    step = (
                        scale * dot((c0[0], c1[0], c2[0]), miss),
                        scale * dot((c0[1], c1[1], c2[1]), miss),
                        scale * dot((c0[2], c1[2], c2[2]), miss),
                    )
                out[k, j, i, 0], out[k, j, i, 1], out[k, j, i, 2] = best
                worst = max(worst, least)
        worst_mm[k] = np.sqrt(worst)
