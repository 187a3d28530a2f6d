"""Fresh noise for a phase, so that a registration cannot lock on to the grain that it shares with the reference."""

import numpy as np

from organmotion.core.image import Image


def with_noise(image: Image, sd: float, seed: tuple[int, ...]) -> Image:
    """Gaussian noise, or Rician for an image without negative values, such as MR. The image keeps its type."""
    rng, array = np.random.default_rng(seed), image.array
    noisy = array + np.float32(sd) * rng.standard_normal(array.shape, np.float32)
    if array.min() >= 0:
        noisy = np.hypot(noisy, np.float32(sd) * rng.standard_normal(array.shape, np.float32))
    if array.dtype.kind != "f":
        noisy = np.rint(noisy).clip(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    return Image(noisy.astype(array.dtype, copy=False), image.grid)
