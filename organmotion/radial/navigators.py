"""Navigator volumes: low-resolution images of the liver from three spokes. They are the paper's Iᵢ (section 2.3.2)."""

from collections.abc import Sequence

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.radial.sharing import sharing_weights

_CYCLES = 3
"""The highest in-plane frequency, over the field of view. Three spokes leave little but streaks beyond it."""
_PIXELS_ACROSS = 24
_SIGMAS_SPOKES = (0.5, 1.0)


class Navigators:
    """Makes navigator volumes with few pixels in plane, but all slices, since breathing moves across the slices."""

    def __init__(self, maps: Array, liver: Mask) -> None:
        n_pixels = maps.shape[-1]
        step = max(min(n_pixels // _PIXELS_ACROSS, round(np.sqrt(liver.any(axis=0).sum()) / 4)), 1)
        rows, columns = np.argwhere(liver.any(axis=0)).T
        on_lattice = (rows % step == rows[0] % step) & (columns % step == columns[0] % step)
        rows, columns = rows[on_lattice], columns[on_lattice]
        self._inside, self._maps = liver[:, rows, columns], maps[:, :, rows, columns].conj()
        self._offsets = (np.stack([columns, rows]) - n_pixels // 2) / n_pixels
        self._frequencies = np.arange(-_CYCLES, _CYCLES + 1)
        radii = np.abs(self._frequencies) / (2 * _CYCLES)
        taper = np.cos(np.pi * self._frequencies / (2 * _CYCLES + 2)) ** 2
        self._weights = taper * sharing_weights(np.arange(-1, 2), np.ones(3), _SIGMAS_SPOKES, radii)

    def centre_of(self, spectra: Array) -> Array:
        """The low frequencies of prepared spokes, which are all that a navigator needs."""
        return spectra[..., self._frequencies]

    def volume(self, centres: Sequence[Array] | Array, angles_rad: Sequence[float] | Array) -> Array:
        """The liver's voxels at the time of the middle one of three spokes, scaled to a mean of 1."""
        along = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)]) @ self._offsets
        waves = self._weights[..., None] * np.exp(2j * np.pi * self._frequencies[:, None] * along[:, None])
        coils = np.concatenate(centres, axis=-1) @ np.vstack(list(waves), dtype=np.complex64)
        voxels = (coils * self._maps).real.sum(axis=1)[self._inside]
        return voxels / voxels.mean()
