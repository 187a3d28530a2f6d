"""Join the images that two sliding regions give. Arrays are flat; distances are in mm, negative inside the region."""

import numpy as np

from organmotion.kernels.compiler import Array, inlined, kernel

_ZERO, _HALF, _ONE, _TWO, _THREE = (np.float32(value) for value in (0, 0.5, 1, 2, 3))


@inlined
def _across(distance_sum: np.float32, per_width: np.float32) -> np.float32:
    """0 inside the region, 1 outside, and in between for a voxel that the border cuts."""
    place = _HALF + _HALF * distance_sum * per_width
    place = place if place > _ZERO else _ZERO
    return place if place < _ONE else _ONE


@kernel
def blend(inner: Array, outer: Array, inner_mm: Array, outer_mm: Array, width_mm: float, out: Array) -> None:
    per_width = np.float32(1 / width_mm)
    for i in range(len(out)):
        t = _across(inner_mm[i] + outer_mm[i], per_width)
        out[i] = inner[i] + t * t * (_THREE - _TWO * t) * (outer[i] - inner[i])


@kernel
def unblend(
    inner: Array,
    outer: Array,
    inner_mm: Array,
    outer_mm: Array,
    width_mm: float,
    by_blend: Array,
    gap_weight: float,
    weights: Array,
) -> float:
    """Replace the four inputs of `blend` by the derivatives by them, and return the cost of gaps and overlaps.

    That is the product of the two distances where it is negative: there, both regions or neither claim the voxel.
    """
    per_width, total = np.float32(1 / width_mm), 0.0
    for i in range(len(by_blend)):
        first, second, slope = inner_mm[i], outer_mm[i], by_blend[i]
        t = _across(first + second, per_width)
        share = t * t * (_THREE - _TWO * t)
        by_distance = slope * (outer[i] - inner[i]) * _THREE * t * (_ONE - t) * per_width
        gap = np.float32(gap_weight) * weights[i] if first * second < _ZERO else _ZERO
        total -= gap * first * second
        inner[i], outer[i] = slope * (_ONE - share), slope * share
        inner_mm[i], outer_mm[i] = by_distance - gap * second, by_distance - gap * first
    return total
