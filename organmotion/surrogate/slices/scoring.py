"""A model's error in millimetres, as the slices show it.

In each block of a slice, it is the shift that would still be needed to match the slice. Only what the block's edges
reveal is counted: a shift along a straight edge is not seen.
"""

from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.image import Image
from organmotion.fields.shrink import blur
from organmotion.surrogate.slices.patches import MATRIX, Patches
from organmotion.surrogate.slices.projection import LinearMotion

_BLOCK_CELLS = 4
_UNSEEN_SHARE = 0.03
_MOST_NOISE_MM = 0.15
"""A block counts if noise alone would shift it by less than this."""
_HEATMAP_SIGMA_CELLS = 1.5


@dataclass(frozen=True, eq=False)
class SliceErrors:
    """The error of each block, and the slice that it lies in."""

    errors_mm: Array
    slices: Array

    def within(self, chosen: Mask) -> Array:
        """The errors in the `chosen` slices, or one NaN."""
        own = self.errors_mm[chosen[self.slices]]
        return own if own.size else np.array([np.nan])

    def by_group(self, groups: Array, count: int) -> Array:
        """The mean in each of `count` groups, given each slice's, or −1 for none. An empty group has NaN."""
        sums, counts = (np.bincount(groups[self.slices] + 1, own, count + 1)[1:] for own in (self.errors_mm, None))
        return np.where(counts > 0, sums / counts.clip(min=1), np.nan)


class SliceScorer:
    """Scores models in the patches that show a `mask` on the reference."""

    def __init__(self, patches: Patches, mask: Image) -> None:
        self._patches, cells = patches, patches.motion.cells
        self.mask, self._shifts_mm = mask, patches.shifts_mm(patches.motion)
        region, *where = np.unravel_index(patches.cells, (2, *cells.shape))
        sources = np.rint(where + (self._shifts_mm / cells.spacing_mm).T[::-1]).astype(int)
        sources = np.ravel_multi_index(tuple(sources), cells.shape, mode="clip")
        self._counted = np.flatnonzero(mask.on(cells, nearest=True).array.ravel()[sources])
        self._sources = sources[self._counted]
        keys = np.ravel_multi_index(
            (patches.slices, region, *np.floor_divide(where, _BLOCK_CELLS)),
            (len(patches.motion.design), 2, *cells.shape),
        )
        _, first, self._blocks = np.unique(keys[self._counted], return_index=True, return_inverse=True)
        matrices = self._sums(patches.terms[:, :6])[:, MATRIX]
        contrast = np.trace(matrices, axis1=1, axis2=2)
        self._is_clear = contrast > patches.noise / _MOST_NOISE_MM**2
        self._slices = patches.slices[self._counted[first]][self._is_clear]
        self._inverses = np.linalg.inv((matrices + _UNSEEN_SHARE * contrast[:, None, None] * np.eye(3))[self._is_clear])

    def errors(self, motion: LinearMotion) -> SliceErrors:
        pulls = self._sums(self._patches.pull(self._shifts_mm - self._patches.shifts_mm(motion)))[self._is_clear]
        return SliceErrors(np.linalg.norm(np.einsum("nij,nj->ni", self._inverses, pulls), axis=1), self._slices)

    def heatmap(self, errors: SliceErrors, chosen: Mask) -> Image:
        """The RMSE over the `chosen` slices, smoothed. It is 0 outside the mask."""
        cells, (squares, visits) = self._patches.motion.cells, np.zeros((2, len(self._is_clear)))
        visits[self._is_clear] = chosen[errors.slices]
        squares[self._is_clear] = chosen[errors.slices] * errors.errors_mm**2
        maps = [np.bincount(self._sources, own[self._blocks], cells.n_voxels) for own in (squares, visits)]
        squares, visits = blur(np.reshape(maps, (2, *cells.shape)), cells, _HEATMAP_SIGMA_CELLS * cells.spacing_mm[0])
        smooth = Image(np.sqrt(squares / visits.clip(min=1e-6)), cells).on(self.mask.grid)
        return Image((smooth.array * self.mask.array).astype(np.float32), self.mask.grid)

    def _sums(self, values: Array) -> Array:
        return np.column_stack([np.bincount(self._blocks, own) for own in values[self._counted].T]).astype(float)
