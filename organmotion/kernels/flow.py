"""The loops of the dense registration methods. Fields are [z, y, x, 3] and gradients [3, z, y, x], in float32.

Here `start` and `stop` count rows, so that a single slice is shared out too.
"""

import numpy as np

from organmotion.kernels.compiler import Array, inlined, kernel
from organmotion.kernels.sampling import is_inside, rotated, sample, transformed

_OVER_RELAXATION = np.float32(1.7)


@kernel
def warp_in_view(
    start: int, stop: int, volume: Array, vectors: Array, matrix: Array, mm_to_index: Array, out: Array, in_view: Array
) -> None:
    """Sample `volume` at each displaced voxel, and mark with 1 those that fall inside it."""
    n_y, n_x = out.shape[1:]
    for row in range(start, stop):
        k, j = row // n_y, row % n_y
        for i in range(n_x):
            x, y, z = transformed(matrix, i, j, k)
            dx, dy, dz = rotated(mm_to_index, vectors[k, j, i, 0], vectors[k, j, i, 1], vectors[k, j, i, 2])
            out[k, j, i] = sample(volume, x + dx, y + dy, z + dz)
            in_view[k, j, i] = is_inside(volume.shape, x + dx, y + dy, z + dz)


@inlined
def _beside(index: int, count: int) -> tuple[np.uint32, np.uint32]:
    return np.uint32(max(index - 1, 0)), np.uint32(min(index + 1, count - 1))


@kernel
def gradient(start: int, stop: int, volume: Array, spacing: Array, out: Array) -> None:
    """Central differences, repeating the edges."""
    n_z, n_y, n_x = volume.shape
    for row in range(start, stop):
        k, j = row // n_y, row % n_y
        (k0, k1), (j0, j1) = _beside(k, n_z), _beside(j, n_y)
        per_x, per_y, per_z = np.float32(0.5 / spacing[0]), np.float32(0.5 / spacing[1]), np.float32(0.5 / spacing[2])
        for i in range(n_x):
            i0, i1 = _beside(i, n_x)
            out[0, k, j, i] = per_x * (volume[k, j, i1] - volume[k, j, i0])
            out[1, k, j, i] = per_y * (volume[k, j1, i] - volume[k, j0, i])
            out[2, k, j, i] = per_z * (volume[k1, j, i] - volume[k0, j, i])


@inlined
def _neighbour_sum(u: Array, weights: tuple[float, float, float], k: int, j: int, i: int, part: int) -> float:
    """The weighted sum of one component over the six neighbours."""
    (k0, k1), (j0, j1), (i0, i1) = _beside(k, u.shape[0]), _beside(j, u.shape[1]), _beside(i, u.shape[2])
    z, y, x = np.uint32(k), np.uint32(j), np.uint32(i)
    return (
        weights[0] * (u[z, y, i0, part] + u[z, y, i1, part])
        + weights[1] * (u[z, j0, x, part] + u[z, j1, x, part])
        + weights[2] * (u[k0, y, x, part] + u[k1, y, x, part])
    )


@kernel
def relax(
    start: int,
    stop: int,
    slopes: Array,
    offsets: Array,
    targets: Array,
    pulls: Array,
    ties: Array,
    colour: int,
    u: Array,
) -> None:
    """Half a red-black sweep towards the least (slopes · u + offsets)² + pulls |u − targets|² + ties |differences|²."""
    n_y, n_x = offsets.shape[1:]
    for row in range(start, stop):
        k, j = row // n_y, row % n_y
        weights = ties[0], ties[1], ties[2]
        all_ties = np.float32(2) * (ties[0] + ties[1] + ties[2])
        for i in range((k + j + colour) % 2, n_x, 2):
            pull = pulls[k, j, i]
            total = all_ties + pull
            x = (_neighbour_sum(u, weights, k, j, i, 0) + pull * targets[k, j, i, 0]) / total
            y = (_neighbour_sum(u, weights, k, j, i, 1) + pull * targets[k, j, i, 1]) / total
            z = (_neighbour_sum(u, weights, k, j, i, 2) + pull * targets[k, j, i, 2]) / total
            a, b, c = slopes[0, k, j, i], slopes[1, k, j, i], slopes[2, k, j, i]
            excess = (a * x + b * y + c * z + offsets[k, j, i]) / (total + a * a + b * b + c * c)
            u[k, j, i, 0] += _OVER_RELAXATION * (x - a * excess - u[k, j, i, 0])
            u[k, j, i, 1] += _OVER_RELAXATION * (y - b * excess - u[k, j, i, 1])
            u[k, j, i, 2] += _OVER_RELAXATION * (z - c * excess - u[k, j, i, 2])


@inlined
def _add_products(here: Array, there: Array, weights: Array, shift: int, aligned: Array, possible: Array) -> None:
    """Add |a · b| and |a| |b| along a row, with b taken `shift` voxels further on. The rows are [3, x]."""
    for index in range(len(weights) - 1):
        i, n = np.uint64(index), np.uint64(index + shift)
        a, b, c = here[0, i], here[1, i], here[2, i]
        x, y, z = there[0, n], there[1, n], there[2, n]
        aligned[i] += weights[i] * abs(a * x + b * y + c * z)
        possible[i] += weights[i] * np.sqrt((a * a + b * b + c * c) * (x * x + y * y + z * z))


@kernel
def sum_edge_products(start: int, stop: int, fixed: Array, moved: Array, weights: Array, sums: Array) -> None:
    """Add |a · b| to sums[block, :7] and |a| |b| to sums[block, 7:], with `moved` in place and shifted ±x, ±y, ±z.

    To shift it back, `fixed` is shifted on. Both ways then use the same voxels, so equal images pull neither way.
    """
    n_z, n_y, n_x = weights.shape
    blocks_z, blocks_y, blocks_x = sums.shape[:3]
    for row in range(start, stop):
        z, y = row // blocks_y, row % blocks_y
        lines = np.zeros((14, n_x), np.float32)
        for k in range(z * n_z // blocks_z, (z + 1) * n_z // blocks_z):
            for j in range(y * n_y // blocks_y, (y + 1) * n_y // blocks_y):
                for n in range(7):
                    axis = (n + 1) // 2
                    still, shifted = (fixed, moved) if n % 2 else (moved, fixed)
                    there = shifted[:, min(k + int(axis == 3), n_z - 1), min(j + int(axis == 2), n_y - 1)]
                    _add_products(still[:, k, j], there, weights[k, j], int(axis == 1), lines[n], lines[7 + n])
        for x in range(blocks_x):
            for i in range(x * n_x // blocks_x, (x + 1) * n_x // blocks_x):
                for n in range(14):
                    sums[z, y, x, n] += lines[n, i]
