"""The built-in torso as it breathes in 3D, with its organs sliding: volumes, a cine beside them, and the truth."""

from types import SimpleNamespace

import numpy as np
from scipy.spatial.transform import Rotation

from organmotion.core.cine import ImageSeries
from organmotion.core.grid import Grid
from organmotion.core.structures import Structures
from organmotion.phantom.abdomen import TUMOUR_CENTRE_MM
from organmotion.phantom.breathing import natural_breaths
from organmotion.phantom.cine import make_cine
from organmotion.phantom.torso import make_torso

AXES = Rotation.from_euler("xyz", (5, -4, 11), degrees=True).as_matrix()


def record(n_volumes, interval_s, voxel_mm, field_mm=(380, 300, 260), seed=0, cine_interval_s=0.34, pixel_mm=2.0):
    """The volumes are oblique. Volume 0 is at rest, so the masks lie on it and `breaths` are the truth from it."""
    size = np.rint(np.divide(field_mm, voxel_mm))
    centre_mm = np.multiply(TUMOUR_CENTRE_MM, (1 - min(field_mm[0] / 380, 1), 0, 0.5))
    grid = Grid(size, voxel_mm, centre_mm - AXES @ ((size - 1) * voxel_mm / 2), AXES)
    wider = Grid(size + 12, voxel_mm, grid.to_mm((-6, -6, -6)), AXES)  # what breathes into view
    torso, rng = make_torso(wider, noise=False), np.random.default_rng(seed)
    times_s, points_mm = interval_s * np.arange(n_volumes), grid.points_mm()
    breaths = natural_breaths(times_s, seed=seed)
    clean = np.array([torso.mr.at(breath.at_rest(points_mm)) for breath in breaths])
    frames = abs(clean + rng.normal(0, 10, clean.shape)).astype(np.int16)
    masks = [(name, torso.structures.mask(name).on(grid, nearest=True).array) for name in ("tumour", "liver")]
    n_frames = int(times_s[-1] / cine_interval_s) + 2
    return SimpleNamespace(
        volumes=ImageSeries(frames, grid, times_s),
        cine=make_cine(n_frames=n_frames, interval_s=cine_interval_s, pixel_mm=pixel_mm, seed=seed).cine,
        structures=Structures.from_masks(masks, grid),
        sliding_region=torso.cavity.on(grid, nearest=True),
        body=torso.body.on(grid, nearest=True),
        breaths=breaths,
    )


def small():
    """Three volumes take about one breath, so those for building miss the deep inhales that test them."""
    return record(17, 1.3, (5.5, 5, 6), (200, 290, 170), cine_interval_s=0.4, pixel_mm=4)
