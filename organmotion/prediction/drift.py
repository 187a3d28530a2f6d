"""Linear extrapolation of baseline drift from its last few measurements, which need not be evenly spaced."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field

MOST_STATES = 4
"""No line uses more states than this."""


@dataclass(frozen=True, eq=False)
class DriftState:
    number: int
    time_s: float
    field: Field
    """The forward DVF from the reference to this moment's exhale."""


@dataclass(frozen=True, eq=False)
class DriftLine:
    """The drift at any moment, as a weighted sum of the `states`' DVFs."""

    states: tuple[DriftState, ...] = ()
    slopes: tuple[float, ...] = ()
    """How fast each weight changes, per second."""

    @property
    def numbers(self) -> list[int]:
        return [state.number for state in self.states]

    def weights(self, time_s: float) -> Array:
        if not self.states:
            return np.zeros(0)
        middle_s = sum(state.time_s for state in self.states) / len(self.states)
        return 1 / len(self.states) + (time_s - middle_s) * np.array(self.slopes)

    def field(self, time_s: float) -> Field | None:
        return weighted_sum([state.field for state in self.states], self.weights(time_s))


def fit_line(states: Sequence[DriftState], count: int = 3) -> DriftLine:
    """A least-squares line through the last `count` states, at each voxel. With under three, the last is held."""
    states = tuple(states[-count:])
    if len(states) < 3:
        return DriftLine(states[-1:], (0,) * len(states[-1:]))
    offsets_s = np.array([state.time_s for state in states], float)
    offsets_s -= offsets_s.mean()
    return DriftLine(states, tuple((offsets_s / (offsets_s @ offsets_s)).tolist()))


def interpolation_weights(times_s: Array, state_times_s: Array) -> Array:
    """[moment, state]: linear interpolation between the states. Before the first and after the last, it is held."""
    weights = [np.interp(times_s, state_times_s, unit) for unit in np.eye(len(state_times_s))]
    return np.reshape(weights, (len(state_times_s), len(times_s))).T


def weighted_sum(fields: Sequence[Field], weights: Array) -> Field | None:
    if not fields:
        return None
    parts = (weight * field.vectors_mm for weight, field in zip(weights.astype(np.float32), fields, strict=True))
    return Field(sum(parts, np.zeros_like(fields[0].vectors_mm)), fields[0].grid)
