"""Patches to train on, and cutting them from a pair of scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.learning.canonical import averaged_on, canonical_grid, standardised_pair

_SHARE_ON_ORGANS = 0.9
_MOST_NOISE = 0.15  # 15 HU in a CT


@dataclass(frozen=True)
class PatchPair:
    """A pair of patches, each [channel, z, y, x]: the standardised image, and then each label's partial volume.

    `true_field` is [3, z, y, x] in voxels along z, y and x, and NaN if it is unknown.
    """

    fixed: Array
    moving: Array
    true_field: Array
    labelled: Array
    """1 for each label that was drawn on this pair, and 0 for the rest."""


class Source(Protocol):
    def sample(self, rng: np.random.Generator, side: int, with_field: bool) -> PatchPair: ...


class PairSource:
    """Two scans of one patient, rigidly aligned, each with any masks by name."""

    def __init__(
        self, scans: list[Image], masks: Sequence[Mapping[str, Image]], labels: Sequence[str], spacing_mm: float
    ) -> None:
        grid = canonical_grid(scans[0].grid, spacing_mm)
        (fixed, moving), both = standardised_pair(scans[0], scans[1], grid)
        self._stacks = [stacked(image, own, labels, grid) for image, own in zip((fixed, moving), masks, strict=True)]
        self._labelled = np.array([label in masks[0] for label in labels], np.float32)
        self._places = PatchPlacer(both & (self._stacks[0][1:] > 0.5).any(axis=0), both & (fixed >= fixed[both].mean()))

    def sample(self, rng: np.random.Generator, side: int, with_field: bool) -> PatchPair:
        corner = self._places.corner(rng, side)
        fixed, moving = (cut(self._stacks[index], corner, side) for index in rng.permutation(2))
        return PatchPair(fixed, moving, np.full((3, side, side, side), np.nan, np.float32), self._labelled)


class PatchPlacer:
    """Chooses where patches lie: most on the organs, and the rest anywhere in the body, to teach what stays still."""

    def __init__(self, organs: Mask, body: Mask) -> None:
        self._shape, self._organs, self._body = organs.shape, np.flatnonzero(organs), np.flatnonzero(body | organs)

    def corner(self, rng: np.random.Generator, side: int) -> Array:
        voxels = self._organs if len(self._organs) and rng.random() < _SHARE_ON_ORGANS else self._body
        centre = np.array(np.unravel_index(rng.choice(voxels), self._shape))
        return centre + rng.integers(-side // 4, side // 4, 3) - side // 2


def stacked(image: Array, masks: Mapping[str, Image], labels: Sequence[str], grid: Grid) -> Array:
    return np.stack([image, *(averaged_on(masks[name], grid) if name in masks else 0 * image for name in labels)])


def cut(volumes: Array, corner: Array, side: int) -> Array:
    """A cube of [..., z, y, x]. Beyond the border, the edge repeats."""
    shape = np.array(volumes.shape[-3:])
    starts, stops = np.clip(corner, 0, shape - 1), np.clip(corner + side, 1, shape)
    box = [slice(None)] * (volumes.ndim - 3) + list(map(slice, starts, stops))
    before = np.clip(starts - corner, 0, side - 1)
    widths = [(0, 0)] * (volumes.ndim - 3) + list(zip(before, side - before - (stops - starts), strict=True))
    return np.pad(volumes[tuple(box)], np.array(widths), mode="edge")


def with_fresh_noise(sample: PatchPair, rng: np.random.Generator) -> PatchPair:
    """The sample with new noise in each image, so that the network cannot rely on noise that both share."""
    fixed, moving, sd = sample.fixed.copy(), sample.moving.copy(), _MOST_NOISE * rng.random()
    for stack in (fixed, moving):
        stack[0] += sd * rng.random() * rng.standard_normal(stack.shape[1:], np.float32)
    return PatchPair(fixed, moving, sample.true_field, sample.labelled)
