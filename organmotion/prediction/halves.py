"""The error to expect where a cine's plane does not look, from how well one half of the plane predicts the other."""

from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array
from organmotion.prediction.edge_fit import EdgeFit
from organmotion.signals.landmarks import blurred
from organmotion.signals.tracker_training import ContourTracking, mobility

_THREE_AXES = 1.5
"""Two axes are seen, and the third is taken to miss by as much as each of them."""
_FAR_MM, _MOST_GROWTH = 150, 2
"""Misses grow with distance. Far from the plane, they are scaled from the halves' to half a body's width."""
_RIPPLE_MM = 8
"""Detail of about this size in the set-up's DVF is taken to be the error of its DIR."""


class HalfMisses(NamedTuple):
    by_weight: Array
    """Times the tracker's weights, these rows give misses whose squares sum to the mean square miss in 3D."""
    far_growth: float
    """The factor on that mean square for a structure far from the plane."""
    changed_mm2: float
    """The same mean square, for the change of anatomy between the 4D scan and the cine."""
    set_up_mm2: float
    noise_mm2: float
    """The mean square errors of the set-up within the plane, and of its DIR at one place."""


def misses_between_halves(tracking: ContourTracking, fit: EdgeFit, modes_mm: Array, left_mm: Array) -> HalfMisses:
    """Cross-validate the `fit` of `modes_mm`: the organs' top, bottom, left and right halves are left out in turn.

    `left_mm` is what those modes leave of the set-up's DVF.
    """
    template, organs = tracking.matcher.template, fit.is_edge & (mobility(modes_mm[0]) > 0.5)
    firsts = [places < np.median(places[organs]) for places in np.array(np.indices(organs.shape))]
    halves = [half for first in firsts for half in (organs & first, organs & ~first)]
    misses = [
        tracking.moves_mm(half).T - modes_mm[..., half].mean(axis=-1).T @ fit.weights(tracking.modes_mm, half)
        for half in halves
    ]
    centres_mm = np.array([template.grid.points_mm(half[None]).mean(axis=0) for half in halves])
    growths = np.clip(_FAR_MM / np.linalg.norm(centres_mm[::2] - centres_mm[1::2], axis=1), 1, _MOST_GROWTH)

    ripples_mm = [blurred(template, own, _RIPPLE_MM) - blurred(template, own, 4 * _RIPPLE_MM) for own in left_mm]
    noise_mm2 = float(np.median(np.square(ripples_mm).sum(axis=0)[organs]))
    shifts_mm = np.broadcast_to(np.eye(2)[..., None, None], (2, *left_mm.shape))
    lefts_mm = np.array([EdgeFit(template, half, shifts_mm, np.zeros(2)).robust_weights(left_mm) for half in halves])
    apart_mm2 = float(np.square(lefts_mm[::2] - lefts_mm[1::2]).sum(axis=1).mean())
    return HalfMisses(
        by_weight=np.vstack(misses) * np.sqrt(_THREE_AXES / len(halves)),
        far_growth=float(np.mean(growths**2)),
        changed_mm2=_THREE_AXES * max(apart_mm2 - noise_mm2, 0),
        set_up_mm2=apart_mm2 / 4,  # the mean of two halves is uncertain by half of their difference
        noise_mm2=noise_mm2,
    )
