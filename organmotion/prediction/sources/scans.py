"""Baseline drift from a few timed 3D scans: beside any source of breathing, or alone."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.prediction.breathing import BreathingModel, coarse_box
from organmotion.prediction.drift import DriftState, fit_line
from organmotion.prediction.model import MotionModel
from organmotion.prediction.result import ScanDrifts
from organmotion.prediction.scan_registration import Scans, register_scans
from organmotion.prediction.settings import PredictorSettings
from organmotion.prediction.sources.base import (
    BreathingSource,
    DriftSource,
    DriftUpdate,
    Measurement,
    Recording,
    ReplayLog,
    Retrospective,
)
from organmotion.signals.forecast import SignalForecast

_STEPS_S, _MOST_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60), 150


class ScanDrift(DriftSource):
    """Each scan is registered with the reference at once, and takes effect at its own time.

    If the reference is the scan at `reference_s`, it is the first state. Each scan is then used only after its time,
    so that the forecast of that very moment can be scored against it.
    """

    def __init__(
        self,
        model: MotionModel,
        scans: Scans,
        progress: Progress,
        reference_s: float | None = None,
        *,
        sees_depth: bool = False,
    ) -> None:
        """`sees_depth`: the source of breathing sees the organs themselves, so it would see them sink or rise."""
        self._model, self._delay_s = model, 0 if reference_s is None else 1e-3
        with progress.stage("Registering the scans", until=0.45):
            found, self._doubtful_s, self._check = register_scans(model, scans, sees_depth, progress)
        if reference_s is not None:
            found = {reference_s: (Field.zero(next(iter(found.values()))[0].grid), np.zeros(1))} | found
        self._states = [DriftState(number, time_s, field) for number, (time_s, (field, _)) in enumerate(found.items())]
        self._updates = [
            DriftUpdate.of(model, fit_line(self._states[: n + 1]), errors_mm)
            for n, (_, errors_mm) in enumerate(found.values())
        ]
        self._waiting = deque(self._updates)

    def updates(self, now_s: float) -> Iterator[DriftUpdate]:
        while self._waiting and self._waiting[0].line.states[-1].time_s + self._delay_s <= now_s:
            yield self._waiting.popleft()

    def is_current(self, now_s: float) -> bool:
        """Not after a failed scan, nor from a poor one, nor after longer than the last few scans span."""
        known = self._states[: len(self._states) - len(self._waiting)]
        used_s = [state.time_s for state in fit_line(known).states] or [-np.inf]
        if any(time_s in used_s or used_s[-1] < time_s <= now_s - self._delay_s for time_s in self._doubtful_s):
            return False
        recent_s = [state.time_s for state in known[-max(len(used_s), 2) :]]
        return len(recent_s) < 2 or now_s - recent_s[-1] <= recent_s[-1] - recent_s[0]

    def details(self) -> dict[str, Any]:
        measured_mm = np.array([self._model.points.means(each.motion.drift_mm[-1]) for each in self._updates])
        forecast_mm = np.zeros_like(measured_mm)
        for (line, *_), state in zip(self._updates, self._states[1:], strict=False):
            forecast_mm[state.number] = np.tensordot(line.weights(state.time_s), measured_mm[line.numbers], 1)
        times_s = np.array([state.time_s for state in self._states])
        return {"scans": ScanDrifts(times_s, measured_mm, forecast_mm), "check": self._check}


class NoBreathing(BreathingSource):
    """For drift alone. A few scans cannot calibrate an interval, so it states none."""

    flags = ("drift",)

    def measure(self, sample: None, time_s: float) -> Measurement:
        return Measurement(time_s, np.zeros(1))

    def forecaster(self, model: MotionModel, horizon_s: float) -> "NoBreathing":
        return self

    def update(self, time_s: float, weights: Array) -> SignalForecast:
        return SignalForecast(time_s, 0 * weights, np.nan, 0.0)


class ScanTimeline(Recording):
    """The moments to forecast for drift alone: round steps until `stop_s`, and each later scan's own time."""

    kind, sample_name = "drift-prediction", "step"

    def __init__(self, scan_times_s: list[float], stop_s: float) -> None:
        start_s, exact_s = scan_times_s[0], np.array([*scan_times_s[1:], stop_s])
        least_s = (stop_s - start_s) / _MOST_STEPS
        step_s = next((step_s for step_s in _STEPS_S if step_s >= least_s), least_s)
        steps_s = np.arange(start_s + step_s, stop_s, step_s)
        self.times_s = np.union1d(steps_s[abs(steps_s[:, None] - exact_s).min(axis=1) > step_s / 4], exact_s)

    def model(self, settings: PredictorSettings, reference: Image, structures: Structures) -> MotionModel:
        """A model in which nothing breathes."""
        grid, zeros = reference.grid.crop(coarse_box(reference.grid)), np.zeros((len(self.times_s), 1))
        still = BreathingModel(grid, np.zeros((1, *grid.shape, 3), np.float32))
        return MotionModel(settings, reference, structures, still, self.times_s, zeros, np.zeros(len(structures.names)))

    def sample(self, index: int) -> None:
        return None

    def issued_s(self, sample_s: float, drift_s: float) -> float:
        return drift_s

    def retrospective(self, log: ReplayLog, progress: Progress) -> Retrospective:
        seen_s = self.times_s[self.times_s <= log.drift_times_s[-1]]
        description = "our own registration of each scan, with a straight line from one scan to the next"
        return Retrospective(
            log.model.breathing, seen_s, 0 * seen_s[:, None], description, "against our own registration"
        )
