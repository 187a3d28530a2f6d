"""From one measurement of the breath to the forecast of every structure. It needs no numba, and knows no k-space."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.prediction.breathing import LAG_S
from organmotion.prediction.drift import DriftLine
from organmotion.prediction.flags import Watch
from organmotion.prediction.gating import POINT_STEP, STALE_IN_INTERVALS, Gate
from organmotion.prediction.model import MotionModel
from organmotion.prediction.motion import drift_then_breathing, to_last_voxels
from organmotion.prediction.paper import PatternForecaster
from organmotion.prediction.settings import ForecastSettings
from organmotion.signals.forecast import Forecaster

_RMS_TO_95 = 1.6  # for a normal error in three dimensions
_DRIFT_MISSES_KEPT = 6
_FAR_MM = 1000


@dataclass(frozen=True)
class Measurement:
    time_s: float
    depth_mm: float
    novelty: float = 0.0
    """Above 1, the anatomy is unlike any in training."""


@dataclass(frozen=True, eq=False)
class Forecast:
    issued_s: float
    """The time of the newest data used."""
    time_s: float
    """The moment forecast."""
    centroids_mm: Array
    """[structure, 3], in the order of the model's `markers.names`."""
    intervals_mm: Array
    """Each centroid is expected within this distance of its forecast, 95 times in 100. NaN in the paper preset."""
    flags: tuple[str, ...]
    outside_percent: float
    """Of the target, at the least favourable place in its interval. NaN without a target."""
    gate_open: bool
    stale_after_s: float
    weights: Array
    """Of the breathing model's modes."""
    last_weights: Array
    measured_s: float
    """The weights as last measured, and the moment that they describe."""
    drift_numbers: list[int]
    drift_weights: Array

    def is_gate_open(self, now_s: float) -> bool:
        """At the scan time `now_s`, if no newer forecast has come."""
        return self.gate_open and now_s <= self.stale_after_s


@dataclass(frozen=True, eq=False)
class Posture:
    """A drift line, and how it and breathing move the markers. Working it out is too slow for the path of a spoke."""

    line: DriftLine
    breathing_mm: Array
    """[mode, marker, 3], where the newest drift has carried the markers."""
    drift_mm: Array
    """[drift state, marker, 3]."""

    @classmethod
    def of(cls, model: MotionModel, line: DriftLine) -> "Posture":
        points_mm = model.markers.points_mm
        drift_mm = np.array([state.field.at(points_mm, outside=0) for state in line.states]).reshape(
            -1, *points_mm.shape
        )
        return cls(line, model.breathing.at(points_mm + drift_mm[-1:].sum(axis=0)), drift_mm)


