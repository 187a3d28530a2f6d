"""The simulated beam: when it is on, given the gate and its latency, and what other margins would have given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.metrics import Metrics
from organmotion.core.progress import Progress
from organmotion.prediction.gating import STALE_IN_INTERVALS, WIDEST_MARGIN_MM
from organmotion.prediction.settings import ForecastSettings

_MARGIN_STEP_MM = 0.5


class MarginPoint(NamedTuple):
    method: str
    margin_mm: float
    duty_cycle_percent: float
    coverage_percent: float
    """The share of the beam's time in which the target was inside the boundary. NaN if the beam was never on."""


@dataclass(frozen=True, eq=False)
class Beam:
    """`times_s` are the moments forecast. Each forecast stands for the time until the next."""

    times_s: Array
    interval_s: float
    settings: ForecastSettings

    @property
    def spans_s(self) -> Array:
        return np.diff(self.times_s, append=self.times_s[-1] + self.interval_s)

    def on_s(self, is_open: Mask) -> Array:
        """For how long the beam is on in each forecast's span. It follows each opening and closing, `late_s` late."""
        times_s, lasts_s = self.times_s, STALE_IN_INTERVALS * self.interval_s
        runs_on = np.r_[is_open[:-1] & is_open[1:] & (np.diff(times_s) <= lasts_s), False]
        starts_s = times_s[is_open & ~np.roll(runs_on, 1)] + self.settings.late_s[0]
        stops_s = (times_s + np.minimum(self.spans_s, lasts_s))[is_open & ~runs_on] + self.settings.late_s[1]
        starts_s[1:] = np.maximum(starts_s[1:], stops_s[:-1])  # it opened again before the beam was off
        edges_s = np.r_[times_s, times_s[-1] + self.interval_s]
        starts_s, stops_s = starts_s[stops_s > starts_s], stops_s[stops_s > starts_s]
        if not len(starts_s):
            return np.zeros(len(times_s))
        total_s = np.cumsum(stops_s - starts_s)
        knots = np.column_stack([starts_s, stops_s]), np.column_stack([np.r_[0, total_s[:-1]], total_s])
        return np.diff(np.interp(edges_s, knots[0].ravel(), knots[1].ravel()))

    def is_on(self, is_open: Mask) -> Mask:
        """Whether it is on for most of the time that each forecast governs."""
        return self.on_s(is_open) > 0.5 * np.minimum(self.spans_s, self.interval_s)

    def scores(self, is_open: Mask, is_inside: Mask) -> dict[str, float]:
        """The duty cycle, the share of the target's time inside that is used, and the beam's time with it outside."""
        on_s, spans_s = self.on_s(is_open), self.spans_s
        wrong_s = float(on_s[~is_inside].sum())
        return {
            "duty_cycle_percent": float(100 * on_s.sum() / spans_s.sum()),
            "used_percent": float(100 * on_s[is_inside].sum() / spans_s[is_inside].sum())
            if is_inside.any()
            else np.nan,
            "wrongly_on_s": wrong_s,
            "wrongly_on_percent": float(100 * wrong_s / on_s.sum()) if on_s.any() else 0.0,
        }

    def by_margin(self, least_margins_mm: Mapping[str, Array]) -> list[MarginPoint]:
        """For the forecast, hold-last and no gate, from each state's least margin by each method and as measured."""
        margins_mm = np.arange(0, WIDEST_MARGIN_MM + _MARGIN_STEP_MM / 2, _MARGIN_STEP_MM)
        measured_mm, points = least_margins_mm["measured"], []
        for method in ("forecast", "hold-last", "none"):
            least_mm = least_margins_mm.get(method, np.zeros(len(measured_mm)))
            for margin_mm in np.union1d(margins_mm, [self.settings.margin_mm]).tolist():
                found = self.scores(least_mm <= margin_mm, measured_mm <= margin_mm)
                coverage = 100 - found["wrongly_on_percent"] if found["duty_cycle_percent"] else np.nan
                points.append(MarginPoint(method, margin_mm, found["duty_cycle_percent"], coverage))
        return points


def score_gating(
    metrics: Metrics, beam: Beam, target: str, least_margins_mm: Mapping[str, Array], progress: Progress
) -> tuple[Metrics, list[MarginPoint]]:
    """The metrics with those of gating, and the result of each margin."""
    if (late_s := beam.settings.late_s[1]) > 0:
        progress.warn(
            f"The beam goes off {1000 * late_s:.0f} ms after the moment forecast, when the target may have left. "
            "Make `horizon_s` as long as `beam_off_latency_s`."
        )
    inside = {method: least_mm <= beam.settings.margin_mm for method, least_mm in least_margins_mm.items()}
    scores = {
        (method, "gating", target, metric): value
        for method in ("forecast", "hold-last")
        for metric, value in beam.scores(inside[method], inside["measured"]).items()
    }
    return Metrics(metrics.columns, {**metrics, **scores}), beam.by_margin(least_margins_mm)
