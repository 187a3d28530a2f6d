"""Cross-sections of an organ, by casting rays from its centerline to its wall: the paper's step (d)."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from organmotion.core.arrays import Array
from organmotion.twin.geometry.centerline import resampled_line, twist_free_frames
from organmotion.twin.geometry.lumen import Lumen

N_RAYS = 32
_STEP_MM = 1.5
_LEAST_RADIUS_MM = 1.0
_MOST_RADIUS_MM = 150.0


def cast_sections(lumen: Lumen, centres_mm: list[Array], blur_mm: float) -> list[Array]:
    """For the section centres of each tube, the points [section, ray, 3] where their rays end."""
    all_centres = KDTree(np.vstack(centres_mm))
    rings = []
    for centres in centres_mm:
        rays = _rays(centres)
        radii_mm = _to_wall(lumen, centres, rays)
        radii_mm = np.maximum(_short_of_other_sections(all_centres, centres, rays, radii_mm), _LEAST_RADIUS_MM)
        if blur_mm:
            sigma = blur_mm / np.linalg.norm(np.diff(centres, axis=0), axis=1).mean()
            radii_mm = ndimage.gaussian_filter1d(radii_mm, sigma, axis=0, mode="nearest")
        rings.append(centres[:, None] + radii_mm[..., None] * rays)
    return rings


def centred(lumen: Lumen, line_mm: Array) -> Array:
    """The line moved by up to a voxel toward the middle of its sections, which a path of voxels cannot resolve."""
    line_mm = resampled_line(line_mm, lumen.spacing_mm)
    rays = _rays(line_mm)
    radii_mm = _to_wall(lumen, line_mm, rays)
    # In a circle, the ends of the rays average half way to the centre.
    shifts_mm = ndimage.gaussian_filter1d(2 * (radii_mm[..., None] * rays).mean(axis=1), 3, axis=0, mode="nearest")
    most_mm = np.minimum(radii_mm.min(axis=1, keepdims=True) / 2, lumen.spacing_mm)
    return line_mm + shifts_mm * np.minimum(1, most_mm / (np.linalg.norm(shifts_mm, axis=1, keepdims=True) + 1e-9))


def _rays(centres_mm: Array) -> Array:
    angles = 2 * np.pi * np.arange(N_RAYS) / N_RAYS
    return np.column_stack([np.cos(angles), np.sin(angles)]) @ twist_free_frames(centres_mm)[:, :2]


def _to_wall(lumen: Lumen, centres_mm: Array, rays: Array) -> Array:
    """How far each ray goes before the mask first falls below one half."""
    starts, headings = np.repeat(centres_mm, N_RAYS, axis=0), rays.reshape(-1, 3)
    radii_mm = np.full(len(starts), _MOST_RADIUS_MM)
    active, before = np.arange(len(starts)), np.maximum(lumen.fullness_at(starts), 0.5)
    for distance_mm in np.arange(_STEP_MM, _MOST_RADIUS_MM, _STEP_MM):
        now = lumen.fullness_at(starts[active] + distance_mm * headings[active])
        hit = now < 0.5
        radii_mm[active[hit]] = distance_mm - _STEP_MM * (0.5 - now[hit]) / (before[hit] - now[hit])
        active, before = active[~hit], now[~hit]
        if not active.size:
            break
    return radii_mm.reshape(rays.shape[:2])


def _short_of_other_sections(all_centres: KDTree, centres_mm: Array, rays: Array, radii_mm: Array) -> Array:
    """Stop each ray where another centre is nearer than its own, so that rings cross neither at a bend nor a touch."""
    radii_mm = radii_mm.copy()
    for i, near in enumerate(all_centres.query_ball_point(centres_mm, 2 * radii_mm.max(axis=1))):
        offsets = all_centres.data[near] - centres_mm[i]
        nearness = 2 * rays[i] @ offsets.T / ((offsets**2).sum(axis=1) + 1e-6)  # 1 / the distance to their bisector
        radii_mm[i] = 1 / np.maximum(nearness.max(axis=1), 1 / (radii_mm[i] + 1e-6))
    return radii_mm
