"""Fitting the motion and reconstructing the reference in turn, as McClelland et al. 2017 do."""

from dataclasses import dataclass, field

import numpy as np

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.slices import Slices
from organmotion.fields.shrink import shrink
from organmotion.registration.bspline.space import SplineSpace
from organmotion.registration.sliding_region import find_sliding_region
from organmotion.surrogate.slices.optimisation import SlopeFit
from organmotion.surrogate.slices.patches import Patches
from organmotion.surrogate.slices.projection import LinearMotion, SliceViews
from organmotion.surrogate.slices.reconstruction import reconstruct

COARSE_MM, FINE_MM = 8.0, 4.0
_MARGIN_MM = 16
_FEWEST_VISITS = 3
_STATE_PERCENTILES = (10, 90)
_STATE_WIDTH = 0.25


@dataclass(eq=False)
class Alternation:
    """The state between two rounds. `weights` and `gains` are those of the slices, and are found on the way."""

    motion: LinearMotion
    stacks: Array
    weights: Array = field(init=False)
    gains: Array = field(init=False)

    def __post_init__(self) -> None:
        self.weights, self.gains = np.ones((2, len(self.stacks)))

    def reference(self, views: SliceViews, used: Array, steps: int = 0, progress: Progress | None = None) -> Image:
        return reconstruct(views, self.motion, self.weights * used, self.gains, steps, progress)[0]

    def compare(self, views: SliceViews, used: Array, steps: int = 0) -> Patches:
        """Reconstruct the reference from the slices that are `used`, and compare every slice with it."""
        patches = Patches.measure(views, self.reference(views, used, steps), self.motion, self.gains)
        gains = self.gains * patches.stack_gains(self.stacks)
        self.weights, self.gains = patches.slice_weights(), gains / gains.mean()
        return patches

    def advance(self, views: SliceViews, used: Array, design: Array, level: int = 0, steps: int = 0) -> None:
        """One round. Each `level` doubles the penalties."""
        patches = self.compare(views, used, steps)
        self.motion = SlopeFit(patches, self.weights * used, level).fitted(design)

    def sliding_region(self, views: SliceViews, used: Array) -> Image | None:
        """Sought between an exhale and an inhale volume. Each is made of the slices near it, and hardly moved."""
        motion, depths, states = self.motion, self.motion.design[:, 1], []
        ends = np.percentile(depths, _STATE_PERCENTILES)
        for depth in ends:
            nearness = 1 / (1 + ((depths - depth) / (_STATE_WIDTH * np.ptp(ends))) ** 4)
            there = motion.through(np.average(motion.design, axis=0, weights=nearness))
            states.append(reconstruct(views, there, self.weights * used * nearness, self.gains)[0])
        region = find_sliding_region(states[0], states[1:], motion.space.spacing_mm[0])
        return region and Image(region.on(motion.space.grid).array >= 0.5, motion.space.grid)


def views_of(slices: Slices) -> tuple[SliceViews, float]:
    """The slices, cut to a reference grid around the body; and the brightness that they were divided by."""
    scale = float(np.percentile(np.concatenate([image.array[0, ::4, ::4].ravel() for image in slices.images]), 99))
    if not scale > 0:
        raise InputError("The slices are blank. Give the magnitude images of an MR scan.")
    whole = slices.grid
    images = [shrink(Image(one.array / np.float32(scale), one.grid), whole.spacing_mm[0]) for one in slices.images]
    coarse = SliceViews(images, whole).shrunk(COARSE_MM)
    still = LinearMotion.at_rest(SplineSpace(coarse.grid, (4 * COARSE_MM,) * 3), len(slices))
    volumes = np.array([image.grid.voxel_volume_mm3 for image in coarse.images]) / coarse.grid.voxel_volume_mm3
    mean, visits = reconstruct(coarse, still, volumes, np.ones(len(slices)))
    body = body_mask(mean)
    if not body.any() or np.median(visits.array[body]) < _FEWEST_VISITS:
        raise InputError(
            f"The slices pass through most of the body fewer than {_FEWEST_VISITS} times, which cannot tell its motion "
            "from its shape. Give more sweeps, or slices that overlap."
        )
    grid = whole.crop(whole.box_around(mean.grid.points_mm(body), _MARGIN_MM))
    images = [image.crop(image.grid.box_around(grid.corners_mm)) for image in images]
    return SliceViews(images, grid), scale
