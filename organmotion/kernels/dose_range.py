"""The least and the greatest dose within reach of each displaced voxel."""

from organmotion.kernels.compiler import Array, kernel
from organmotion.kernels.sampling import rotated, sample, spread, transformed


@kernel
def dose_range(
    start: int,
    stop: int,
    dose: Array,
    vectors: Array,
    reaches_mm: Array,
    matrix: Array,
    mm_to_index: Array,
    directions: Array,
    least: Array,
    most: Array,
) -> None:
    """Widen `least` and `most` by the dose a reach away in each of the `directions`, given as steps of its indices."""
    for step in range(start, stop):
        k = spread(step, vectors.shape[0])
        for j in range(vectors.shape[1]):
            for i in range(vectors.shape[2]):
                reach = reaches_mm[k, j, i]
                if not reach > 0 or not least[k, j, i] >= 0:
                    continue
                x, y, z = transformed(matrix, i, j, k)
                dx, dy, dz = rotated(mm_to_index, vectors[k, j, i, 0], vectors[k, j, i, 1], vectors[k, j, i, 2])
                x, y, z = x + dx, y + dy, z + dz
                low, high = least[k, j, i], most[k, j, i]
                for n in range(len(directions)):
                    value = sample(
                        dose, x + reach * directions[n, 0], y + reach * directions[n, 1], z + reach * directions[n, 2]
                    )
                    low, high = min(low, value), max(high, value)
                least[k, j, i], most[k, j, i] = low, high
