"""Images made from formulas, so that the true field is known exactly and nothing is interpolated."""

import numpy as np
from scipy.spatial.transform import Rotation

from organmotion.core.grid import Grid
from organmotion.core.image import Image

AXES = Rotation.from_euler("xyz", (20, -35, 110), degrees=True).as_matrix()
VOLUME = Grid((52, 44, 30), (2.0, 2.4, 3.0), (-31, 17, 120), AXES)
SLICE = Grid((96, 80, 1), (1.8, 2.1, 7.0), (-31, 17, 120), AXES)


def texture(points_mm, seed=0):
    """Waves of 15 to 90 mm in every direction."""
    rng = np.random.default_rng(seed)
    directions, lengths_mm = rng.normal(size=(40, 3)), np.geomspace(15, 90, 40)
    waves = 2 * np.pi * directions / np.linalg.norm(directions, axis=1, keepdims=True) / lengths_mm[:, None]
    return np.sin((points_mm @ waves.T + rng.uniform(0, 7, 40)).astype(np.float32)) @ np.sqrt(lengths_mm)


def swell(grid, size_mm=4.0):
    """A smooth field, in the plane of a slice."""
    local = (grid.points_mm() - grid.centre_mm) @ grid.axes
    parts = np.sin(local[..., [1, 2, 0]] / (27, 31, 23) + local / 45 + (0.3, 1.1, 2.0)) * (np.array(grid.size) > 1)
    return size_mm * parts @ grid.axes.T


def pair(grid, truth_mm, moving_grid=None):
    """Fixed and moving images, with fixed(x) = moving(x + truth(x))."""
    moving_grid = moving_grid or grid
    return Image(texture(grid.points_mm() + truth_mm), grid), Image(texture(moving_grid.points_mm()), moving_grid)


def mean_error_mm(field, truth_mm, where=None, margin=4):
    """Away from the border, through which things leave the view."""
    inner = tuple(slice(margin, -margin) if count > 1 else slice(None) for count in field.grid.shape)
    error_mm = np.linalg.norm(field.vectors_mm - truth_mm, axis=-1)[inner]
    return error_mm.mean() if where is None else error_mm[where[inner]].mean()


def sliding_pair(grid, slide_mm=9.0):
    """One side of a slanted plane slides along it. Gives fixed, moving, the region, the truth and the distance."""
    points_mm = grid.points_mm()
    normal, along = grid.axes @ (0.96, 0.28, 0), grid.axes @ (-0.28, 0.96, 0)
    distance_mm = (points_mm - grid.centre_mm) @ normal
    inside = distance_mm < 0
    truth_mm = np.where(inside[..., None], slide_mm * along, -1.0 * along)
    share = np.clip(0.5 - distance_mm / grid.spacing_mm[0], 0, 1)  # a voxel that the plane cuts holds both sides
    fixed = share * texture(points_mm + slide_mm * along, 1) + (1 - share) * texture(points_mm - along, 2)
    moving = share * texture(points_mm, 1) + (1 - share) * texture(points_mm, 2)
    return Image(fixed, grid), Image(moving, grid), Image(inside, grid), truth_mm, np.abs(distance_mm)
