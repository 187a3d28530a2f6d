"""Drift from a few timed 3D scans: measuring it, and forecasting it where no breathing is followed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, RegistrationError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.prediction.breathing import BreathingModel, coarse_box
from organmotion.prediction.delivery import write_dvhs
from organmotion.prediction.drift import DriftState, fit_line, weighted_sum
from organmotion.prediction.gating import POINT_STEP, Gate
from organmotion.prediction.model import MotionModel
from organmotion.prediction.motion import drift_then_breathing, write_drift_state
from organmotion.prediction.predictor import Forecast
from organmotion.prediction.registering import DriftRegistration
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.results import Hindsight, write_results
from organmotion.prediction.settings import ForecastSettings, TrainingSettings
from organmotion.registration.bspline.engine import register_bspline
from organmotion.registration.bspline.settings import BSplineSettings

Scans: TypeAlias = Mapping[float, Callable[[], Image]]
"""By their time. Each is read when its turn comes."""

_LEAST_COVERED = 0.9
_CERTAIN_SIMILARITY = 0.9
"""A spline bends unrelated anatomy to 0.8. Below this, the whole scan is registered and judged."""
_STEPS_S, _MOST_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60), 150
_COMPARATOR = "our own registration of each scan, with a straight line from one scan to the next"


@dataclass(frozen=True, eq=False)
class MeasuredDrift:
    states: list[DriftState]
    failed_s: list[float]
    """The times of the scans that registered poorly, or not at all."""

    @property
    def times_s(self) -> Array:
        return np.array([state.time_s for state in self.states])

    def until(self, now_s: float) -> "MeasuredDrift":
        states = [state for state in self.states if state.time_s <= now_s]
        return MeasuredDrift(states, [time_s for time_s in self.failed_s if time_s <= now_s])

    def is_current(self, now_s: float) -> bool:
        """Not after a failed scan, nor from a poor one, nor after longer than the last few scans span."""
        used_s = [state.time_s for state in fit_line(self.states).states] or [-np.inf]
        if any(time_s in used_s or time_s > used_s[-1] for time_s in self.failed_s):
            return False
        recent_s = self.times_s[-max(len(used_s), 2) :]
        return len(recent_s) < 2 or bool(now_s - recent_s[-1] <= np.ptp(recent_s))

    def field(self, time_s: float) -> Field | None:
        """In hindsight: between the scans on either side, or else as the nearest."""
        weights = [np.interp(time_s, self.times_s, unit) for unit in np.eye(len(self.states))]
        return weighted_sum([state.field for state in self.states], np.array(weights))

    def moves_mm(self, model: MotionModel) -> Array:
        """Of the model's markers, as [state, marker, 3]."""
        points_mm = model.markers.points_mm
        return np.reshape([state.field.at(points_mm, outside=0) for state in self.states], (-1, *points_mm.shape))

    def results(self, model: MotionModel) -> dict[str, Any]:
        """For a run's record: each centroid's drift in each scan, and as the scans before it forecast that."""
        measured_mm = model.markers.means(self.moves_mm(model))
        lines = ((fit_line(self.states[: state.number]), state.time_s) for state in self.states)
        forecast_mm = [np.tensordot(line.weights(time_s), measured_mm[line.numbers], 1) for line, time_s in lines]
        return {"scans": {"times_s": self.times_s, "measured_mm": measured_mm, "forecast_mm": np.array(forecast_mm)}}


def measure_drift(
    folder: Path, model: MotionModel, scans: Scans, progress: Progress, reference_s: float | None = None
) -> MeasuredDrift:
    """Writes the states, and the last registration's check. A reference with a time is itself the first state."""
    states: list[DriftState] = []
    failed_s: list[float] = []
    if not scans:
        return MeasuredDrift(states, failed_s)
    grid, check = model.reference.grid, None
    registration = cache(lambda across: DriftRegistration(model, across_modalities=across))
    organs_mm = np.vstack([model.markers.points_mm[model.markers.span(name)] for name in model.settings.gi])
    for time_s in progress.steps(sorted(scans)):
        scan = scans[time_s]()
        if scan.grid.contains(organs_mm).mean() < _LEAST_COVERED:
            raise InputError(
                f"The scan at {time_s:g} s misses organs that drift. Give it whole, and in one patient space with the "
                "cine or the first scan."
            )
        if across := scan.is_ct != model.reference.is_ct:
            progress.warn("Drift between a CT and an MR is less sure than within one. Check the scans' overlay.")
        scan = scan.on(grid, outside=float(scan.array.min()))
        try:
            field = registration(across).measure(scan)
        except RegistrationError:
            progress.warn(
                f"The scan at {time_s:g} s does not register with the reference, and is left out. "
                "Check that it is of this patient, in the same position."
            )
            failed_s.append(time_s)
            continue
        if registration(across).similarity < _CERTAIN_SIMILARITY and (cause := _why_wrong(model.reference, scan)):
            progress.warn(
                f"The scan at {time_s:g} s registers poorly, so the forecasts that use it are flagged. {cause}"
            )
            failed_s.append(time_s)
        if reference_s is not None and not states:
            states.append(DriftState(0, reference_s, Field.zero(field.grid)))
        states.append(DriftState(len(states), time_s, field))
        check = RegistrationCheck(scan, drift_then_breathing(field, Field.zero(model.breathing.grid)))
    if check is None:
        raise RegistrationError(
            "No scan registers with the reference. Give scans of this patient in one position, best in its contrast."
        )
    check.write(folder)
    for state in states:
        write_drift_state(folder, state)
    return MeasuredDrift(states, failed_s)


