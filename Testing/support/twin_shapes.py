"""Organs of known shape."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from organmotion.core.grid import Grid
from organmotion.core.image import Image


def line(*corners_mm):
    """Points every half millimetre through the corners."""
    corners = np.array(corners_mm, float)
    arc = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))])
    return np.column_stack([np.interp(np.arange(0, arc[-1], 0.5), arc, column) for column in corners.T])


def tube_mask(grid, centerline_mm, radius_mm):
    distance_mm = KDTree(centerline_mm).query(grid.points_mm(), distance_upper_bound=radius_mm + 1)[0]
    return Image(distance_mm <= radius_mm, grid)


def grid_around(points_mm, margin_mm, spacing_mm=(2.0, 2.5, 3.0), axes=None):
    axes = np.eye(3) if axes is None else axes
    along = points_mm @ axes
    size = (np.ptp(along, axis=0) + 2 * margin_mm) // spacing_mm + 1
    return Grid(size, spacing_mm, axes @ (along.min(axis=0) - margin_mm), axes)


def textured(mask):
    """A scan in which the organ shows, with detail everywhere."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=mask.grid.shape), 1)
    return Image((500 + 200 * mask.array + 300 * noise).astype(np.float32), mask.grid)


J_SHAPE = line((30, 20, 70), (30, 0, 10), (10, -10, -15), (-35, -10, -5))
