"""From a path of voxels to a smooth centerline inside the organ, with twist-free frames: step (c)."""

from collections.abc import Collection

import numpy as np

from organmotion.core.arrays import Array
from organmotion.twin.geometry.lumen import Lumen

_MOST_SHIFT = 0.5  # smoothing may move a point by this share of its distance from the wall, so it stays inside
_END_RADII = 1.5  # the rim of a flat end is √2 radii from the last centred point


def smooth_centerline(lumen: Lumen, path: Array, smoothness_mm: float, short_ends: Collection[int] = ()) -> Array:
    """The smoothed path in LPS mm. Its ends continue straight, instead of bending toward an endpoint on the wall.

    `short_ends` are the nodes at which the user stopped the route short of the organ's end.
    """
    points_mm, depth_mm = lumen.points_mm[path], lumen.depth_mm[path]
    first, last = _first_centred(points_mm, depth_mm), len(path) - 1 - _first_centred(points_mm[::-1], depth_mm[::-1])
    is_blob = (last - first) * lumen.spacing_mm < max(depth_mm.max(), 4 * lumen.spacing_mm)
    if is_blob:  # it has no direction of its own
        first, last = 0, len(path) - 1
    track = resampled_line(np.column_stack([points_mm, depth_mm])[first : last + 1], lumen.spacing_mm)
    raw, most_mm = track[:, :3], _MOST_SHIFT * (track[:, 3:] - lumen.spacing_mm / 2)

    line = raw.copy()
    for _ in range(2 + round(2 * (smoothness_mm / lumen.spacing_mm) ** 2)):  # each round adds half a step² of variance
        line[1:-1] = (line[:-2] + 2 * line[1:-1] + line[2:]) / 4
        pull = line - raw
        line = raw + pull * np.minimum(1, most_mm / (np.linalg.norm(pull, axis=1, keepdims=True) + 1e-9))
    line[1:-1] = (line[:-2] + 2 * line[1:-1] + line[2:]) / 4

    if first > 0:
        line = _extended(lumen, line[::-1], points_mm[0], depth_mm[first], path[0] not in short_ends)[::-1]
    if last < len(path) - 1:
        line = _extended(lumen, line, points_mm[-1], depth_mm[last], path[-1] not in short_ends)
    return line


def arc_mm(points_mm: Array) -> Array:
    """The distance along a line to each of its points."""
    return np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points_mm[:, :3], axis=0), axis=1))])


def resampled_line(points_mm: Array, spacing_mm: float) -> Array:
    """The line resampled at four or more equal steps. Columns after the third are interpolated too."""
    arc = arc_mm(points_mm)
    wanted = np.linspace(0, arc[-1], max(round(arc[-1] / spacing_mm) + 1, 4))
    return np.column_stack([np.interp(wanted, arc, column) for column in points_mm.T])


def twist_free_frames(points_mm: Array) -> Array:
    """[point, (normal, binormal, tangent), 3]. Each normal is the one before, projected on the new section."""
    tangents = unit(np.gradient(points_mm, axis=0))
    normals = np.empty_like(tangents)
    normal = np.eye(3)[np.abs(tangents[0]).argmin()]
    for i, tangent in enumerate(tangents):
        normal = normals[i] = unit(normal - (normal @ tangent) * tangent)
    return np.stack([normals, np.cross(tangents, normals), tangents], axis=1)


def unit(vectors: Array) -> Array:
    return vectors / (np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)) + 1e-12)


def _first_centred(points_mm: Array, depth_mm: Array) -> int:
    """The index at which a path that starts on the wall reaches the middle of the lumen."""
    near = np.linalg.norm(points_mm - points_mm[0], axis=1) < _END_RADII * depth_mm
    return int(np.flatnonzero(near & (arc_mm(points_mm) < 2 * _END_RADII * depth_mm))[-1])


def _extended(lumen: Lumen, line: Array, endpoint_mm: Array, radius_mm: float, to_wall: bool) -> Array:
    """The line, extended to the level of the endpoint or, with `to_wall`, to a wall that is just beyond."""
    heading = unit(line[-1] - line[max(len(line) - 1 - max(round(radius_mm / lumen.spacing_mm), 2), 0)])
    level_mm = max((endpoint_mm - line[-1]) @ heading, 0)
    ahead_mm = np.arange(1, level_mm + 1.5 * radius_mm * to_wall + 0.5)
    ahead = line[-1] + ahead_mm[:, None] * heading
    outside = np.flatnonzero(lumen.fullness_at(ahead) < 0.6)
    return np.vstack([line, ahead[: outside[0]] if outside.size else ahead[ahead_mm <= level_mm]])
