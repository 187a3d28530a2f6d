"""One displacement field after another."""

from organmotion.kernels.compiler import Array, kernel
from organmotion.kernels.sampling import is_inside, rotated, sample, transformed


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
