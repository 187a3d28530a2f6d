"""One displacement field after another."""

from organmotion.kernels.compiler import Array, kernel, u32
from organmotion.kernels.sampling import is_inside, neighbours, rotated, sample, spread, transformed


@kernel
def compose(start: int, stop: int, first: Array, then: Array, matrix: Array, mm_to_index: Array, out: Array) -> None:
    """out(x) = first(x) + then(x + first(x)), where `then` is zero beyond its grid. `matrix` maps indices to its."""
    for k in range(start, stop):
        for j in range(out.shape[1]):
            for i in range(out.shape[2]):
                x, y, z = transformed(matrix, i, j, k)
                dx, dy, dz = rotated(mm_to_index, first[k, j, i, 0], first[k, j, i, 1], first[k, j, i, 2])
                inside = is_inside(then.shape, x + dx, y + dy, z + dz)
                for part in range(3):
                    out[k, j, i, part] = first[k, j, i, part]
                    if inside:
                        out[k, j, i, part] += sample(then[..., part], x + dx, y + dy, z + dz)


@kernel
def append(
    start: int, stop: int, vectors: Array, box: Array, then: Array, moves: Array, matrix: Array, mm_to_index: Array
) -> None:
    """`compose` in place, within a `box` [axis, (start, stop)], where `then` repeats its edge.

    `moves` is 0 at the first corner of each cell of `then` that is still.
    """
    for step in range(start, stop):
        k = box[0, 0] + spread(step, box[0, 1] - box[0, 0])
        for j in range(box[1, 0], box[1, 1]):
            row = vectors[k, j]
            for column in range(box[2, 0], box[2, 1]):
                i = u32(column)
                x, y, z = transformed(matrix, i, j, k)
                dx, dy, dz = rotated(mm_to_index, row[i, 0], row[i, 1], row[i, 2])
                x, y, z = x + dx, y + dy, z + dz
                x0, y0 = neighbours(x, then.shape[2])[0], neighbours(y, then.shape[1])[0]
                if moves[neighbours(z, then.shape[0])[0], y0, x0]:
                    a, b = sample(then[..., 0], x, y, z), sample(then[..., 1], x, y, z)
                    c = sample(then[..., 2], x, y, z)
                    row[i, 0], row[i, 1], row[i, 2] = row[i, 0] + a, row[i, 1] + b, row[i, 2] + c
