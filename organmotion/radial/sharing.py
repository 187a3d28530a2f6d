"""Gaussian view sharing, whose width grows from the centre of k-space outward (the paper's section 2.2)."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from organmotion.core.arrays import Array


def sharing_weights(offsets: Array, counts: Array, sigmas: tuple[float, float], radii: Array) -> Array:
    """Each part's weight as [part, *radii.shape]. They add up to 1 at each radius (in cycles a pixel).

    A part holds `counts` spokes and lies `offsets` from the moment shown. σ runs from `sigmas[0]` at the centre of
    k-space, where contrast needs few spokes, to `sigmas[1]` at its edge, where detail needs many.
    """
    sigma = np.interp(radii, (0, 0.5), sigmas)
    exponents = -0.5 * np.multiply.outer(np.square(offsets) - np.square(offsets).min(), sigma**-2.0)
    weights = np.exp(exponents) * np.expand_dims(counts, tuple(range(1, radii.ndim + 1)))
    return (weights / weights.sum(axis=0)).astype(np.float32)


def in_plane_spectrum(volume: Array) -> Array:
    return fft.rfft2(volume)


def share_views(
    spectra: Sequence[Array], offsets: Array, counts: Array, sigmas: tuple[float, float], n_pixels: int
) -> Array:
    """One image from the `in_plane_spectrum` of each part's own image, so every spoke is gridded only once."""
    radii = np.hypot(fft.fftfreq(n_pixels)[:, None], fft.rfftfreq(n_pixels))
    total = np.zeros_like(spectra[0])
    for spectrum, weights in zip(spectra, sharing_weights(offsets, counts, sigmas, radii), strict=True):
        if weights.max() > 1e-4:
            total += weights * spectrum
    return fft.irfft2(total, (n_pixels, n_pixels), overwrite_x=True)
