"""Separable convolution."""

import numpy as np

from organmotion.kernels.compiler import Array, kernel


@kernel
def convolve(start: int, stop: int, volume: Array, taps_z: Array, taps_y: Array, taps_x: Array, out: Array) -> None:
    """Filter float32 [z, y, x, channel] into `out`, repeating the edges. Each set of taps has odd length."""
    n_z, n_y, n_x, channels = volume.shape
    width, pad = n_x * channels, len(taps_x) // 2 * channels
    source, target = volume.reshape(n_z, n_y, width), out.reshape(n_z, n_y, width)
    for k in range(start, stop):
        plane = np.zeros((n_y, width), np.float32)
        row = np.empty(width + 2 * pad, np.float32)
        middle = row[pad:]
        for j in range(n_y):
            for tap in range(len(taps_z)):
                weight, line = taps_z[tap], source[min(max(k + tap - len(taps_z) // 2, 0), n_z - 1), j]
                for n in range(width):
                    plane[j, n] += weight * line[n]
        for j in range(n_y):
            result = target[k, j]
            for n in range(width):
                middle[n] = result[n] = 0
            for tap in range(len(taps_y)):
                weight, line = taps_y[tap], plane[min(max(j + tap - len(taps_y) // 2, 0), n_y - 1)]
                for n in range(width):
                    middle[n] += weight * line[n]
            for n in range(pad):
                row[n] = middle[n % channels]
                middle[width + n] = middle[width - channels + n % channels]
            for tap in range(len(taps_x)):
                weight, line = taps_x[tap], row[tap * channels :]
                for n in range(width):
                    result[n] += weight * line[n]
