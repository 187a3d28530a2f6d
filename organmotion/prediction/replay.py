"""Replaying a recorded scan through the live predictor, and reconstructing afterwards what really happened."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, RegistrationError
from organmotion.core.progress import Progress
from organmotion.io.kspace.scan import Encoding, RawScan
from organmotion.prediction import drift, reconstruction
from organmotion.prediction.breathing import BreathingModel, with_lag
from organmotion.prediction.motion import write_drift_state
from organmotion.prediction.predictor import Forecast
from organmotion.prediction.results import Hindsight, write_results
from organmotion.prediction.settings import ForecastSettings
from organmotion.prediction.stream import UPDATE_DELAY_S, RadialModel, SpokePredictor
from organmotion.radial import slow
from organmotion.radial.sorting import hysteresis_bins
from organmotion.radial.store import SpokeStore

_WARM_UP_S = 30.0


@dataclass(frozen=True, eq=False)
class Replay:
    forecasts: list[Forecast]
    later: list[Forecast]
    """From the spokes past the range, which were read to see how its last forecasts came out."""
    times_s: Array
    depths_mm: Array
    """Of every spoke that was read, from the warm-up to the last moment forecast."""
    spokes: range
    """Which those are."""
    spoke_times_s: Array
    """How long each forecast took."""
    update_times_s: list[float]
    maps: Array


def check_same_geometry(scan: RawScan, trained: Encoding, interval_s: float) -> None:
    given = scan.encoding
    shapes = [(each.n_coils, each.n_samples, each.n_partitions, each.acquired) for each in (given, trained)]
    if shapes[0] != shapes[1] or not given.grid.matches(trained.grid):
        raise InputError(
            f"The model was trained on another geometry: {trained.describe()}. {scan.path} has {given.describe()}. "
            "Train a model on this scan."
        )
    if len(scan) > 1 and abs(scan.interval_s - interval_s) > 0.1 * interval_s:
        raise InputError(
            f"The model was trained on a spoke every {interval_s:.3f} s, and {scan.path} has one every "
            f"{scan.interval_s:.3f} s. Train a model on this scan."
        )


def replay_into(
    folder: Path, model: RadialModel, scan: RawScan, spokes: range, settings: ForecastSettings, progress: Progress
) -> dict[str, Any]:
    """Returns the results for the run's record."""
    drift_times_s = []

    def keep(state: drift.DriftState) -> None:
        write_drift_state(folder, state)
        drift_times_s.append(state.time_s)

    with progress.stage("Replaying", until=0.65):
        played = replay(model, scan, spokes, settings, keep, progress)
    with progress.stage("Reconstructing in hindsight", until=0.82):
        refitted = refit_breathing(model, scan, spokes, played, folder, progress)
    if refitted:
        description = "the forecast spokes, sorted and registered afterwards as in training"
        hindsight = Hindsight(refitted, played.times_s, played.depths_mm, np.array(drift_times_s), description)
    else:
        description = "the trained model at the depth that each spoke showed later, which leaves its own error out"
        seen = np.array([(each.measured_s, each.last_weights[0]) for each in played.forecasts + played.later])
        hindsight = Hindsight(model.motion.breathing, seen[:, 0], seen[:, 1], np.array(drift_times_s), description)
    with progress.stage("Scoring", until=0.95):
        results = write_results(folder, model.motion, settings, played.forecasts, hindsight, progress)
    spoke_p99_s = float(np.percentile(played.spoke_times_s, 99))
    return results | {
        "speed": {
            "spoke_median_ms": 1000 * float(np.median(played.spoke_times_s)),
            "spoke_p99_ms": 1000 * spoke_p99_s,
            "true_lead_ms": 1000 * (settings.horizon_s - scan.interval_s - spoke_p99_s),
            "drift_update_max_s": max(played.update_times_s, default=None),
            "drift_delay_s": (model.half_window_blocks + 0.5) * slow.BLOCK_S + UPDATE_DELAY_S,
        }
    }


def replay(
    model: RadialModel,
    scan: RawScan,
    spokes: range,
    settings: ForecastSettings,
    on_drift: Callable[[drift.DriftState], None],
    progress: Progress,
) -> Replay:
    """Earlier spokes warm the predictor up, and fill its window of drift states."""
    first_s, last_s = scan.times_s[[spokes[0], spokes[-1]]]
    start_s = first_s - _WARM_UP_S
    if model.motion.settings.gi:
        n_blocks = round(2 * model.half_window_blocks) + drift.WINDOW
        start_s = slow.BLOCK_S * (slow.block_of(max(first_s - UPDATE_DELAY_S, 0)) - n_blocks)
    read = scan.between(start_s, last_s + settings.horizon_s + scan.interval_s)
    forecasts, later, depths_mm, spoke_times_s = [], [], [], []
    with SpokePredictor(model, settings, on_drift) as predictor:
        for index in read:
            spoke = scan.spoke(index)
            predictor.wait_for_drift(spoke.time_s)
            began = time.perf_counter()
            forecast = predictor.push(spoke)
            if index in spokes:
                spoke_times_s.append(time.perf_counter() - began)
                forecasts.append(forecast)
            elif index >= spokes.stop:
                later.append(forecast)
            depths_mm.append(predictor.depth_mm)
            if index % 20 == 0:
                progress.advance(len(depths_mm) / len(read))
        predictor.finish()
    times_s, durations_s = scan.times_s[read], np.array(spoke_times_s)
    return Replay(
        forecasts, later, times_s, np.array(depths_mm), read, durations_s, predictor.update_times_s, predictor.maps
    )


def refit_breathing(
    model: RadialModel, scan: RawScan, spokes: range, played: Replay, scratch: Path, progress: Progress
) -> BreathingModel | None:
    """As in training, but from the spokes that were forecast. None if they are too few, or do not register."""
    if reconstruction.why_no_breathing(scan, spokes):
        return None
    own = slice(spokes.start - played.spokes.start, spokes.stop - played.spokes.start)
    weights = with_lag(played.times_s, played.depths_mm)[own]
    bins = hysteresis_bins(weights[:, 0], most_periods=1)
    used = np.unique(np.concatenate(bins))
    with SpokeStore(model.calibration, scratch) as store:
        for index in used.tolist():
            store.add(scan.spoke(spokes[index]))
        bins = [np.searchsorted(used, each) for each in bins]
        try:
            registered = reconstruction.register_bins(store, played.maps, weights[used, 0], bins, progress)
            return registered.model(store, played.maps, weights[used])
        except RegistrationError as error:
            progress.warn(f"The retrospective reconstruction is left out. {error}")
            return None
