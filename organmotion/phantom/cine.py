"""Cine-MR frames of the built-in torso as it breathes."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organmotion.core.checks import check_choice, check_count, check_range
from organmotion.core.cine import Cine
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.phantom.abdomen import TUMOUR_CENTRE_MM
from organmotion.phantom.breathing import Breath, natural_breaths
from organmotion.phantom.torso import make_torso

_ACROSS = {"sagittal": (0, 1, 0), "coronal": (1, 0, 0)}
_FIELDS_MM = {"sagittal": (300, 380), "coronal": (380, 380)}
_NOISE = 14


@dataclass(frozen=True, eq=False)
class PhantomCine:
    """The masks and structures are those of the torso at rest, which is frame 0 of a cine that starts at time 0."""

    cine: Cine
    structures: Structures
    sliding_region: Image
    body: Image
    breaths: list[Breath]

    def backward(self, frame: int) -> Field:
        """The true DVF within the plane."""
        grid, axes = self.cine.grid, self.cine.grid.axes[:, :2]
        return Field(self.breaths[frame].backward(grid).vectors_mm @ axes @ axes.T, grid)


def make_cine(
    plane: str = "sagittal",
    n_frames: int = 180,
    *,
    interval_s: float = 0.34,
    start_s: float = 0,
    pixel_mm: float = 2.0,
    seed: int = 0,
) -> PhantomCine:
    """A slice through the tumour. It shows the motion within its plane only. One seed gives one breathing trace."""
    check_choice("plane", plane, _ACROSS)
    check_count("n_frames", n_frames, 1, 10_000)
    check_count("seed", seed, 0, 2**32)
    check_range("pixel_mm", pixel_mm, 1, 6)
    axes = np.column_stack([_ACROSS[plane], (0, 0, -1), np.cross(_ACROSS[plane], (0, 0, -1))])
    size = np.rint(np.divide(_FIELDS_MM[plane], pixel_mm)).astype(int)
    centre_mm = np.where(axes[:, 2], np.add(TUMOUR_CENTRE_MM, (-8, 0, 0)), (0, 0, 50))
    grid = Grid((*size, 1), (pixel_mm, pixel_mm, 6), centre_mm - axes[:, :2] @ (size - 1) * pixel_mm / 2, axes)
    torso = make_torso(grid, noise=False)
    at_rest = ndimage.spline_filter(torso.mr.array[0].astype(np.float32), mode="nearest")
    times_s = start_s + interval_s * np.arange(n_frames)
    breaths, rng = natural_breaths(times_s, seed=seed), np.random.default_rng(seed)
    frames = np.empty((n_frames, *grid.shape), np.int16)
    for frame, breath in zip(frames, breaths, strict=True):
        where = grid.to_index(breath.at_rest(grid.points_mm()))[0, ..., 1::-1]
        clean = ndimage.map_coordinates(at_rest, np.moveaxis(where, -1, 0), prefilter=False, mode="nearest")
        frame[0] = np.hypot(clean + rng.normal(0, _NOISE, clean.shape), rng.normal(0, _NOISE, clean.shape))
    structures = torso.only(("tumour", "liver"))
    return PhantomCine(Cine(frames, grid, times_s, "the phantom"), structures, torso.cavity, torso.body, breaths)
