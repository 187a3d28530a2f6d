"""Each phase's ground-truth DVFs and image, on the scan's own voxels: the paper's step (g)."""

from dataclasses import dataclass, replace

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.modes import Modes
from organmotion.core.motion import Motion
from organmotion.core.structures import Structures


@dataclass(frozen=True, eq=False)
class TwinMotion(Motion):
    """`backward` makes the images, so it is the truth, and `forward` is solved against it."""

    reference: Image
    structures: Structures
    times_s: Array
    modes: Modes
    breathing: Modes | None = None
    """The modes of the breathing's backward DVF. The gut moves first, and breathing then carries it."""
    noise_sd: float = 0
    seed: int = 0

    def image(self, state: int, backward: Field | None = None) -> Image:
        clean = super().image(state, backward)
        return _with_noise(clean, self.noise_sd, (self.seed, range(len(self))[state])) if self.noise_sd else clean

    def backward(self, state: int, gut_backward: Field | None = None) -> Field:
        """Pass the inverse of the state's modes if that is at hand."""
        scan, gut_backward = self.reference.grid, gut_backward or self.modes.field(state).invert(check=False)
        if self.breathing is None:
            gut = gut_backward.zero_padded().on(scan.crop(scan.box_around(gut_backward.grid.corners_mm)))
            return replace(gut, is_zero_outside=True)
        return compose_locally(self.breathing.field(state).zero_padded().on(scan), gut_backward)

    def forward(self, state: int) -> Field:
        return self.backward(state).invert(check=False)


def compose_locally(first: Field, then: Field) -> Field:
    """As `Field.compose`, for large DVFs: `then` repeats its edge, and is sampled only where `first` can reach it."""
    reach_mm = 2 * max(first.vectors_mm.max(), -first.vectors_mm.min())
    box, total = first.grid.box_around(then.grid.corners_mm, reach_mm), first.vectors_mm.copy()
    near = first.crop(box)
    for part in range(3):
        total[box][..., part] += near.warp_with_edge(Image(then.vectors_mm[..., part], then.grid)).array
    return Field(total, first.grid)


def _with_noise(image: Image, sd: float, seed: tuple[int, ...]) -> Image:
    """Gaussian noise, or Rician for an image without negative values, such as MR. The image keeps its type.

    It keeps a DIR from following the noise that a phase shares with the reference.
    """
    rng, array = np.random.default_rng(seed), image.array
    noisy = array + np.float32(sd) * rng.standard_normal(array.shape, np.float32)
    if array.min() >= 0:
        noisy = np.hypot(noisy, np.float32(sd) * rng.standard_normal(array.shape, np.float32))
    if array.dtype.kind != "f":
        noisy = np.rint(noisy).clip(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    return Image(noisy.astype(array.dtype, copy=False), image.grid)
