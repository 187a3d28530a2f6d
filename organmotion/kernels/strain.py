"""How hard a weighted sum of modes strains the tissue, over all its states."""

import numpy as np

from organmotion.kernels.compiler import Array, f32, inlined, kernel, u32
from organmotion.kernels.jacobian import cross, dot


@inlined
def _gather(mode: Array, k: int, j: int, start: int, stop: int, out: Array) -> None:
    """Central differences along x, y and z (rows 0 to 8) and the value (9 to 11), for part of one row of a mode."""
    n_z, n_y, n_x = mode.shape[:3]
    here, above, below = mode[k, j], mode[min(k + 1, n_z - 1), j], mode[max(k - 1, 0), j]
    behind, before = mode[k, min(j + 1, n_y - 1)], mode[k, max(j - 1, 0)]
    for n in range(stop - start):
        i = u32(start + n)
        right, left = u32(min(start + n + 1, n_x - 1)), u32(max(start + n - 1, 0))
        for part in range(3):
            out[part, n] = here[right, part] - here[left, part]
            out[3 + part, n] = behind[i, part] - before[i, part]
            out[6 + part, n] = above[i, part] - below[i, part]
            out[9 + part, n] = here[i, part]


@kernel
def worst_strain(
    start: int,
    stop: int,
    vectors: Array,
    offsets: Array,
    boxes: Array,
    weights: Array,
    steps: Array,
    spans: Array,
    thickness: Array,
    peak_mm: Array,
) -> None:
    """Over all states, the least det / ‖cofactor‖ of I + ∇u and the largest |u|, within each row's span of x.

    The ratio is close to the least singular value: the share of its thickness that the tissue keeps. Mode m
    starts at `offsets[m]` of `vectors`, and fills `boxes[m]` (start and stop in z, y, x) of a grid of cubes.
    """
    n_y, n_x = thickness.shape[1:]
    spacing = np.sqrt(steps[0, 0] ** 2 + steps[1, 0] ** 2 + steps[2, 0] ** 2)
    half, scale = f32(0.5), f32(1 / spacing)
    for k in range(start, stop):
        rows = np.empty((len(boxes), 12, n_x), np.float32)
        total = np.empty((12, n_x), np.float32)
        present = np.empty((len(boxes), 3), np.int64)
        for j in range(n_y):
            first, last = spans[k, j, 0], spans[k, j, 1]
            count = 0
            for m in range(len(boxes)):
                z0, z1, y0, y1, x0, x1 = boxes[m]
                left, right = max(first, x0), min(last, x1)
                if z0 <= k < z1 and y0 <= j < y1 and left < right:
                    mode = vectors[offsets[m] : offsets[m + 1]].reshape(z1 - z0, y1 - y0, x1 - x0, 3)
                    _gather(mode, k - z0, j - y0, left - x0, right - x0, rows[count])
                    present[count, 0], present[count, 1], present[count, 2] = m, left - first, right - left
                    count += 1
            least, most = thickness[k, j, first:last], peak_mm[k, j, first:last]
            for state in range(len(weights) if count else 0):
                for row in range(12):
                    line = total[row]
                    for i in range(last - first):
                        line[i] = steps[row % 3, row // 3] if row < 9 else 0
                    for n in range(count):
                        weight = weights[state, present[n, 0]] * (half if row < 9 else f32(1))
                        target, source = line[present[n, 1] :], rows[n, row]
                        for i in range(present[n, 2] if weight else 0):
                            target[i] += weight * source[i]
                for i in range(last - first):
                    x = (total[0, i], total[1, i], total[2, i])
                    y = (total[3, i], total[4, i], total[5, i])
                    z = (total[6, i], total[7, i], total[8, i])
                    a, b, c = cross(y, z), cross(z, x), cross(x, y)
                    ratio = scale * dot(x, a) / np.sqrt(dot(a, a) + dot(b, b) + dot(c, c) + f32(1e-12))
                    least[i] = ratio if ratio < least[i] else least[i]
                for i in range(last - first):
                    size = np.sqrt(total[9, i] ** 2 + total[10, i] ** 2 + total[11, i] ** 2)
                    most[i] = size if size > most[i] else most[i]