class Predictor:
    def __init__(
        self,
        model: MotionModel,
        settings: ForecastSettings,
        delay_s: float = 0.0,
        hidden_error_mm: float = 0.0,
        range_mm: Array | None = None,
    ) -> None:
        """A measurement comes `delay_s` after the moment that it describes. It misses `hidden_error_mm`, an RMS.

        Depths outside `range_mm` are flagged. By default that is the range seen in training.
        """
        self._hidden_error_mm = hidden_error_mm
        self.model, self.settings, self._interval_s = model, settings, model.interval_s
        self.drift_ok = True
        self._usual_squares = np.square(model.breathing.weights(model.times_s, model.depths_mm)).mean(axis=0)
        self._watch = Watch(model.depths_mm, self._interval_s, range_mm)
        self._recent: deque[tuple[float, float]] = deque(maxlen=int(LAG_S / self._interval_s) + 3)
        self._forecaster: Forecaster | PatternForecaster
        if model.breathing.hysteresis:
            self._forecaster = Forecaster(settings.horizon_s + delay_s, self._interval_s, n_signals=2)
            self._forecaster.train(model.times_s, model.breathing.weights(model.times_s, model.depths_mm))
        else:
            self._forecaster = PatternForecaster(model.times_s, model.depths_mm, settings.horizon_s + delay_s)
        target = model.settings.target
        self._gate = None if target is None else Gate(model.structures.mask(target), settings)
        self._target = slice(0) if target is None else model.markers.span(target, POINT_STEP)
        self._drift_misses_mm: deque[Array] = deque(maxlen=_DRIFT_MISSES_KEPT)
        self._adopt(Posture.of(model, DriftLine()))

    def use(self, posture: Posture) -> None:
        """Take a drift update into effect. How far its newest state lies from the old line widens the intervals."""
        newest = posture.line.states[-1]
        expected_mm = np.tensordot(self._posture.line.weights(newest.time_s), self._centroid_drift_mm, 1)
        had_line = bool(self._posture.line.states)
        self._adopt(posture)
        if had_line:
            self._drift_misses_mm.append(np.linalg.norm(self._centroid_drift_mm[-1] - expected_mm, axis=1))

    def update(self, measurement: Measurement, issued_s: float | None = None) -> Forecast:
        issued_s = measurement.time_s if issued_s is None else issued_s
        time_s, breathing, line = issued_s + self.settings.horizon_s, self.model.breathing, self._posture.line
        self._recent.append((measurement.time_s, measurement.depth_mm))
        last = breathing.weights(*np.transpose(self._recent))[-1]
        if isinstance(self._forecaster, Forecaster):
            ahead = self._forecaster.update(measurement.time_s, last)
            weights = ahead.values
        else:
            ahead = self._forecaster.update(measurement.time_s, last[0])
            weights = np.r_[ahead.values, 1]
        drift_weights = line.weights(time_s)
        flags = self._watch.update(
            issued_s, measurement.depth_mm, novelty=measurement.novelty, surprise=ahead.surprise, drift_ok=self.drift_ok
        )
        moved_mm = np.tensordot(weights, self._centroid_modes_mm, 1)
        moved_mm += np.tensordot(drift_weights, self._centroid_drift_mm, 1)
        breath_mm = ahead.spread * np.linalg.norm(self._centroid_modes_mm[0], axis=1)
        steady_mm = self._steady_errors_mm(weights)
        outside_percent = self._outside_percent(weights, drift_weights, ahead.spread, steady_mm)
        return Forecast(
            issued_s=issued_s,
            time_s=time_s,
            centroids_mm=self.model.markers.centroids_mm + moved_mm,
            intervals_mm=np.hypot(breath_mm, steady_mm),
            flags=flags,
            outside_percent=outside_percent,
            gate_open=bool(self._gate and not flags and self._gate.admits(np.array(outside_percent))),
            stale_after_s=issued_s + STALE_IN_INTERVALS * self._interval_s,
            weights=weights,
            last_weights=last,
            measured_s=measurement.time_s,
            drift_numbers=line.numbers,
            drift_weights=drift_weights,
        )

    def forward(self, forecast: Forecast) -> Field:
        """The field from the reference to the newest forecast, which moves points and contours."""
        drift = self._posture.line.field(forecast.time_s)
        return to_last_voxels(drift_then_breathing(drift, self.model.breathing.field(forecast.weights)))

    def _adopt(self, posture: Posture) -> None:
        self._posture, markers = posture, self.model.markers
        self._centroid_modes_mm = markers.means(posture.breathing_mm)
        self._centroid_drift_mm = markers.means(posture.drift_mm)
        # Drift comes from registrations of its own. Their bias is in every state, so the line's misses do not show it.
        drifted_mm = np.sqrt(markers.means(np.square(posture.drift_mm[-1:])).sum(axis=(0, 2)))
        is_measured = np.isin(markers.names, self.model.settings.gi) & bool(posture.line.states)
        self._drift_bias_mm = is_measured * markers.registration_bias_mm(self.model.reference.grid, drifted_mm)

    def _steady_errors_mm(self, weights: Array) -> Array:
        """The 95% radius of each centroid's error, were the breath known."""
        # Part of the model's error is there at exhale, and part grows with each mode's weight.
        growth = np.mean(np.r_[1, np.square(weights) / self._usual_squares])
        model_mm2 = growth * np.square(self.model.errors_mm) + self._hidden_error_mm**2
        drift_mm2 = np.mean(np.square(self._drift_misses_mm or [0]), axis=0) + np.square(self._drift_bias_mm)
        return _RMS_TO_95 * np.sqrt(model_mm2 + drift_mm2)

    def _outside_percent(self, weights: Array, drift_weights: Array, spread_mm: float, steady_mm: Array) -> float:
        """At the worse end of the breath's interval, and with the steady errors in whichever direction is worst."""
        if not self._gate:
            return np.nan
        modes_mm, drift_mm = self._posture.breathing_mm[:, self._target], self._posture.drift_mm[:, self._target]
        points_mm = self.model.markers.points_mm[self._target] + np.tensordot(weights, modes_mm, 1)
        points_mm += np.tensordot(drift_weights, drift_mm, 1)
        if np.isnan(spread_mm):  # the paper preset states no interval
            return float(self._gate.outside_percent(points_mm))
        reach_mm = min(spread_mm, _FAR_MM) * modes_mm[0]
        doubt_mm = steady_mm[self.model.markers.names.index(self.model.settings.target or "")]
        return float(self._gate.outside_percent(np.stack([points_mm - reach_mm, points_mm + reach_mm]), doubt_mm).max())
