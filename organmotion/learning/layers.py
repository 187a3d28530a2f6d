"""The parts that both networks share.

Tensors are [pair, channel, z, y, x], and a field's three channels are voxels along z, y and x. The networks work on
cells of 2 × 2 × 2 voxels, where a convolution costs an eighth.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from voxelmorph.nn.functional import spatial_transform

CELL = 2
PAIR_CHANNELS = 2 * CELL**3
INTEGRATION_STEPS = 4
_FAINTEST_EDGE = 0.1


class Stage(NamedTuple):
    """The field so far, the moving image and labels warped by it, and any logits of the fixed image's labels."""

    field: Tensor
    warped: Tensor
    logits: Tensor | None = None


class Network(nn.Module, ABC):
    @abstractmethod
    def forward(self, fixed: Tensor, moving: Tensor) -> list[Stage]:
        """Each stage's DVF. `fixed` is an image; `moving` is an image and then labels, which do not affect the DVF."""


def warp_tensor(volumes: Tensor, field: Tensor) -> Tensor:
    """result(x) = volumes(x + field(x))."""
    return spatial_transform(volumes, field, padding_mode="border")


def compressed(image: Tensor) -> Tensor:
    """Intensities through asinh, so that gas and bone do not outweigh soft tissue."""
    return torch.asinh(image)


def pair_in_cells(fixed: Tensor, moving: Tensor, derivatives: bool) -> Tensor:
    """A network's input: each cell's voxels of both images, or else means of their derivatives over the cell.

    Motion shows in the product of the images' difference and their gradient, which convolutions are slow to learn.
    """
    fixed, moving = compressed(fixed), compressed(moving)
    if derivatives:
        mean, difference = (fixed + moving) / 2, moving - fixed
        gradient = torch.cat(torch.gradient(mean, dim=(2, 3, 4)), dim=1)
        energy = gradient.square().sum(dim=1, keepdim=True) + difference.square() + _FAINTEST_EDGE**2
        towards = gradient / energy
        # The factors bring each to a size of about 1.
        parts = [-6 * difference * towards, 2 * gradient * towards, 2 * gradient.roll(1, 1) * towards, 2 * gradient]
        parts += [mean, 3 * difference, 3 * difference.abs(), energy.sqrt()]
        cells = functional.avg_pool3d(torch.cat(parts, dim=1), CELL)
    else:
        pairs, _, *sides = fixed.shape
        split = (part for side in sides for part in (side // CELL, CELL))
        both = torch.cat([moving, fixed], dim=1)
        cells = both.reshape(pairs, 2, *split).permute(0, 1, 3, 5, 7, 2, 4, 6).flatten(1, 4)
    return cells.contiguous(memory_format=torch.channels_last_3d)


def in_voxels(cells: Tensor) -> Tensor:
    return functional.interpolate(cells, scale_factor=CELL, mode="trilinear")
