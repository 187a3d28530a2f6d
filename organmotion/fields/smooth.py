"""Gaussian smoothing of volumes and fields."""

import numpy as np
from numpy.typing import ArrayLike

from organmotion.core.arrays import Array
from organmotion.kernels import smoothing
from organmotion.kernels.slabs import over_slices

REACH_IN_SIGMAS = 3


def gaussian(array: Array, sigma_voxels: ArrayLike) -> Array:
    """Smooth [z, y, x] or [z, y, x, component] as float32, repeating the edges. Give one σ, or one for z, y and x."""
    volume = np.ascontiguousarray(array, np.float32).reshape(*array.shape[:3], -1)
    out = np.empty_like(volume)
    taps_z, taps_y, taps_x = map(_taps, np.broadcast_to(sigma_voxels, 3))
    over_slices(smoothing.convolve, len(out), out.size, volume, taps_z, taps_y, taps_x, out)
    return out.reshape(array.shape)


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], sigma_voxels: float) -> Array:
    """Blurred white noise, as [z, y, x] or [z, y, x, component]. It is as strong at the edges as in the middle."""
    rim = round(REACH_IN_SIGMAS * sigma_voxels)
    white = rng.standard_normal((*np.add(shape[:3], 2 * rim), *shape[3:]), np.float32)
    return gaussian(white, sigma_voxels)[rim:-rim, rim:-rim, rim:-rim]


def _taps(sigma: float) -> Array:
    radius = round(REACH_IN_SIGMAS * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)
    return (taps / taps.sum()).astype(np.float32)
