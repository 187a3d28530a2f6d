"""Parallel planes, evenly spaced or not, as one volume."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid

ROUNDING_MM = 0.11  # some scanners write positions to one decimal


def are_parallel(first: Grid, second: Grid) -> bool:
    """Whether two slices have the same pixels and orientation, in one frame of reference."""
    same_pixels = first.size == second.size and np.allclose(first.spacing_mm[:2], second.spacing_mm[:2], atol=1e-4)
    return same_pixels and first.frame == second.frame and np.allclose(first.direction, second.direction, atol=1e-3)


def heights_of(slices: Sequence[Grid]) -> Array:
    """The slices' positions along the normal of the first, in mm."""
    return np.array([grid.origin_mm for grid in slices]) @ slices[0].axes[:, 2]


def spanning_grid(slices: Sequence[Grid], count: int) -> Grid:
    """`count` even planes from the first slice to the last. A tilted gantry gives a sheared grid."""
    first = slices[0]
    if count == 1:
        return first
    origins_mm, heights_mm = np.array([grid.origin_mm for grid in slices]) - first.origin_mm, heights_of(slices)
    shares = (heights_mm - heights_mm[0]) / np.ptp(heights_mm)
    if np.linalg.norm(origins_mm - np.outer(shares, origins_mm[-1]), axis=1).max() > 2 * ROUNDING_MM:
        raise InputError("The slices are shifted against each other. Export the series again as one volume.")
    axes = first.axes.copy()
    if np.linalg.norm(np.cross(origins_mm[-1], axes[:, 2])) > ROUNDING_MM:
        axes[:, 2] = origins_mm[-1] / np.linalg.norm(origins_mm[-1])
    return replace(
        first,
        size=(*first.size[:2], count),
        spacing_mm=(*first.spacing_mm[:2], float(origins_mm[-1] @ axes[:, 2]) / (count - 1)),
        direction=tuple(axes.ravel()),
    )


def count_including(heights_mm: Array, steps_mm: Sequence[float]) -> int | None:
    """How many even planes span the heights, at the first of these steps that puts a plane on each height."""
    span_mm, rounding_mm = np.ptp(heights_mm), min(ROUNDING_MM, np.diff(heights_mm).min() / 5)
    for step_mm in steps_mm:
        count = max(round(span_mm / step_mm), 1) + 1
        places = (heights_mm - heights_mm[0]) * (count - 1) / span_mm
        if np.abs(places - np.rint(places)).max() * span_mm / (count - 1) <= rounding_mm:
            return count
    return None


def even_count(heights_mm: Array, most_parts: int) -> int:
    """The fewest even planes that include all the heights, with the least gap cut in up to `most_parts`."""
    if len(heights_mm) == 1:
        return 1
    gaps_mm = np.diff(heights_mm)
    least_mm = max(gaps_mm.min(), np.median(gaps_mm) / 4)  # one narrow gap is not worth many times the memory
    steps_mm = [gaps_mm.mean(), *(least_mm / parts for parts in range(1, most_parts + 1))]
    return count_including(heights_mm, steps_mm) or round(np.ptp(heights_mm) / steps_mm[-1]) + 1


def on_even_planes(values: Array, heights_mm: Array, count: int) -> Array:
    """[plane, row, column] values, interpolated linearly onto `count` even planes over the same span."""
    if count == 1 or count == len(values) == count_including(heights_mm, [np.diff(heights_mm).mean()]):
        return values
    result = np.empty((count, *values.shape[1:]), np.float32)
    indices = np.interp(np.linspace(heights_mm[0], heights_mm[-1], count), heights_mm, np.arange(len(values)))
    for plane, index in zip(result, indices.round(4), strict=True):
        below = min(int(index), len(values) - 2)
        plane[:] = (below + 1 - index) * values[below] + (index - below) * values[below + 1]
    return result


def check_no_slice_is_missing(heights_mm: Array, thicknesses_mm: Array, numbers: Array) -> None:
    """Refuse a stack with a gap that its slices do not fill, unless the scanner only changed its spacing there.

    A lost file leaves a multiple of the spacing on both sides, a far wider gap, or a skip in the slices' `numbers`.
    """
    gaps_mm, skips = np.diff(heights_mm), np.abs(np.diff(numbers))
    if len(gaps_mm) < 2:
        return
    around_mm = np.pad(gaps_mm, 1, "reflect")
    before_mm, after_mm = around_mm[:-2], around_mm[2:]
    times = gaps_mm / np.maximum(before_mm, after_mm)
    is_multiple = (abs(before_mm - after_mm) < 2 * ROUNDING_MM) & (times > 1.5) & (abs(times - np.rint(times)) < 0.1)
    is_counted = abs(np.sign(np.diff(numbers)).sum()) == len(gaps_mm)
    is_skipped = is_counted & (skips > skips.min()) & (gaps_mm > 1.5 * gaps_mm.min())
    is_open = gaps_mm > 1.1 * (thicknesses_mm[1:] + thicknesses_mm[:-1]) / 2
    is_explained = ~is_open & (np.ptp(thicknesses_mm) > ROUNDING_MM)
    is_hole = (gaps_mm > 3 * np.median(gaps_mm)) & (gaps_mm > 10) & (times > 1.5)
    if (missing := (is_multiple | is_skipped | is_hole) & ~is_explained).any():
        at = int(missing.argmax())
        raise InputError(
            f"A slice is missing: the slices at {heights_mm[at]:g} and {heights_mm[at + 1]:g} mm are {gaps_mm[at]:g} "
            f"mm apart, and others {gaps_mm.min():g} mm. Copy the whole series again."
        )
