"""Scoring forecasts and writing them into a run folder, wherever they came from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.io.images import write_image
from organmotion.prediction import scoring
from organmotion.prediction.breathing import BreathingModel
from organmotion.prediction.gating import Gate, gating_summary
from organmotion.prediction.model import MotionModel
from organmotion.prediction.model_files import write_arrays
from organmotion.prediction.motion import Parts, drift_reader, write_parts
from organmotion.prediction.predictor import Forecast
from organmotion.prediction.runs import rmse_path
from organmotion.prediction.scoring import Row, Tracks
from organmotion.prediction.settings import ForecastSettings
from organmotion.runs.tables import write_table


@dataclass(frozen=True, eq=False)
class Hindsight:
    """What was measured afterwards. The drift states are in the run folder already."""

    breathing: BreathingModel
    times_s: Array
    depths_mm: Array
    drift_times_s: Array
    description: str


def write_results(
    folder: Path,
    model: MotionModel,
    settings: ForecastSettings,
    forecasts: list[Forecast],
    hindsight: Hindsight,
    progress: Progress,
    heatmaps: Callable[[Mapping[str, Parts], Array], dict[str, Image]] = scoring.rmse_maps,
) -> dict[str, Any]:
    """Returns the results for the run's record."""
    names, target = model.markers.names, model.settings.target
    arrays = {
        name: np.array([getattr(each, name) for each in forecasts])
        for name in ("issued_s", "intervals_mm", "gate_open")
    }
    times_s = arrays["times_s"] = np.array([each.time_s for each in forecasts])
    arrays["flags"] = np.array([" ".join(each.flags) for each in forecasts])
    parts = _parts(folder, model, forecasts, hindsight)
    gate = Gate(model.structures.mask(target), settings) if target else None
    tracks = {name: scoring.follow(model, own, None if name == "forecast" else gate) for name, own in parts.items()}
    arrays |= {f"{name}_centroids_mm": model.markers.centroids_mm + own.all_mm for name, own in tracks.items()}
    arrays["forecast_centroids_mm"] = np.array([each.centroids_mm for each in forecasts])
    arrays["gate_should_be_open"] = tracks["measured"].admitted
    write_arrays(folder / "forecasts.npz", arrays)
    _write_tables(folder, names, forecasts)
    for name in ("forecast", "measured"):
        write_parts(folder, name, parts[name])
    progress.advance(0.3)

    # A moment can be scored if it was measured: at a spoke for breathing, and between two states for drift.
    nearest_s = hindsight.times_s[
        np.searchsorted(hindsight.times_s, times_s - model.interval_s).clip(max=len(hindsight.times_s) - 1)
    ]
    scored = np.flatnonzero(
        (np.abs(nearest_s - times_s) < 1.01 * model.interval_s) & (times_s <= hindsight.times_s[-1] + 1e-6)
    )
    has_line = np.array([bool(each.drift_numbers) for each in forecasts])
    drifted = np.flatnonzero(has_line & (times_s <= hindsight.drift_times_s.max(initial=0)))
    rows = list(_centroid_rows(model, tracks, arrays["intervals_mm"], scored, drifted))
    if model.breathing.vectors_mm.any():
        rows += scoring.contour_rows(model, parts, "breathing", scored)
    else:  # drift alone
        rows = [row for row in rows if row.motion == "all"]
    rows += scoring.contour_rows(model, parts, "drift", drifted)
    if target and len(scored):
        should_be_open = tracks["measured"].admitted[scored]
        for method, is_open in (("forecast", arrays["gate_open"]), ("hold-last", tracks["hold-last"].admitted)):
            summary = gating_summary(times_s[scored], is_open[scored], should_be_open, model.interval_s)
            rows += [Row(method, "gating", target, metric, value) for metric, value in summary.items()]
    write_table(folder / "metrics.csv", Row._fields, rows)
    progress.advance(0.7)

    shown = scoring.evenly(scored if len(scored) else np.arange(len(times_s)), scoring.HEATMAP_STATES)
    for method, heat in heatmaps(parts, shown).items():
        write_image(heat.on(model.reference.grid), rmse_path(folder, method))
    return {
        "structures": names,
        "comparator": hindsight.description,
        "rmse_legend": f"RMSE of {len(shown)} forecasts from {times_s[0]:.0f} to {times_s[-1]:.0f} s, against our own "
        "retrospective registration",
        "flagged_percent": 100 * float(np.mean(arrays["flags"] != "")),
    }


