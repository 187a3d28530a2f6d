"""The respiratory signal, by PCA of the centre of k-space. One spoke gives one sample.

It takes the place of the paper's rigid registration of the liver (section 2.2), and needs no contour.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from organmotion.core.arrays import Array
from organmotion.signals.pca import fit_pca

_COMPONENTS = 12
_HARMONICS, _NEIGHBOURS, _LEAST_PROMINENCE = 6, np.arange(2, 10), 4
_SMOOTHING_SLICES = 2.5
_SLOW_S = 10.0
_SLOW_RIDGE = 0.01
_PRODUCT_WEIGHT = 3
_READOUT_RIDGE = 1e-4
_BASELINE_S = 15.0
_NOVELTY_MARGIN = 2.0
_LEAST_SKEWNESS = -0.3


@dataclass(frozen=True, eq=False)
class CentreModel:
    """How `Calibration.centre_profile` varied in training: with the spoke's angle, and along its PCA components."""

    mean: Array
    by_angle: Array
    """[harmonic, feature]: eddy currents make the centre depend on the spoke's angle."""
    components: Array
    quick: Array
    """The mix of components that varies most from breath to breath."""
    slow: Array
    """The mix that varies most over minutes and least from breath to breath, as contrast uptake does."""
    usual_residual: Array
    """One number: the limit of the PCA residual for anatomy like that in training."""
    turns: Array
    """[slice, coil]: unit numbers that take out the mean's phase, which would else cancel when slices are smoothed."""

    def split(self, profiles: Array, angles_rad: Array) -> tuple[Array, Array]:
        """The PCA scores and residuals of one profile or many.

        An extra last score is the quick mix times the slow mix: with contrast uptake, a breath changes the signal more.
        """
        features = (
            _features(profiles, self.mean, self.turns) - _harmonics(angles_rad, len(self.by_angle) // 2) @ self.by_angle
        )
        scores = features @ self.components.T
        product = (scores @ self.quick) * (scores @ self.slow)
        return np.concatenate([scores, product[..., None]], axis=-1), features - scores @ self.components

    def rough_signal(self, scores: Array) -> Array:
        """An uncalibrated signal for sorting. Its sign and unit are arbitrary, and contrast uptake shifts it."""
        return scores[:, :-1] @ self.quick


class NoveltyMeter:
    """A spoke's PCA residual, divided by its limit. Above 1, the patient has moved in a way that training lacked.

    Organ filling and contrast uptake change it slowly, so a running baseline is subtracted. Above 1, that is frozen.
    """

    def __init__(self, limit: float, interval_s: float) -> None:
        self._limit, self._rate = limit, interval_s / _BASELINE_S
        self._baseline: Array | float = 0.0

    def update(self, residual: Array) -> float:
        change = residual - self._baseline
        novelty = float(np.linalg.norm(change)) / self._limit
        if novelty < 1:
            self._baseline += self._rate * change
        return novelty


def fit_centre_model(profiles: Array, angles_rad: Array, interval_s: float) -> CentreModel:
    mean = profiles.mean(axis=0)
    turns = np.exp(-1j * np.angle(mean))
    features, harmonics = _features(profiles, mean, turns), _harmonics(angles_rad, _HARMONICS)
    by_angle = _fit_harmonics(features, harmonics)
    features -= harmonics @ by_angle
    components = fit_pca(features, _COMPONENTS).axes
    scores = features @ components.T
    usual_residual = _NOVELTY_MARGIN * np.percentile(np.linalg.norm(features - scores @ components, axis=1), 99)
    scale = scores[:, 0].std()
    overall = np.cov(scores.T / scale)
    quickly = np.cov((scores - ndimage.gaussian_filter1d(scores, _SLOW_S / interval_s, axis=0)).T / scale)
    quick = linalg.eigh(quickly)[1][:, -1]
    slow = linalg.eigh(overall, quickly + _SLOW_RIDGE * np.eye(len(quickly)))[1][:, -1]
    slow *= _PRODUCT_WEIGHT / (scale * np.linalg.norm(slow))
    return CentreModel(mean, by_angle, components, quick, slow, usual_residual, turns)


def fit_readout(scores: Array, bin_scores: Array, depths_mm: Array) -> Array:
    """Ridge regression of each bin's registered depth on its mean scores. Returns the weights, and last the offset.

    The bins differ in time as well as in depth, which separates a change of brightness from one of position.
    """
    scale = scores[:, 0].std()
    means = np.column_stack([bin_scores / scale, np.ones(len(bin_scores))])
    penalty = np.diag(np.r_[0, np.full(scores.shape[1] - 1, _READOUT_RIDGE), 0])
    weights = np.linalg.solve(means.T @ means / len(means) + penalty, means.T @ depths_mm / len(means))
    return np.r_[weights[:-1] / scale, weights[-1]]


def read_depth_mm(scores: Array, readout: Array) -> Array:
    return scores @ readout[:-1] + readout[-1]


def rests_at_inhale(depths_mm: Array) -> bool:
    """Whether the depths are skewed the wrong way. Free breathing spends the most time near exhale."""
    return bool(np.mean((depths_mm - depths_mm.mean()) ** 3) < _LEAST_SKEWNESS * depths_mm.std() ** 3)


def _features(profiles: Array, mean: Array, turns: Array) -> Array:
    """A profile's change from the mean, as real numbers. Its global phase drifts with B0, and is removed."""
    phases = np.angle((profiles * mean.conj()).sum(axis=(-2, -1), keepdims=True))
    changes = np.ascontiguousarray((profiles * np.exp(-1j * phases) - mean) * turns, complex)
    smooth = ndimage.gaussian_filter1d(changes.view(float), _SMOOTHING_SLICES, axis=-2, mode="nearest")
    return smooth.reshape(*profiles.shape[:-2], -1)


def _harmonics(angles_rad: Array, count: int) -> Array:
    return np.stack([wave(n * angles_rad) for n in range(1, count + 1) for wave in (np.cos, np.sin)], axis=-1)


def _fit_harmonics(features: Array, harmonics: Array) -> Array:
    """The golden angle turns each harmonic into a frequency, and the third lies among those of breathing.

    So a harmonic is kept only if it stands out from the frequencies beside it. Else it would take away breathing.
    """
    by_angle = np.linalg.lstsq(harmonics, features)[0]
    left, count = features - harmonics @ by_angle, len(features)
    slowly = np.cos(np.pi * np.outer(_NEIGHBOURS, np.arange(count) + 0.5) / count)
    for pair in np.arange(len(by_angle)).reshape(-1, 2):
        _, sizes, directions = np.linalg.svd(by_angle[pair], full_matrices=False)
        beside = np.einsum("ns,sh,sd->nhd", slowly, harmonics[:, pair], left @ directions.T) * np.sqrt(8) / count
        is_prominent = sizes**2 > _LEAST_PROMINENCE * np.square(beside).sum(axis=1).mean(axis=0)
        by_angle[pair] = by_angle[pair] @ directions[is_prominent].T @ directions[is_prominent]
    return by_angle
