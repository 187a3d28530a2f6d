"""Smoothing a field at a few voxels, which are given as rows of (z, y, x)."""

import numpy as np

from organmotion.kernels.compiler import Array, kernel


@kernel
def voxels_around(voxels: Array, least: int, most: int, ends: Array, marks: Array, mark: int) -> Array:
    """Each voxel before `ends` that lies from `least` to `most` steps from one of `voxels`, along every axis, once.

    `marks` remembers which have been found, and must not hold `mark` yet.
    """
    found = np.empty((min(len(voxels) * (most - least + 1) ** 3, marks.size), 3), np.int64)
    count = 0
    for k, j, i in voxels:
        for z in range(max(k + least, 0), min(k + most + 1, ends[0])):
            for y in range(max(j + least, 0), min(j + most + 1, ends[1])):
                for x in range(max(i + least, 0), min(i + most + 1, ends[2])):
                    if marks[z, y, x] != mark:
                        marks[z, y, x] = mark
                        found[count, 0], found[count, 1], found[count, 2] = z, y, x
                        count += 1
    return found[:count]


@kernel
def smooth_vectors(vectors: Array, voxels: Array, weights: Array) -> None:
    """Draw each voxel's vector towards its neighbours', with a weight for x, y and z. All move at once."""
    depth, height, width = vectors.shape[:3]
    changes = np.empty((len(voxels), 3), np.float32)
    for number in range(len(voxels)):
        z, y, x = voxels[number, 0], voxels[number, 1], voxels[number, 2]
        for part in range(3):
            twice = 2 * vectors[z, y, x, part]
            along_x = vectors[z, y, max(x - 1, 0), part] + vectors[z, y, min(x + 1, width - 1), part] - twice
            along_y = vectors[z, max(y - 1, 0), x, part] + vectors[z, min(y + 1, height - 1), x, part] - twice
            along_z = vectors[max(z - 1, 0), y, x, part] + vectors[min(z + 1, depth - 1), y, x, part] - twice
            changes[number, part] = weights[0] * along_x + weights[1] * along_y + weights[2] * along_z
    for number in range(len(voxels)):
        for part in range(3):
            vectors[voxels[number, 0], voxels[number, 1], voxels[number, 2], part] += changes[number, part]
