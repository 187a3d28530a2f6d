"""EVolution (Denis de Senneville et al. 2016): minimise ∫ exp(−C) + α/2 |∇u|².

C = Σ |∇I · ∇J| / Σ |∇I| |∇J| over the patch around a point, for the moved image I and the fixed image J. It is 1
where their edges are parallel, whichever side is brighter. The derivatives of exp(−C) come from shifting the patch
by a voxel each way. Patches are wide, so the field is solved on blocks of voxels, by damped Newton steps.
"""

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.kernels import flow, smoothing
from organmotion.kernels.slabs import over_slices
from organmotion.registration.fixed_axes import MaskedPair, resized
from organmotion.registration.variational import coarse_to_fine, image_gradient, relax_field, warp_moving

_ALPHA = 0.1
_BLOCK_VOXELS, _PATCH_BLOCKS = 2, 3
_STEPS_FINEST, _STEPS_COARSER = 6, 12
_LEAST_CURVATURE = 0.02
"""Per square voxel. It keeps a step short where the cost is not convex."""


def register_evolution(fixed: Image, moving: Image, *, mask: Image | None = None, progress: Progress) -> Field:
    return coarse_to_fine(fixed, moving, mask, progress, _refine)


def _refine(level: MaskedPair, field: Field, is_finest: bool) -> Field:
    grid = level.fixed.grid
    size, spacing = np.array(grid.size), np.array(grid.spacing_mm)
    block_mm = _BLOCK_VOXELS * spacing[size > 1].min()
    blocks = resized(grid, np.ceil(size / np.maximum(np.rint(block_mm / spacing), 1)))
    field = field.zero_padded().on(blocks)
    fixed_edges = image_gradient(level.fixed.array, grid)
    for _ in range(_STEPS_FINEST if is_finest else _STEPS_COARSER):
        warped, weights = warp_moving(level, field)
        costs = _shifted_costs(fixed_edges, image_gradient(warped, grid), weights, grid, blocks)
        centre, ahead, behind = costs[..., :1], costs[..., 1::2], costs[..., 2::2]
        step_mm = np.where(size > 1, spacing, np.inf).astype(np.float32)
        slopes = (ahead - behind) / (2 * step_mm)
        # Half their sum is the least curvature for which a step across a slanted edge does not overshoot and grow.
        curvatures = np.maximum(ahead + behind - 2 * centre, _LEAST_CURVATURE) @ (0.5 / step_mm**2)
        targets = field.vectors_mm - slopes / curvatures[..., None]
        relax_field(field, _ALPHA, targets, curvatures)
    return field


def _shifted_costs(fixed_edges: Array, moved_edges: Array, weights: Array, grid: Grid, blocks: Grid) -> Array:
    """exp(−C) for each block, with the moved image in place and then shifted by +x, −x, +y, −y, +z and −z."""
    sums = np.zeros((*blocks.shape, 14), np.float32)
    over_slices(
        flow.sum_edge_products, blocks.size[1] * blocks.size[2], grid.n_voxels, fixed_edges, moved_edges, weights, sums
    )
    patches = _over_patches(sums)
    aligned, possible = patches[..., :7], patches[..., 7:]
    # Without edges a patch is as bad one way as another; and one that is partly masked has a smaller say.
    no_edges = np.float32(1e-2 * sums[..., 7].mean() + 1e-30)
    share_in_mask = _over_patches(Image(weights, grid).on(blocks).array[..., None]) / _PATCH_BLOCKS**3
    return share_in_mask * np.exp(-aligned / (possible + no_edges))


def _over_patches(per_block: Array) -> Array:
    taps, totals = np.ones(_PATCH_BLOCKS, np.float32), np.empty_like(per_block)
    over_slices(smoothing.convolve, len(totals), totals.size, per_block, taps, taps, taps, totals)
    return totals
