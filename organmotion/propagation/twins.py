"""Twins of the reference that change as much as a real scan did and look like it, with a known DVF."""

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.fields.shrink import blur

_UNSEEN_SHARE, _UNSEEN_MM = 0.15, 12
_GREY_LEVELS = 32
_SHIFT_PER_RMS, _MOST_SHIFT_MM = 1 / 0.6, 30


def near_change(backward: Field) -> Field:
    """The measured backward DVF plus a smooth random part, which is a share of its size."""
    grid = backward.grid
    noise = blur(np.random.default_rng(0).standard_normal((3, *grid.shape), np.float32), grid, _UNSEEN_MM)
    noise *= _UNSEEN_SHARE / noise.std() * blur(backward.magnitude().array, grid, _UNSEEN_MM)
    return Field(backward.vectors_mm + np.moveaxis(noise, 0, -1), grid)


class DailyTwins:
    """Changes as from day to day, which owe nothing to the measured DVF. They need no contours."""

    def __init__(self, reference: Image) -> None:
        from organmotion.twin.motion.daily import Abdomen  # slow to import, and a 4D scan does not need it

        self._abdomen = Abdomen(reference)

    def change(self, rms_mm: float) -> Field | None:
        """The backward DVF of a fraction whose soft tissue shifts by this much. None if that would fold."""
        from organmotion.twin.fractions import Daily, plan_fractions

        sizes = Daily(shift_mm=min(_SHIFT_PER_RMS * rms_mm, _MOST_SHIFT_MM), breath_mm=0, setup_mm=0, setup_deg=0)
        try:
            return self._abdomen.backward(plan_fractions(sizes, 1)[0])
        except InputError:
            return None


class Appearance:
    """All that a scan shows and the registered reference does not: contrast, noise, shading, streaks and gas."""

    def __init__(self, reference: Image, scan: Image, in_view: Mask, backward: Field) -> None:
        self._reference, self._scan, self._in_view = reference, scan, in_view
        measured = backward.warp_with_edge(reference).array
        self._contrast = grey_levels(measured[in_view], scan.array[in_view])
        self._rest = scan.array - np.interp(measured, *self._contrast)

    def twin(self, truth: Field) -> Image:
        """The reference, moved by the backward DVF `truth`, as the scanner would show it."""
        moved = truth.warp_with_edge(self._reference, self._scan.grid).array
        values = np.where(self._in_view, np.interp(moved, *self._contrast) + self._rest, self._scan.array)
        return Image(values.astype(np.float32), self._scan.grid)


def grey_levels(first: Array, second: Array) -> tuple[Array, Array]:
    """Grey levels of the first of two aligned images, and the second's mean value at each."""
    darkest, brightest = np.percentile(first[::7], (0.5, 99.5))
    bins = np.digitize(first, np.linspace(darkest, brightest, _GREY_LEVELS))
    counts = np.bincount(bins)
    levels, values = (np.bincount(bins, own)[counts > 0] / counts[counts > 0] for own in (first, second))
    return levels, values
