"""The signals that a scan holds beside the depth of breath: lags of that depth, and the rest of the k-space centre.

How many there are, and how long the lags, is learnt from the patient's own spokes.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from scipy import linalg

from organmotion.core.arrays import Array
from organmotion.radial.sorting import low_and_high

_LAGS_TRIED_S = np.arange(1, 13) / 10
_MOST_LAGS, _MOST_COMPONENTS = 2, 3
_LEAST_GAIN = 0.02
"""A lag must lower the held-out squared miss of the centre by this share."""
_LEAST_AUTOCORRELATION = 0.5
"""From one spoke to the next. Below this, a component is mostly noise."""
_SLOW_WEIGHT, _MOST_SLOW_RATIO = 0.05, 3
"""Some slow change is let through: it may be motion, and the slow series corrects for what is not."""
_EXHALE_BLOCKS = 8


@dataclass(frozen=True, eq=False)
class SignalMixer:
    """signals = [depth, its change over each of `lags_s`, the centre's scores, 1] @ `mixing`.

    The first signal is the depth. In training, no two are correlated within a few breaths.
    """

    lags_s: Array
    mixing: Array

    def signals(self, times_s: Array, depths_mm: Array, scores: Array) -> Array:
        """[spoke, signal]"""
        inputs = [depths_mm, _changes_mm(times_s, depths_mm, self.lags_s), scores, np.ones(len(times_s))]
        return np.column_stack(inputs) @ self.mixing

    def from_depth(self, depth_mm: float) -> Self:
        """With the first signal counted from this depth."""
        mixing = self.mixing.copy()
        mixing[-1, 0] -= depth_mm
        return replace(self, mixing=mixing)

    def reordered(self, order: Array) -> Self:
        return replace(self, mixing=self.mixing[:, order])


def learn_signals(times_s: Array, depths_mm: Array, scores: Array, blocks: Array) -> SignalMixer:
    """The depth, the lags that explain the centre in held-out spokes, and what else stands out of its noise.

    Each signal but the depth has a standard deviation of 1, and is 0 at depth 0 at the start of the scan.
    """
    lags_s = _learn_lags(times_s, depths_mm, scores, blocks)
    inputs = np.column_stack([depths_mm, _changes_mm(times_s, depths_mm, lags_s), scores])
    quick, n_first = within_blocks(inputs, blocks), 1 + len(lags_s)
    mixing = np.eye(inputs.shape[1])
    for column in range(1, len(mixing)):  # Gram-Schmidt, against the depth and the lags
        known = min(column, n_first)
        mixing[:, column] -= mixing[:, :known] @ np.linalg.lstsq(quick @ mixing[:, :known], quick[:, column])[0]
    rest = mixing[:, n_first:] @ _quickest(inputs @ mixing[:, n_first:], depths_mm, blocks)
    found = quick @ rest
    is_signal = (found[1:] * found[:-1]).sum(axis=0) > _LEAST_AUTOCORRELATION * np.square(found).sum(axis=0)
    is_signal &= (inputs @ rest).std(axis=0) < _MOST_SLOW_RATIO * found.std(axis=0)
    mixing = np.column_stack([mixing[:, :n_first], rest[:, is_signal][:, :_MOST_COMPONENTS]])
    mixing[:, 1:] /= (quick @ mixing[:, 1:]).std(axis=0)
    early = np.flatnonzero(np.isin(blocks, np.unique(blocks)[:_EXHALE_BLOCKS]))
    resting = early[np.argsort(depths_mm[early])[: len(early) // 3]]
    design = np.column_stack([np.ones(len(times_s)), times_s - times_s[0], depths_mm])
    offsets = np.linalg.lstsq(design[resting], inputs[resting] @ mixing)[0][0]
    return SignalMixer(lags_s, np.vstack([mixing, np.r_[0, -offsets[1:]]]))


def within_blocks(signals: Array, blocks: Array) -> Array:
    """[spoke, signal] minus each block's mean, which takes out drift and contrast uptake."""
    numbers, own = np.unique(blocks, return_inverse=True)
    return signals - np.array([signals[blocks == number].mean(axis=0) for number in numbers])[own]


def _quickest(signals: Array, depths_mm: Array, blocks: Array) -> Array:
    """The mixes of `signals` that vary most within a few breaths, beside their noise and their slow change at exhale.

    Contrast uptake and drift change the centre far more than a small motion does, and must not pass for one.
    """
    quick, resting = within_blocks(signals, blocks), low_and_high(depths_mm, blocks)[0]
    slow = signals[resting] - within_blocks(signals[resting], blocks[resting])
    variances = np.cov(quick.T)
    noise = np.median(np.linalg.eigvalsh(variances)) + 1e-9 * variances.trace()
    return linalg.eigh(variances, _SLOW_WEIGHT * np.cov(slow.T) + noise * np.eye(len(variances)))[1][:, ::-1]


def _changes_mm(times_s: Array, depths_mm: Array, lags_s: Array) -> Array:
    """[spoke, lag]: the depth that much earlier, minus the depth now."""
    return np.interp(times_s[:, None] - lags_s, times_s, depths_mm) - depths_mm[:, None]


def _learn_lags(times_s: Array, depths_mm: Array, scores: Array, blocks: Array) -> Array:
    """Two-fold cross-validation over the halves of the scan. One lag at least is offered to the images."""
    halves = np.array_split(np.arange(len(times_s)), 2)
    changes_mm = within_blocks(_changes_mm(times_s, depths_mm, _LAGS_TRIED_S), blocks)
    powers, wanted = (within_blocks(each, blocks) for each in (depths_mm[:, None] ** np.arange(1, 4), scores))

    def miss(lags: tuple[int, ...]) -> float:
        """The log-determinant of the misses' covariance, in which a strong component does not hide a weak one."""
        design = np.column_stack([powers, changes_mm[:, lags]])
        misses = np.vstack(
            [wanted[b] - design[b] @ np.linalg.lstsq(design[a], wanted[a])[0] for a, b in (halves, halves[::-1])]
        )
        return float(np.log(np.linalg.svd(misses, compute_uv=False)[:-1] ** 2 + 1e-12).sum())

    best = [min(combinations(range(len(_LAGS_TRIED_S)), count), key=miss) for count in range(1, _MOST_LAGS + 1)]
    return _LAGS_TRIED_S[list(min(best, key=lambda lags: miss(lags) + _LEAST_GAIN * len(lags)))]
