"""A textured cylinder along the body, whose core moves toward the feet: with a jump at a known radius, or smoothly."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.registration.sliding_region import find_sliding_region

CORE_MM, SKIN_MM = 55, 85
TILT = Rotation.from_euler("xyz", (12, -9, 25), degrees=True).as_matrix()
SAGITTAL = np.array([[0, 0, -1], [1, 0, 0], [0, -1, 0]])


def centred(size, spacing_mm, axes):
    return Grid(size, spacing_mm, -axes @ ((np.array(size) - 1) / 2 * spacing_mm), axes)


SLICE = centred((110, 100, 1), (2, 2, 8), SAGITTAL)
TURNED_SLICE = centred((100, 130, 1), (2.2, 1.8, 8), Rotation.from_euler("x", 110, degrees=True).as_matrix() @ SAGITTAL)
VOLUME = centred((60, 58, 30), (3.4, 3.6, 4), TILT * (1, -1, -1))


def radius_mm(grid):
    return np.linalg.norm(grid.points_mm()[..., :2], axis=-1)


def scan(grid, descent_mm, slides=True):
    """Both sides have one texture and one brightness, so only the motion can show the border."""
    waves, radius = np.random.default_rng(0).normal(0, 0.2, (40, 4)), radius_mm(grid)
    share = radius < CORE_MM if slides else np.cos(np.pi / 2 * radius / SKIN_MM) ** 2
    at_rest_mm = grid.points_mm() + (descent_mm * share)[..., None] * (0, 0, 1)
    texture = sum(np.cos(at_rest_mm @ wave[:3] + 50 * wave[3]) for wave in waves)
    noise = np.random.default_rng(int(descent_mm) + 1).normal(0, 2, grid.shape)
    return Image(((100 + 4 * texture) * (radius < SKIN_MM) + noise).astype(np.float32), grid)


@pytest.mark.parametrize(
    ("grid", "descents_mm", "spacing_mm"),
    [(SLICE, (6, 9, 12), 10), (SLICE, (4, 5), 10), (TURNED_SLICE, (6, 9, 12), 10), (VOLUME, (10,), 16)],
    ids=["slice", "shallow breath", "turned slice", "oblique volume"],
)
def test_the_border_is_found_from_the_motion_alone(grid, descents_mm, spacing_mm):
    region = find_sliding_region(scan(grid, 0), [scan(grid, own) for own in descents_mm], spacing_mm)
    assert region.grid.matches(grid)
    radius, margin_mm = radius_mm(grid), 1.5 * grid.spacing_mm[0]
    in_every_state = abs(grid.points_mm()[..., 2]) < 0.25 * min(np.ptp(grid.corners_mm[:, 2]), 200)
    assert region.array[in_every_state & (radius < CORE_MM - margin_mm)].mean() > 0.98
    assert region.array[in_every_state & (radius > CORE_MM + margin_mm)].mean() < 0.02


@pytest.mark.parametrize(
    ("grid", "descents_mm", "spacing_mm"),
    [(SLICE, (6, 9, 12), 10), (SLICE, (0.01,), 10), (VOLUME, (10,), 16)],
    ids=["slice", "no motion", "oblique volume"],
)
def test_smooth_motion_has_no_sliding_region(grid, descents_mm, spacing_mm):
    states = [scan(grid, own, slides=False) for own in descents_mm]
    assert find_sliding_region(scan(grid, 0), states, spacing_mm) is None
