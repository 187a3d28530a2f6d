"""A scan in another contrast, with the uneven sensitivity of MR coils, and fresh noise."""

import numpy as np

from organmotion.core.image import Image
from organmotion.fields.shrink import blur
from organmotion.fields.smooth import smooth_noise
from organmotion.twin.settings import Scanner

# Neither curve is monotonic, so no linear change of the values undoes it. Air stays dark.
_FROM_CT = (-900, -400, -130, -70, 10, 55, 130, 250, 500), (0, 0.1, 0.8, 0.9, 0.25, 0.35, 0.55, 0.25, 0.05)
_FROM_MR = (0, 0.08, 0.3, 0.65, 1), (0, 0.08, 0.85, 0.3, 0.55)
_WHITE, _NOISE, _BIAS = 1000, 0.02, 0.25
_BIAS_SPACING_MM, _BIAS_BLUR_MM = 15.0, 60.0


def as_mr(scan: Image, scanner: Scanner, seed: int) -> Image:
    """From a CT, an image with bright fat and dark bone. From an MR, one whose tissues are in another order."""
    rng, values = np.random.default_rng(seed), blur(scan.array, scan.grid, 0.8)
    given, shown = _FROM_CT
    if not scan.is_ct:
        darkest, brightest = np.percentile(values[::2, ::4, ::4], (1, 99))
        given, shown = darkest + (brightest - darkest) * np.array(_FROM_MR[0]), _FROM_MR[1]  # type: ignore[assignment]
    for plane in values:
        plane[...] = _WHITE * np.interp(plane, given, shown)
    coarse = scan.grid.isotropic_around(scan.grid.corners_mm, _BIAS_SPACING_MM, _BIAS_SPACING_MM)
    bias = smooth_noise(rng, coarse.shape, _BIAS_BLUR_MM / _BIAS_SPACING_MM)
    values *= Image(np.exp(scanner.artefacts * _BIAS * (bias - bias.mean()) / bias.std()), coarse).on(scan.grid).array
    noisy = with_noise(Image(values, scan.grid), scanner.artefacts * _NOISE * _WHITE, rng)
    return Image(np.rint(noisy.array).clip(0, 2**15 - 1).astype(np.int16), scan.grid)


def with_noise(image: Image, sd: float, rng: np.random.Generator) -> Image:
    """Gaussian noise, or Rician for an image without negative values, such as MR. The image keeps its type.

    It keeps a DIR from following the noise that a phase shares with the reference.
    """
    array = image.array
    noisy = array + np.float32(sd) * rng.standard_normal(array.shape, np.float32)
    if array.min() >= 0:
        noisy = np.hypot(noisy, np.float32(sd) * rng.standard_normal(array.shape, np.float32))
    if array.dtype.kind != "f":
        noisy = np.rint(noisy).clip(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    return Image(noisy.astype(array.dtype, copy=False), image.grid)
