"""Carrying an image back to exhale, onto a running sum. It takes plain threads, so it may run in the background."""

import numpy as np

from organmotion.kernels.compiler import Array, kernel
from organmotion.kernels.sampling import neighbours, sample


@kernel
def add_warped(start: int, stop: int, volume: Array, shifts: Array, steps: Array, total: Array) -> None:
    """total(x) += volume(x + shift(x)). `shifts` [z, y, x, 3] is in voxels (x, y, z), on every `steps`th of them."""
    n_z, n_y, n_x = shifts.shape[:3]
    row = np.empty((n_x, 3), np.float32)
    for k in range(start, stop):
        z0, z1, w = neighbours(k / steps[2], n_z)
        for j in range(volume.shape[1]):
            y0, y1, v = neighbours(j / steps[1], n_y)
            for i in range(n_x):
                for part in range(3):
                    near = shifts[z0, y0, i, part] + v * (shifts[z0, y1, i, part] - shifts[z0, y0, i, part])
                    far = shifts[z1, y0, i, part] + v * (shifts[z1, y1, i, part] - shifts[z1, y0, i, part])
                    row[i, part] = near + w * (far - near)
            for i in range(volume.shape[2]):
                x0, x1, u = neighbours(i / steps[0], n_x)
                x = i + row[x0, 0] + u * (row[x1, 0] - row[x0, 0])
                y = j + row[x0, 1] + u * (row[x1, 1] - row[x0, 1])
                z = k + row[x0, 2] + u * (row[x1, 2] - row[x0, 2])
                total[k, j, i] += sample(volume, x, y, z)