def _why_wrong(reference: Image, scan: Image) -> str:
    try:
        register_bspline(reference, scan, BSplineSettings(grid_spacing_mm=15, sliding="none"))
    except RegistrationError as error:
        return str(error)
    return ""


def forecast_into(
    folder: Path,
    reference: Image,
    structures: Structures,
    roles: TrainingSettings,
    span_s: tuple[float, float],
    scans: Scans,
    dose: Image | None,
    settings: ForecastSettings,
    progress: Progress,
) -> dict[str, Any]:
    """Forecast drift alone, from the reference's time to the end of `span_s`. Returns the results for the record."""
    times_s, grid = _moments_s(*span_s, list(scans)), reference.grid.crop(coarse_box(reference.grid))
    still = BreathingModel(grid, np.zeros((2, *grid.shape, 3), np.float32), hysteresis=False)
    model = MotionModel(roles, reference, structures, still, times_s, 0 * times_s, np.zeros(len(structures.segments)))
    with progress.stage("Registering the scans", until=0.65):
        drift = measure_drift(folder, model, scans, progress, span_s[0])
    with progress.stage("Scoring", until=0.9):
        forecasts = _forecasts(model, drift, settings)
        seen_s = times_s[times_s <= drift.times_s[-1]]
        hindsight = Hindsight(still, seen_s, 0 * seen_s, drift.times_s, _COMPARATOR)
        results = write_results(folder, model, settings, forecasts, hindsight, progress) | drift.results(model)
        results["rmse_legend"] = f"RMSE from {seen_s[0]:.0f} to {seen_s[-1]:.0f} s, against our own registration"
    if dose:
        with progress.stage("Accumulating dose", until=0.95):
            results["doses_gy"] = write_dvhs(folder, model, dose, forecasts[: len(seen_s)], progress)
    return results


def _moments_s(start_s: float, stop_s: float, scan_times_s: list[float]) -> Array:
    """Round steps, and each scan's own time."""
    least_s = (stop_s - start_s) / _MOST_STEPS
    step_s = next((step_s for step_s in _STEPS_S if step_s >= least_s), least_s)
    steps_s, exact_s = np.arange(start_s + step_s, stop_s, step_s), np.array([*scan_times_s, stop_s])
    return np.union1d(steps_s[abs(steps_s[:, None] - exact_s).min(axis=1) > step_s / 4], exact_s)


def _forecasts(model: MotionModel, drift: MeasuredDrift, settings: ForecastSettings) -> list[Forecast]:
    """Each is from the scans before its moment. They are too few to calibrate an interval on."""
    markers, target, moves_mm = model.markers, model.settings.target, drift.moves_mm(model)
    gate = Gate(model.structures.mask(target), settings) if target else None
    inside = markers.span(target, POINT_STEP) if target else slice(0)
    forecasts = []
    for time_s in model.times_s.tolist():
        known = drift.until(np.nextafter(time_s, -np.inf))
        line, flags = fit_line(known.states), () if known.is_current(time_s) else ("drift",)
        moved_mm = np.tensordot(line.weights(time_s), moves_mm[line.numbers], 1)
        outside_percent = gate.outside_percent((markers.points_mm + moved_mm)[inside]) if gate else np.array(np.nan)
        forecasts.append(
            Forecast(
                issued_s=line.states[-1].time_s,
                time_s=time_s,
                centroids_mm=markers.centroids_mm + markers.means(moved_mm),
                intervals_mm=np.full(len(markers.names), np.nan),
                flags=flags,
                outside_percent=float(outside_percent),
                gate_open=bool(gate and not flags and gate.admits(outside_percent)),
                stale_after_s=np.inf,
                weights=np.zeros(2),
                last_weights=np.zeros(2),
                measured_s=line.states[-1].time_s,
                drift_numbers=line.numbers,
                drift_weights=line.weights(time_s),
            )
        )
    return forecasts
