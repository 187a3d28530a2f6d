"""A breathing signal from the PCA of a cine's intensities, which needs no landmark."""

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array
from organmotion.signals.pca import fit_pca


def coarse_step(pixel_mm: float) -> int:
    """How many pixels make about 4 mm."""
    return max(round(4 / pixel_mm), 1)


def coarse_pixels(frames: Array, pixel_mm: float) -> Array:
    """[frame, row, column] as [frame, feature]: blurred, sampled about every 4 mm, and divided by the frame's mean."""
    step = coarse_step(pixel_mm)
    rows = ndimage.gaussian_filter1d(frames, 0.6 * step, axis=-2, output=np.float32)[..., ::step, :]
    blurred = ndimage.gaussian_filter1d(rows, 0.6 * step, axis=-1)[..., ::step].reshape(*frames.shape[:-2], -1)
    return blurred / np.maximum(abs(blurred).mean(axis=-1, keepdims=True), 1e-20)


def first_score(frames: Array, pixel_mm: float) -> tuple[Array, float]:
    """Each frame's score on the first component, in any sign and scale, and its variance over that of the noise."""
    pixels = coarse_pixels(frames, pixel_mm)
    pca = fit_pca(pixels, len(pixels) // 2, at_once=True)
    return pca.scores(pixels)[:, 0], float(pca.explained[0] / max(pca.explained[-1], 1e-12))


def count_breaths(signal: Array, interval_s: float) -> float:
    """Half the number of crossings of the local mean, so that shallow breaths count as well as deep ones."""
    swing = signal - ndimage.gaussian_filter1d(signal, 2 / interval_s)
    is_clear = abs(swing) > 0.3 * np.percentile(abs(swing), 75)
    return np.count_nonzero(np.diff(swing[is_clear] > 0)) / 2
