"""The planes of one structure's contours, and the slab that each plane stands for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid

_SAME_MM = 0.05
_MOST_BENT_MM = 2
THICKEST_SLICE_MM = 10
_TAPER = 0.8  # of the area on the plane before


@dataclass(frozen=True)
class Plane:
    height_mm: float
    rings_mm: list[Array]


def contour_normal(contours: list[Array], grid: Grid) -> Array:
    """The normal of the contours' planes. A grid axis is preferred, since rounded coordinates tilt a fitted one."""
    for normal in grid.inverse_affine[2::-1, :3]:
        normal = normal / np.linalg.norm(normal)
        if all(np.ptp(contour @ normal) < 2 * _SAME_MM for contour in contours):
            break
    else:
        centred = np.concatenate([contour - contour.mean(axis=0) for contour in contours])
        normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
        if max(np.ptp(contour @ normal) for contour in contours) > _MOST_BENT_MM:
            raise InputError("Its contours do not lie in parallel planes. Export it again as contours on the slices.")
    return normal * np.sign(normal[np.abs(normal).argmax()])


def planes_of(contours: list[Array], normal: Array) -> list[Plane]:
    """The contours grouped by plane, from the lowest up."""
    heights = np.array([(contour @ normal).mean() for contour in contours])
    order = np.argsort(heights)
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > 2 * _SAME_MM) + 1)
    return [Plane(float(heights[group].mean()), _distinct([contours[i] for i in group])) for group in groups]


def joined_gaps(planes: list[Plane], normal: Array, warn: Callable[[str], None]) -> Mask:
    """Whether the structure goes on from each plane to the next. DICOM does not say, so the outlines must.

    It does across its usual gap. Across a wider one, the outlines must overlap and not both taper toward the gap. A gap
    wider than any slice must also be like its other gaps, and narrower than the outline.
    """
    gaps = np.diff([plane.height_mm for plane in planes])
    if not gaps.size:
        return np.zeros(0, bool)
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    joined = (gaps < 1.5 * usual) & (gaps <= THICKEST_SLICE_MM + _SAME_MM) & (gaps.size > 1)
    left_open = []
    for i in np.flatnonzero(~joined):
        before, low, high, after, both = _areas_mm2(planes, int(i), normal)
        if both < min(low, high) / 4 or (low < _TAPER * before and high < _TAPER * after):
            continue
        others, is_wide = np.delete(gaps, i), max(low, high) > gaps[i] ** 2
        like_mm = max(*others[max(i - 1, 0) : i + 1], np.quantile(others, 0.75, method="lower")) if others.size else 0
        joined[i] = gaps[i] <= THICKEST_SLICE_MM + _SAME_MM or (is_wide and gaps[i] <= 2 * like_mm + _SAME_MM)
        if is_wide and not joined[i]:
            left_open.append(gaps[i])
    if (wide := gaps[joined & (gaps >= 1.5 * usual)]).size:
        warn(
            f"Its contours are mostly {usual:.3g} mm apart, but up to {wide.max():.3g} mm in {wide.size} place(s). "
            "The nearest contour fills the space there."
        )
    if left_open:
        warn(f"It has no contour over {max(left_open):.3g} mm, and is read as separate pieces.")
    return joined


def slab_bounds_mm(heights: Array, joined: Mask, slice_mm: float) -> Array:
    """The bottom and top of each slab in turn. An end is as thick as its inner half, and a lone plane as a slice."""
    gaps = np.diff(heights)
    lone_mm = np.median(gaps[joined]) if joined.any() else slice_mm
    inner = np.where(joined, gaps, 0)
    below, above = np.append(0, inner), np.append(inner, 0)
    outer = np.where(below + above > 0, below + above, lone_mm)
    below = np.minimum(np.where(below > 0, below, outer), np.append(np.inf, gaps))
    above = np.minimum(np.where(above > 0, above, outer), np.append(gaps, np.inf))
    # Lowered a little, so that rounding does not decide for a voxel that lies just halfway.
    return np.maximum.accumulate(np.column_stack([heights - below / 2, heights + above / 2]).ravel().round(6)) - 0.013


def slab_at(heights_mm: Array, bounds_mm: Array) -> Array:
    """The number of the slab that holds each height, or -1."""
    passed = np.searchsorted(bounds_mm, heights_mm)
    return np.where(passed % 2, passed // 2, -1)


def even_odd(rings: list[Array], shape: tuple[int, ...]) -> Mask:
    """The pixels inside an odd number of rings, which are given as (column, row)."""
    crossings = np.zeros((shape[0], shape[1] + 1), np.uint8)
    for ring in rings:
        x, y = np.round(ring, 6).T
        next_x, next_y = np.roll(x, -1), np.roll(y, -1)
        rows = np.arange(max(int(y.min()), 0), min(int(y.max()) + 1, shape[0]))
        row, edge = np.nonzero((y <= rows[:, None]) != (next_y <= rows[:, None]))
        at = x[edge] + (rows[row] - y[edge]) * (next_x - x)[edge] / (next_y - y)[edge]
        np.bitwise_xor.at(crossings, (rows[row], np.ceil(np.round(at, 6)).clip(0, shape[1]).astype(int)), 1)
    return np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1] > 0


def _distinct(rings: list[Array]) -> list[Array]:
    """The rings without copies, which would be taken for holes. A copy may start elsewhere, or run the other way."""
    if len(rings) == 1:
        return rings
    marks = np.empty((len(rings), 10))
    for mark, ring in zip(marks, rings, strict=True):
        following = np.roll(ring, -1, axis=0)
        lengths = np.linalg.norm(following - ring, axis=1)
        centre = lengths @ (ring + following) / (2 * lengths.sum())
        mark[:] = *ring.min(axis=0), *ring.max(axis=0), *centre, lengths.sum() / 20
    return [ring for i, ring in enumerate(rings) if not (abs(marks[:i] - marks[i]).max(axis=1) < 2 * _SAME_MM).any()]


def _areas_mm2(planes: list[Plane], gap: int, normal: Array) -> list[float]:
    """The areas on the two planes below a gap and the two above it, and the overlap across it."""
    near = [planes[min(max(i, 0), len(planes) - 1)].rings_mm for i in range(gap - 1, gap + 3)]
    axes = np.linalg.svd(normal[None])[2][1:]
    points = np.concatenate([ring for rings in near for ring in rings]) @ axes.T
    pixel_mm = np.ptp(points, axis=0).max() / 200
    masks = [even_odd([(ring @ axes.T - points.min(axis=0)) / pixel_mm for ring in own], (201, 201)) for own in near]
    return [float(mask.sum() * pixel_mm**2) for mask in (*masks, masks[1] & masks[2])]
