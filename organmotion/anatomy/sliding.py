"""The border along which the organs slide, from the evidence for each voxel's side."""

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.kernels import cut
from organmotion.kernels.slabs import over_slices

_GAP_PRICE = 0.1
"""For each mm by which the two sides would part or overlap at the border."""
_AREA_PRICES_MM = (0.2, 0.6)
"""A border costs as much as a layer of full evidence this thick: anywhere, and in addition where it follows no edge."""
_EDGE_PER_MM = 0.02
_STEPS, _STEP_PER_MM = 40, 0.4


def sliding_share(image: Image, evidence: Array, slips_mm: Array, before: Image | None = None) -> Image:
    """Each voxel's share of the sliding organs, from 0 to 1. It starts from the share `before`, on any grid.

    `evidence` is positive for the organs and negative for the wall. `slips_mm` [axis, z, y, x] is the organs' motion
    against the wall's. The result maximises the sum of the evidence, less two penalties. One is on the border's area,
    and is lower along the edges of `image`, which runs from 0 to 1. The other is on the part of the slip that crosses
    the border, since tissue neither tears nor overlaps.
    """
    grid = image.grid
    n_voxels, strides = grid.n_voxels, np.cumprod([1, *grid.size[:2]], dtype=np.int64)
    scales = np.zeros((3, *grid.shape), np.float32)
    scales[0, ..., :-1], scales[1, :, :-1], scales[2, :-1] = 1 / np.array(grid.spacing_mm)
    slips = np.zeros((3, n_voxels), np.float32)
    slips[: len(slips_mm)] = slips_mm.reshape(len(slips_mm), -1)
    sizes_mm = np.sqrt(np.einsum("ij,ij->j", slips, slips)) + np.float32(1e-6)
    slips /= sizes_mm
    prices = np.stack([_area_prices(image).ravel(), _GAP_PRICE * sizes_mm], dtype=np.float32)
    gains = np.ascontiguousarray(evidence, np.float32).ravel()
    share = np.full(n_voxels, 0.5, np.float32) if before is None else before.on(grid).array.flatten()
    ahead = np.pad(share, (0, strides[2]))
    forces, flows = np.zeros((4, n_voxels), np.float32), np.zeros((3, n_voxels + strides[2]), np.float32)
    # The product of the two step sizes must stay under 1 / the squared norm of the differences.
    primal_step = _STEP_PER_MM * min(grid.spacing_mm)
    dual_step = 1 / (primal_step * 8 * float((scales.max(axis=(1, 2, 3)) ** 2).sum()))
    rows = (n_voxels // grid.size[0], n_voxels, grid.size[0], strides)
    for _ in range(_STEPS):
        over_slices(cut.push_border, *rows, scales.reshape(3, -1), dual_step, ahead, slips, prices, forces, flows)
        over_slices(cut.move_border, *rows, primal_step, gains, flows, share, ahead)
    return Image(share.reshape(grid.shape), grid)


def _area_prices(image: Image) -> Array:
    roots = np.sqrt(image.array.clip(min=0) + np.float32(0.02))  # so that the edges of dark tissue count too
    steps = [(axis, step_mm) for axis, step_mm in enumerate(image.grid.spacing_mm[::-1]) if roots.shape[axis] > 1]
    edges = np.sqrt(sum(np.gradient(roots, step_mm, axis=axis) ** 2 for axis, step_mm in steps))
    return _AREA_PRICES_MM[0] + _AREA_PRICES_MM[1] * np.exp(edges / -_EDGE_PER_MM)
