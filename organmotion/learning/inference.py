"""Registering whole scans with a trained network, tile by tile."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from organmotion.core.arrays import Array, widened
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.io.images import PathLike
from organmotion.learning.canonical import canonical_grid, modality_of, standardised_pair
from organmotion.learning.layers import Network
from organmotion.learning.networks import chosen_device, loaded_network
from organmotion.learning.settings import STRIDE
from organmotion.learning.weights import Weights, open_weights

TILE_VOXELS = 128
_HALO_VOXELS = 3 * STRIDE


def register_learned(
    method: str, fixed: Image, moving: Image, *, weights: PathLike | Weights, progress: Progress
) -> Field:
    trained = open_weights(weights, method)
    if (modality := modality_of(fixed)) not in {source["modality"] for source in trained.sources}:
        progress.warn(f"{method} was never trained on a {modality} scan, such as this. Check the result.")
    network = loaded_network(trained, chosen_device())
    return network_field(network, trained.settings.spacing_mm, fixed, moving, progress)


register_voxelmorph = partial(register_learned, "voxelmorph")
register_prorseg = partial(register_learned, "prorseg")


def network_field(network: Network, spacing_mm: float, fixed: Image, moving: Image, progress: Progress) -> Field:
    grid = canonical_grid(fixed.grid, spacing_mm)
    pair = np.stack(standardised_pair(fixed, moving, grid)[0])
    device = next(network.parameters()).device
    voxels = tiled(lambda tile: network(*tile.to(device).split(1, dim=1))[-1].field, pair, 3, progress)
    return Field(spacing_mm * np.moveaxis(voxels[::-1], 0, -1), grid).zero_padded().on(fixed.grid)


@torch.inference_mode()
def tiled(function: Callable[[Tensor], Tensor], volumes: Array, n_outputs: int, progress: Progress) -> Array:
    """A function of [1, channel, z, y, x], over `volumes` of any size. Tiles overlap by a halo."""
    shape = volumes.shape[1:]
    padded = np.pad(volumes, [(0, 0), *((STRIDE, STRIDE + -count % STRIDE) for count in shape)], mode="edge")
    result = np.empty((n_outputs, *padded.shape[1:]), np.float32)
    corners = list(itertools.product(*(range(STRIDE, STRIDE + count, TILE_VOXELS) for count in shape)))
    for corner in progress.steps(corners):
        core = tuple(slice(start, start + TILE_VOXELS) for start in corner)
        seen = widened(core, _HALO_VOXELS, padded.shape[1:])
        within = [slice(own.start - wide.start, own.stop - wide.start) for own, wide in zip(core, seen, strict=True)]
        output = function(torch.from_numpy(np.ascontiguousarray(padded[:, *seen][None])))
        result[:, *core] = output[0].cpu().numpy()[:, *within]
    return result[:, *[slice(STRIDE, STRIDE + count) for count in shape]]
