"""Masks from the closed planar contours of an RTSTRUCT, and such contours from masks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from organmotion.core import contour_planes
from organmotion.core.arrays import Array, Mask, bounding_box
from organmotion.core.contour_planes import Plane, even_odd, slab_at
from organmotion.core.grid import Grid
from organmotion.core.image import Image


def filled(contours_mm: Sequence[Array], grid: Grid, warn: Callable[[str], None] = lambda note: None) -> Mask:
    """The voxels whose centres lie inside parallel closed contours. A contour inside another is a hole.

    Each plane stands for a slab that reaches halfway to the next, so the shape does not depend on the grid.
    """
    mask = np.zeros(grid.shape, bool)
    contours = [contour for contour in contours_mm if has_area(contour)]
    if not contours:
        return mask
    normal = contour_planes.contour_normal(contours, grid)
    planes = contour_planes.planes_of(contours, normal)
    if repeated := len(contours) - sum(len(plane.rings_mm) for plane in planes):
        warn(f"{repeated} of its {len(contours)} contours repeat another, and count once.")
    slice_mm = float(np.abs(normal @ grid.affine[:3, :3]).max())
    joined = contour_planes.joined_gaps(planes, normal, warn)
    bounds_mm = contour_planes.slab_bounds_mm(np.array([plane.height_mm for plane in planes]), joined, slice_mm)
    points = np.concatenate(contours)
    in_plane = points - np.outer(points @ normal, normal)
    box = grid.box_around([in_plane + bound * normal for bound in bounds_mm[[0, -1]]])
    mask[box] = _sampled(planes, bounds_mm, normal, grid.crop(box))
    return mask


def has_area(contour_mm: Array) -> bool:
    if len(contour_mm) < 3:
        return False
    # By triangles, because the two halves of a figure of eight cancel.
    return bool(np.abs(np.cross(contour_mm[1:-1] - contour_mm[0], contour_mm[2:] - contour_mm[0])).max() > 1e-6)


def outlines(mask: Image) -> Iterator[tuple[int, Array]]:
    """(slice, points in mm) for each closed contour. They pass halfway between voxels, so filling gives the mask.

    A hole is joined to its outline by a channel of no width, which every reader takes to mean a hole.
    """
    from contourpy import contour_generator  # ten times as fast as scikit-image

    if (box := bounding_box(mask.array)) is None:
        return
    planes = np.pad(mask.array[box], [(0, 0), (1, 1), (1, 1)])
    # All slices as one tall picture, since starting the tracer takes longer than tracing a slice.
    lines: Any = contour_generator(z=np.concatenate(planes), line_type="Separate").lines(0.5)
    n_rows, rings_by_slice = planes.shape[1], defaultdict(list)
    for line in lines:
        z = int(line[0, 1] // n_rows)
        rings_by_slice[z + box[0].start].append(line[:0:-1] - (0, z * n_rows))
    for z, rings in sorted(rings_by_slice.items()):
        for ring in _with_keyholes(rings) if len(rings) > 1 else rings:
            corners = _corners(ring) + np.array([box[2].start - 1, box[1].start - 1])
            yield z, mask.grid.to_mm(np.column_stack([corners, np.full(len(corners), z)]))


def _sampled(planes: list[Plane], bounds_mm: Array, normal: Array, grid: Grid) -> Mask:
    """The mask on `grid`. Each plane is filled as a 2D picture (finer if oblique), and each voxel takes its slab's."""
    steps = grid.affine[:3, :3].T
    across = int(np.abs(normal @ grid.axes).argmax())
    is_aligned = np.linalg.norm(np.cross(steps[across], normal)) * grid.size[across] < 0.01
    pixels = [(step - (step @ normal) * normal) / (1 if is_aligned else 3) for step in np.delete(steps, across, axis=0)]
    to_pixel = np.linalg.inv(np.transpose([*pixels, normal]))[:2]
    anchor_mm = grid.origin_mm if is_aligned else grid.centre_mm  # the same pixels, however the grid is stored
    corners = np.rint((grid.corners_mm - anchor_mm) @ to_pixel.T)
    first, shape = corners.min(axis=0), np.ptp(corners, axis=0).astype(int)[::-1] + 1
    # From a voxel's index to its picture's column and row, and to its height.
    at_origin = [*(to_pixel @ np.subtract(grid.origin_mm, anchor_mm) - first), normal @ grid.origin_mm]
    rows = np.column_stack([np.vstack([to_pixel, normal]) @ steps.T, at_origin])
    pictures = np.zeros((len(planes) + 1, *shape), bool)
    for picture, plane in zip(pictures, planes, strict=False):
        picture[:] = even_odd([(ring - anchor_mm) @ to_pixel.T - first for ring in plane.rings_mm], picture.shape)
    mask, (y, x) = np.empty(grid.shape, bool), np.ogrid[: grid.size[1], : grid.size[0]]
    for z in range(len(mask)):
        # Without the terms that are zero, an aligned grid costs a row and a column.
        column, row, height = (
            d + c * z + sum(step * index for step, index in ((a, x), (b, y)) if abs(step) > 1e-7) for a, b, c, d in rows
        )
        row, column = (np.rint(at).astype(int).clip(0, n - 1) for at, n in zip((row, column), shape, strict=True))
        mask[z] = pictures[slab_at(height, bounds_mm), row, column]
    return mask


def _with_keyholes(rings: list[Array]) -> list[Array]:
    """Outer rings, each with its holes spliced in. Channels run between two rows, so they touch no voxel's centre."""
    areas = [np.sum(ring[:, 0] * np.roll(ring[:, 1], -1) - ring[:, 1] * np.roll(ring[:, 0], -1)) for ring in rings]
    if max(areas) < 0:
        return rings
    # With each edge's midpoint, a ring has a point wherever it passes between two rows.
    rings = [np.hstack([ring, (ring + np.roll(ring, -1, axis=0)) / 2]).reshape(-1, 2) for ring in rings]
    outer = [ring for ring, area in zip(rings, areas, strict=True) if area < 0]
    holes = (ring for ring, area in zip(rings, areas, strict=True) if area > 0)
    from_left = (np.roll(hole, -np.where(hole[:, 1] % 1 == 0.5, hole[:, 0], np.inf).argmin(), axis=0) for hole in holes)
    for hole in sorted(from_left, key=lambda hole: hole[0, 0]):
        x, y = hole[0]
        reach = [np.where((ring[:, 1] == y) & (ring[:, 0] < x), x - ring[:, 0], np.inf) for ring in outer]
        nearest = int(np.argmin([distances.min() for distances in reach]))
        ring, at = outer[nearest], int(reach[nearest].argmin())
        outer[nearest] = np.vstack([ring[: at + 1], hole, hole[:1], ring[at:]])
    return outer


def _corners(ring: Array) -> Array:
    around = np.concatenate([ring[-1:], ring, ring[:1]])
    return ring[(around[:-2] + around[2:] != 2 * ring).any(axis=1)]
