"""Twins of the reference that change as much as a real scan did and look like it, with a known DVF."""

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.fields.shrink import blur

_UNSEEN_SHARE, _UNSEEN_MM = 0.15, 12
"""A twin departs from the measured DVF by this share of it, in a random pattern that is smooth over this distance."""
_GREY_LEVELS = 32


def replica(reference: Image, scan: Image, in_view: Mask, backward: Field, seed: int) -> tuple[Image, Field]:
    """A twin on the scan's grid, and its true backward DVF: the measured one, plus a random deformation.

    The twin is the moved reference in the scan's contrast, plus all that the scan shows and the reference does not:
    its noise, shading, streaks, gas and field of view.
    """
    grid = scan.grid
    noise = np.random.default_rng(seed).standard_normal((3, *grid.shape), np.float32)
    noise = blur(noise, grid, _UNSEEN_MM)
    noise *= _UNSEEN_SHARE / noise.std() * blur(backward.magnitude().array, grid, _UNSEEN_MM)
    truth = Field(backward.vectors_mm + np.moveaxis(noise, 0, -1), grid)
    measured, moved = (field.warp_with_edge(reference).array for field in (backward, truth))
    levels, values = grey_levels(measured[in_view], scan.array[in_view])
    change = np.interp(moved, levels, values) - np.interp(measured, levels, values)
    return Image(scan.array + (change * in_view).astype(np.float32), grid), truth


def grey_levels(first: Array, second: Array) -> tuple[Array, Array]:
    """Grey levels of the first of two aligned images, and the second's mean value at each."""
    bins = np.digitize(first, np.linspace(*np.percentile(first[::7], (0.5, 99.5)), _GREY_LEVELS))
    counts = np.bincount(bins)
    levels, values = (np.bincount(bins, own)[counts > 0] / counts[counts > 0] for own in (first, second))
    return levels, values
