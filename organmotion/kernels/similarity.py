"""The inner loops of local correlation and mutual information. Each does the slices from `start` to `stop`.

Local correlation first sums voxels into blocks of two a side; a window is three blocks a side. That keeps every voxel
and leaves an eighth of the windows. Arrays of blocks are [z, quantity, y, x], with a border of zeros in y and x.
"""

import math

import numpy as np

from organmotion.kernels.compiler import Array, inlined, kernel

_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def block_moments(start: int, stop: int, fixed: Array, warped: Array, weights: Array, spans: Array, out: Array) -> None:
    """The weighted sums of warped, warped² and fixed × warped in each block."""
    depth, height, width = fixed.shape
    sums = np.empty((3, width // 8 * 8 + 8), np.float32)
    for block_z in range(start, stop):
        for block_y in range((height + 1) // 2):
            for i in range(width + 1):
                sums[0, i] = sums[1, i] = sums[2, i] = 0
            for z in range(2 * block_z, min(2 * block_z + 2, depth)):
                for y in range(2 * block_y, min(2 * block_y + 2, height)):
                    for x in range(np.uint64(spans[z, y, 0]), np.uint64(spans[z, y, 1])):
                        value = warped[z, y, x]
                        weighted = weights[z, y, x] * value
                        sums[0, x] += weighted
                        sums[1, x] += weighted * value
                        sums[2, x] += weighted * fixed[z, y, x]
            for quantity in range(3):
                for i in range((width + 1) // 2):
                    out[block_z, quantity, block_y + 1, i + 1] = sums[quantity, 2 * i] + sums[quantity, 2 * i + 1]


@inlined
def _add_neighbours(out: Array, source: Array, stride: int) -> None:
    one, two = np.uint64(stride), np.uint64(2 * stride)
    for i in range(np.uint64(len(source) - 2 * stride)):
        out[i + one] = source[i] + source[i + one] + source[i + two]


@kernel
def window_sums(blocks: Array, z: int, scratch: Array, out: Array) -> None:
    """Sum the window around each block of slice `z` into `out` [quantity, y, x], whose border is then meaningless."""
    total, middle = out.reshape(-1), blocks[z].reshape(-1)
    below, above = blocks[max(z - 1, 0)].reshape(-1), blocks[min(z + 1, len(blocks) - 1)].reshape(-1)
    has_below, has_above = np.float32(z > 0), np.float32(z < len(blocks) - 1)
    for i in range(len(total)):
        total[i] = middle[i] + has_below * below[i] + has_above * above[i]
    _add_neighbours(scratch, total, blocks.shape[3])
    _add_neighbours(total, scratch, 1)


@kernel
def correlation_terms(
    start: int, stop: int, moments: Array, fixed_windows: Array, constants: Array, terms: Array, costs: Array
) -> None:
    """Each slice's cost, and each window's a, b and c in: d cost / d warped = a + b × warped + c × fixed.

    `fixed_windows` holds each window's share of the cost, 1 / its weight, its mean, and 1 / (its variance + floor).
    `constants` holds the moving variance's floor, the sharpness, and the only sign of correlation that counts, or 0.
    """
    floor, sharpness, sign = constants[0], constants[1], constants[2]
    windows = np.empty(moments.shape[1:], np.float32)
    scratch = np.zeros(windows.size, np.float32)
    sums = windows.reshape(3, -1)
    for z in range(start, stop):
        window_sums(moments, z, scratch, windows)
        fixed, out = fixed_windows[z].reshape(4, -1), terms[z].reshape(3, -1)
        for i in range(sums.shape[1]):
            share, per_weight, fixed_mean = fixed[0, i], fixed[1, i], fixed[2, i]
            mean = sums[0, i] * per_weight
            variance = sums[1, i] * per_weight - mean * mean
            precision = _ONE / ((variance if variance > _ZERO else _ZERO) + floor)
            covariance = sums[2, i] * per_weight - mean * fixed_mean
            covariance = covariance if covariance * sign >= _ZERO else _ZERO
            gain = covariance * precision * fixed[3, i]
            squared = gain * covariance
            squared = squared if squared < _ONE else _ONE
            unexplained = np.sqrt(_ONE - sharpness * squared)
            scale = share * per_weight / unexplained
            by_fixed, by_warped = -scale * gain, scale * squared * precision
            out[0, i], out[1, i], out[2, i] = -by_fixed * fixed_mean - by_warped * mean, by_warped, by_fixed
            sums[0, i] = -share * squared / (_ONE + unexplained)
        total = 0.0
        for i in range(sums.shape[1]):
            total += sums[0, i]
        costs[z] = total


@kernel
def correlation_derivative(
    start: int, stop: int, terms: Array, fixed: Array, warped: Array, weights: Array, spans: Array, out: Array
) -> None:
    """Gather the terms of all the windows that hold each voxel."""
    depth, height, width = fixed.shape
    windows = np.empty(terms.shape[1:], np.float32)
    scratch = np.zeros(windows.size, np.float32)
    row = np.empty((3, width // 8 * 8 + 8), np.float32)
    for block_z in range(start, stop):
        window_sums(terms, block_z, scratch, windows)
        for block_y in range((height + 1) // 2):
            for quantity in range(3):
                for i in range((width + 1) // 2):
                    row[quantity, 2 * i] = row[quantity, 2 * i + 1] = windows[quantity, block_y + 1, i + 1]
            for z in range(2 * block_z, min(2 * block_z + 2, depth)):
                for y in range(2 * block_y, min(2 * block_y + 2, height)):
                    for x in range(np.uint64(spans[z, y, 0]), np.uint64(spans[z, y, 1])):
                        slope = row[0, x] + row[1, x] * warped[z, y, x] + row[2, x] * fixed[z, y, x]
                        out[z, y, x] = weights[z, y, x] * slope


@inlined
def _parzen_place(value: float, n_bins: int) -> tuple[int, float]:
    """The first of the four bins that share an intensity from 0 to 1, and how far it is towards the next four."""
    place = min(max(value, 0.0), 1.0) * (n_bins - 3)
    first = min(math.floor(place), n_bins - 4)
    return first, place - first


@kernel
def joint_histograms(start: int, stop: int, fixed_bins: Array, warped: Array, weights: Array, out: Array) -> None:
    """Add each slice's histogram to `out` [z, fixed bin, warped bin], with a cubic Parzen window on the warped."""
    for z in range(start, stop):
        for y in range(warped.shape[1]):
            for x in range(warped.shape[2]):
                if weights[z, y, x] > 0:
                    first, t = _parzen_place(warped[z, y, x], out.shape[2])
                    row, weight, s = fixed_bins[z, y, x], weights[z, y, x] / 6, 1 - t
                    out[z, row, first] += weight * s * s * s
                    out[z, row, first + 1] += weight * (4 + t * t * (3 * t - 6))
                    out[z, row, first + 2] += weight * (4 + s * s * (3 * s - 6))
                    out[z, row, first + 3] += weight * t * t * t


@kernel
def histogram_derivative(
    start: int, stop: int, fixed_bins: Array, warped: Array, weights: Array, by_bin: Array, out: Array
) -> None:
    """The derivative by each warped intensity, from the derivative by each bin of the joint histogram."""
    n_bins = by_bin.shape[1]
    for z in range(start, stop):
        for y in range(warped.shape[1]):
            for x in range(warped.shape[2]):
                slope = 0.0
                if weights[z, y, x] > 0 and 0 < warped[z, y, x] < 1:
                    first, t = _parzen_place(warped[z, y, x], n_bins)
                    row, s = fixed_bins[z, y, x], 1 - t
                    slope = t * t * by_bin[row, first + 3] - s * s * by_bin[row, first]
                    slope += t * (3 * t - 4) * by_bin[row, first + 1] - s * (3 * s - 4) * by_bin[row, first + 2]
                out[z, y, x] = weights[z, y, x] * slope * (n_bins - 3) / 2
