"""Breathing as a few fields, weighted by the depth of the breath. Nothing here knows where the depth comes from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array, Box, Mask
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.modes import Modes

LAG_S = 0.3
EXHALE_PERCENTILE = 5
_FIELD_SPACING_MM = 4.0
_HYSTERESIS_SIGMA_MM = 20
"""Hysteresis is small beside the noise of a registration, so only its broad shape is kept."""


@dataclass(frozen=True, eq=False)
class BreathingModel:
    """The forward field from exhale is the weighted sum of `vectors_mm` [mode, z, y, x, 3].

    The first weight is the depth in mm. With `hysteresis` the second is the depth `LAG_S` earlier less the depth now,
    so breathing in and out take different paths. Without, it is 1, and the second mode is the field at depth 0.
    """

    grid: Grid
    vectors_mm: Array
    hysteresis: bool
    reference_lag_mm: float = 0.0
    """Taken from the second weight, where the reference is a phase in mid-breath and not a still exhale."""

    def weights(self, times_s: Array, depths_mm: Array) -> Array:
        """[moment, mode]."""
        if self.hysteresis:
            return with_lag(times_s, depths_mm) - (0, self.reference_lag_mm)
        return np.column_stack([depths_mm, np.ones(len(times_s))])

    def field(self, weights: Array) -> Field:
        return Field(np.tensordot(weights.astype(np.float32), self.vectors_mm, 1), self.grid)

    def at(self, points_mm: Array) -> Array:
        """[mode, point, 3]."""
        return np.stack([Field(vectors, self.grid).held_at(points_mm) for vectors in self.vectors_mm])

    def as_modes(self, weights: Array) -> Modes:
        return Modes(self.grid, (tuple(slice(0, count) for count in self.grid.shape),), (self.vectors_mm,), weights)


def with_lag(times_s: Array, depths_mm: Array) -> Array:
    return np.column_stack([depths_mm, np.interp(times_s - LAG_S, times_s, depths_mm) - depths_mm])


def coarse_box(grid: Grid) -> Box:
    """The voxels on which fields are kept: every second one or fewer, along the axes where they are small."""
    ratios = (_FIELD_SPACING_MM / spacing for spacing in grid.spacing_mm[::-1])
    return tuple(slice(None, None, max(int(ratio), 2) if ratio > 1 else 1) for ratio in ratios)


def regress_fields(fields: Sequence[Field], regressors: Array) -> Array:
    """Least squares at each voxel: the field where all `regressors` [field, regressor] are 0, then one for each."""
    solver = np.linalg.pinv(np.column_stack([np.ones(len(fields)), regressors])).astype(np.float32)
    return np.tensordot(solver, np.stack([field.vectors_mm for field in fields]), 1)


def fit_hysteresis_model(fields: Sequence[Field], weights: Array, times_s: Array | None = None) -> BreathingModel:
    """From fields that start at any one state, with each one's row of `with_lag`.

    If they come from different `times_s`, a trend with time is set aside as drift.
    """
    regressors = weights if times_s is None else np.column_stack([weights, times_s - times_s.mean()])
    fitted = regress_fields(fields, regressors)
    sigmas = _HYSTERESIS_SIGMA_MM / np.array(fields[0].grid.spacing_mm[::-1])
    fitted[2] = ndimage.gaussian_filter(fitted[2], sigmas, axes=(0, 1, 2))
    to_exhale, *modes = (Field(vectors, fields[0].grid) for vectors in fitted[:3])
    starts_mm = to_exhale.grid.points_mm() - to_exhale.vectors_mm
    return BreathingModel(to_exhale.grid, np.stack([mode.held_at(starts_mm) for mode in modes]), hysteresis=True)


def fit_principal_model(fields: Sequence[Field], region: Mask) -> tuple[BreathingModel, Array]:
    """The paper's model, from fields that run from exhale to inhale, and each one's score on the leading mode.

    The mode is scaled so that a score is the `region`'s mean displacement in mm.
    """
    stacked = np.stack([field.vectors_mm for field in fields])
    mean = stacked.mean(axis=0)
    centred = (stacked - mean).reshape(len(fields), -1)
    leading = np.linalg.eigh(centred @ centred.T)[1][:, -1]
    leading *= np.sign(leading[-1] - leading[0])
    mode = (leading @ centred).reshape(mean.shape)
    size_mm = np.linalg.norm(mode[region], axis=-1).mean()
    scores = (leading - leading[0]) * size_mm
    return BreathingModel(fields[0].grid, np.stack([mode / size_mm, mean + leading[0] * mode]), False), scores


def displacements_along(fields: Sequence[Field], mode: Array, region: Mask) -> Array:
    """How far the region has moved along `mode` in each field, in mm. The median is deaf to a drifting minority."""
    along = mode[region]
    squares = np.maximum(np.square(along).sum(axis=1), 1e-12)
    shares = [np.median((field.vectors_mm[region] * along).sum(axis=1) / squares) for field in fields]
    return np.array(shares) * np.sqrt(squares).mean()
