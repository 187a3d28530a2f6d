"""Iterative SENSE reconstruction, for a still image from too few spokes for gridding."""

import finufft
import numpy as np
from scipy import fft
from scipy.sparse.linalg import LinearOperator, cg

from organmotion.core.arrays import Array
from organmotion.radial.calibration import ramp_kernel
from organmotion.radial.gridding import PreparedSpokes, grid_combined

_ITERATIONS = 30
_SMOOTHNESS = 0.04


def is_undersampled(views: PreparedSpokes) -> bool:
    return len(views.angles_rad) < views.spectra.shape[-1] / 2


def solve_sense(views: PreparedSpokes, maps: Array) -> Array:
    """The real image [z, y, x] whose spokes best match these, by conjugate gradients."""
    n_pixels = maps.shape[-1]
    padded = (2 * n_pixels, 2 * n_pixels)
    radii = 2 * np.pi * fft.fftfreq(2 * n_pixels)
    weights = np.outer(views.widths_rad, fft.fft(ramp_kernel(2 * n_pixels))).ravel() / (2 * n_pixels)
    along_y, along_x = (np.outer(part(views.angles_rad), radii).ravel() for part in (np.sin, np.cos))
    # Sampling and gridding again is a convolution with the point spread function.
    transfer = fft.fft2(finufft.nufft2d1(along_y, along_x, weights, padded, modeord=1, nthreads=1)).real
    roughness = _SMOOTHNESS * np.add.outer(*[2 - 2 * np.cos(2 * np.pi * fft.fftfreq(n_pixels))] * 2)

    def solve(gridded: Array, coils: Array) -> Array:
        def blur(pixels: Array) -> Array:
            image = pixels.reshape(gridded.shape).astype(np.float32)
            seen = fft.ifft2(fft.fft2(coils * image, padded) * transfer.astype(np.float32))[:, :n_pixels, :n_pixels]
            return ((seen * coils.conj()).sum(axis=0) + fft.ifft2(roughness * fft.fft2(image))).real.ravel()

        operator = LinearOperator((gridded.size, gridded.size), blur, dtype=float)
        return cg(operator, gridded.ravel(), maxiter=_ITERATIONS)[0].reshape(gridded.shape)

    return np.array([solve(*each) for each in zip(grid_combined(views, maps), maps, strict=True)], np.float32)