def _parts(folder: Path, model: MotionModel, forecasts: list[Forecast], hindsight: Hindsight) -> dict[str, Parts]:
    times_s, drift_times_s = np.array([each.time_s for each in forecasts]), hindsight.drift_times_s
    ahead, held, between = np.zeros((3, len(forecasts), len(drift_times_s)))
    for state, forecast in enumerate(forecasts):
        ahead[state, forecast.drift_numbers] = forecast.drift_weights
        held[state, forecast.drift_numbers[-1:]] = 1
    for number, unit in enumerate(np.eye(len(drift_times_s))):
        between[:, number] = np.interp(times_s, drift_times_s, unit)
    if len(drift_times_s) > 2:  # past the last state, the best guess is the line through the last ones
        beyond, last = times_s > drift_times_s[-1], slice(-3, None)
        design = np.column_stack([np.ones(3), drift_times_s[last]])
        between[beyond, last] = np.column_stack([np.ones(len(times_s)), times_s])[beyond] @ np.linalg.pinv(design)
    at_spokes = hindsight.breathing.weights(hindsight.times_s, hindsight.depths_mm)
    measured = np.column_stack([np.interp(times_s, hindsight.times_s, mode) for mode in at_spokes.T])
    read = drift_reader(folder, "forward")
    return {
        "forecast": Parts(model.breathing.as_modes(np.array([each.weights for each in forecasts])), read, ahead),
        "hold-last": Parts(model.breathing.as_modes(np.array([each.last_weights for each in forecasts])), read, held),
        "measured": Parts(hindsight.breathing.as_modes(measured), drift_reader(folder, "forward"), between),
    }


def _centroid_rows(
    model: MotionModel, tracks: Mapping[str, Tracks], intervals_mm: Array, scored: Array, drifted: Array
) -> Iterator[Row]:
    for motion, states in (("all", scored), ("breathing", scored), ("drift", drifted)):
        moved_mm = {name: getattr(own, f"{motion}_mm")[states] for name, own in tracks.items()}
        measured_mm = moved_mm.pop("measured")
        for method, estimate_mm in (moved_mm | {"none": 0}).items():
            errors_mm = estimate_mm - measured_mm
            for column, name in enumerate(model.markers.names):
                if motion != "drift" or name in model.settings.gi:
                    yield from scoring.centroid_rows(method, motion, name, errors_mm[:, column])
                if (motion, method) == ("all", "forecast") and len(states) and model.breathing.hysteresis:
                    covered = np.linalg.norm(errors_mm[:, column], axis=1) <= intervals_mm[states, column]
                    yield Row(method, motion, name, "covered_percent", 100 * float(covered.mean()))


def _write_tables(folder: Path, names: list[str], forecasts: list[Forecast]) -> None:
    write_table(
        folder / "centroids.csv",
        ("issued_s", "time_s", "structure", "x_mm", "y_mm", "z_mm"),
        (
            (each.issued_s, each.time_s, name, *centroid_mm)
            for each in forecasts
            for name, centroid_mm in zip(names, each.centroids_mm.tolist(), strict=True)
        ),
    )
    write_table(
        folder / "intervals.csv",
        ("issued_s", "time_s", "structure", "radius_95_mm"),
        (
            (f.issued_s, f.time_s, *cells)
            for f in forecasts
            for cells in zip(names, f.intervals_mm.tolist(), strict=True)
        ),
    )
    write_table(
        folder / "forecasts.csv",
        ("state", "issued_s", "time_s", "depth_mm", "flags", "outside_percent", "gate_open"),
        (
            (state, f.issued_s, f.time_s, f.weights[0], " ".join(f.flags), f.outside_percent, int(f.gate_open))
            for state, f in enumerate(forecasts)
        ),
    )
