"""Fitting modes to a DVF in one plane. A DVF is known only across an edge, so only that part of it counts."""

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.image import Image
from organmotion.signals.landmarks import blurred

_ROBUST_STEPS, _USUAL_RESIDUAL_MM = 8, 0.7


class EdgeFit:
    """Ridge regression on `modes_mm` [mode, down and across, row, column], at the edges of the upright `image`.

    Where two modes move the plane alike, the motion goes to the one with the lower of the `penalties`.
    """

    def __init__(self, image: Image, seen: Mask, modes_mm: Array, penalties: Array) -> None:
        slopes = np.array(np.gradient(blurred(image, image.array[0], 2), *image.grid.spacing_mm[1::-1]))
        sizes = np.hypot(*slopes)
        self._normals = (slopes / np.hypot(sizes, np.percentile(sizes[seen], 80) + 1e-12))[:, seen]  # clear ones alike
        self.is_edge = seen & (sizes >= np.percentile(sizes[seen], 60))
        self._seen, self._design = seen, (modes_mm[..., seen] * self._normals).sum(axis=1, dtype=float)
        squares = np.square(self._design).sum(axis=1)
        self._ridge = np.diag(penalties * squares + 1e-6 * squares.max())

    def weights(self, fields_mm: Array, without: Mask | None = None) -> Array:
        """The weights [mode, field] that fit [field, down and across, row, column], `without` some pixels."""
        return self._solved(self._across(fields_mm), np.ones(1) if without is None else ~without[self._seen])

    def robust_weights(self, field_mm: Array) -> Array:
        """The weights [mode] of one field, by a robust fit: parts that moved by themselves count little."""
        across_mm, counts = self._across(field_mm), np.ones(1)
        for _ in range(_ROBUST_STEPS):
            weights = self._solved(across_mm, counts)
            counts = 1 / (1 + np.square((across_mm - weights @ self._design) / _USUAL_RESIDUAL_MM))
        return weights

    def _across(self, fields_mm: Array) -> Array:
        return (fields_mm[..., self._seen] * self._normals).sum(axis=-2)

    def _solved(self, across_mm: Array, counts: Array) -> Array:
        counted = self._design * counts
        return np.linalg.solve(counted @ self._design.T + self._ridge, counted @ across_mm.T)
