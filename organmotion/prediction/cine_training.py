"""Training a predictor on a 4D scan, and on the start of a cine or of an external trace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import find_peaks

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, Trace
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.prediction.cine_stream import CineModel
from organmotion.prediction.model import MotionModel, model_errors_mm
from organmotion.prediction.phases import depths_in_plane, depths_of_fields, fit_phase_model, register_phases
from organmotion.prediction.plane import PlaneGauge
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.set_up import SetUp, check_planes_meet, find_set_up, shifted
from organmotion.prediction.settings import TrainingSettings
from organmotion.signals.batches import spread_over
from organmotion.signals.depth import DepthEstimator
from organmotion.signals.intensities import count_breaths

_FEWEST_BREATHS = 3
_LEAST_AGREEMENT = 0.8
_MOST_DISAGREEMENT = 0.4
_OFTEN_BEYOND = 0.2
_EVEN_GAPS = 1.5
_FAR_OFF_MM, _TARGET_OFF_MM = 20, 3


@dataclass(frozen=True, eq=False)
class Trained:
    model: CineModel
    check: RegistrationCheck
    offset_mm: Array
    templates: list[Image]
    """Each plane of the cine, as it would show the reference."""


def train(
    phases: Sequence[Image],
    reference_phase: int,
    structures: Structures,
    settings: TrainingSettings,
    cines: Sequence[Cine],
    trace: Trace | None,
    sliding_region: Image | None,
    progress: Progress,
) -> Trained:
    """The cines are upright, with the leading plane first. Everything that is returned lies in their space."""
    reference = phases[reference_phase]
    check_planes_meet(reference.grid, cines)
    period_s = _period_s(trace if trace and not cines else _rough_signal(cines[0]))
    with progress.stage("Registering the phases", until=0.75):
        fields = register_phases(phases, reference_phase, sliding_region, progress)
    with progress.stage("Finding the set-up", until=0.85):
        body = Image(body_mask(reference), reference.grid).on(fields[0].grid, nearest=True)
        phase_depths_mm = depths_of_fields(fields, reference_phase, body.array)
        breathing, weights = fit_phase_model(fields, reference_phase, phase_depths_mm, period_s)
        set_up = find_set_up(reference, breathing, cines) if cines else SetUp(np.zeros(3), 0, [], [])
        if cines:  # only now is it known where the cine cuts the scan
            seen_mm = depths_in_plane(phases, reference_phase, shifted(cines[0].grid, -set_up.offset_mm), breathing)
            _check_plane_breathes(cines[0], seen_mm, phase_depths_mm)
            breathing, weights = fit_phase_model(fields, reference_phase, seen_mm, period_s)
        errors_mm = model_errors_mm(structures, fields, weights)
        grid = shifted(reference.grid, set_up.offset_mm)
        breathing = replace(breathing, grid=shifted(breathing.grid, set_up.offset_mm))
        structures = replace(structures, grid=grid)
        target_off_mm = _judge_set_up(set_up, structures, settings.target, progress)
    with progress.stage("Measuring the breath", until=0.9):
        gauges, depths = _follow_planes(set_up.gauges, cines, progress) if cines else ([], None)
        calibration, trace_error_mm = None, 0.0
        if trace:
            calibration = _calibrate(trace, depths) if depths else _calibrate_by_range(trace, weights[:, 0], progress)
            traced = Trace(trace.times_s, np.polyval(calibration, trace.values))
            trace_error_mm = float(np.subtract(*_paired(traced, depths)).std()) if depths else 0.0
            gauges, depths = [], traced
    assert depths
    scan = Image(reference.array, grid)
    motion = MotionModel(settings, scan, structures, breathing, depths.times_s, depths.values, errors_mm)
    farthest = int(abs(weights[:, 0]).argmax())
    check = RegistrationCheck(Image(phases[farthest].array, grid), breathing.field(weights[farthest]))
    templates = [gauge.template for gauge in set_up.gauges]
    model = CineModel(
        motion, weights[:, 0], gauges, calibration, math.hypot(set_up.error_mm, target_off_mm, trace_error_mm)
    )
    _judge_range(model, progress)
    return Trained(model, check, set_up.offset_mm, templates)


def _rough_signal(cine: Cine) -> Trace:
    frames = cine.frames[:, 0]
    return Trace(
        cine.times_s, DepthEstimator.learn(cine.frame(0), frames[spread_over(np.arange(len(cine)))]).depths_mm(frames)
    )


def _period_s(signal: Trace) -> float:
    n_breaths = count_breaths(signal.values, float(np.median(np.diff(signal.times_s))))
    if n_breaths < _FEWEST_BREATHS:
        raise InputError(f"Training needs {_FEWEST_BREATHS} breaths, and finds {n_breaths:g}. Give free breathing.")
    return float(np.ptp(signal.times_s)) / n_breaths


def _check_plane_breathes(cine: Cine, seen_mm: Array, depths_mm: Array) -> None:
    if np.linalg.norm(seen_mm - depths_mm) > _MOST_DISAGREEMENT * np.linalg.norm(depths_mm):
        raise InputError(
            f"Cut in the cine's {cine.plane} plane, the 4D scan does not show its own breathing. Give a sagittal or "
            "coronal cine through the diaphragm or the liver."
        )


def _judge_range(model: CineModel, progress: Progress) -> None:
    depths_mm, phases_mm, (lowest_mm, highest_mm) = model.motion.depths_mm, model.phase_depths_mm, model.range_mm
    if (beyond := np.mean((depths_mm < lowest_mm) | (depths_mm > highest_mm))) > _OFTEN_BEYOND:
        exhale_mm, inhale_mm = np.percentile(depths_mm, (5, 95))
        progress.warn(
            f"The patient breathes from a depth of {exhale_mm:z.0f} to {inhale_mm:z.0f} mm, and in the 4D scan from "
            f"{phases_mm.min():z.0f} to {phases_mm.max():z.0f} mm. {100 * beyond:.0f}% of training lies beyond "
            "that. Such forecasts are extrapolated and flagged, and close the gate."
        )


def _judge_set_up(set_up: SetUp, structures: Structures, target: str | None, progress: Progress) -> float:
    """Returns how far the target is known to lie off, if that is more than a registration's usual error."""
    worst_mm = 0.0
    if (distance_mm := np.linalg.norm(set_up.offset_mm)) > _FAR_OFF_MM:
        progress.warn(f"The cine is set up {distance_mm:.0f} mm from the 4D scan. Check their overlay in the report.")
    for misfit in set_up.misfits_mm if target else ():
        inside = structures.mask(target or "").on(misfit.grid, nearest=True).array
        if inside.any() and (off_mm := misfit.array[inside].mean()) > _TARGET_OFF_MM:
            progress.warn(
                f"In the cine, the target lies {off_mm:.0f} mm from where the set-up offset and the breath put it. "
                "The anatomy has changed since the 4D scan, and every forecast will be off by about as much. "
                "The intervals and the gate allow for that."
            )
            worst_mm = max(worst_mm, float(off_mm))
    return worst_mm


def _follow_planes(
    gauges: list[PlaneGauge], cines: Sequence[Cine], progress: Progress
) -> tuple[list[PlaneGauge], Trace]:
    """The planes that give the depth, and the depths that they gave. The forecaster needs evenly spaced samples."""
    seen = [
        Trace(cine.times_s, np.array([gauge.measure(frame[0])[0] for frame in cine.frames]))
        for gauge, cine in zip(gauges, cines, strict=True)
    ]
    kept, samples = [gauges[0]], [np.column_stack([seen[0].times_s, seen[0].values])]
    for gauge, own in zip(gauges[1:], seen[1:], strict=True):
        if (line := _line_onto(own, seen[0])) is not None:
            kept.append(replace(gauge, calibration=line))
            samples.append(np.column_stack([own.times_s, np.polyval(line, own.values)]))
    merged = np.vstack(samples)
    merged = merged[np.argsort(merged[:, 0])]
    gaps_s = np.diff(merged[:, 0])
    if len(kept) > 1 and (gaps_s.min() <= 0 or np.divide(*np.percentile(gaps_s, (90, 10))) > _EVEN_GAPS):
        kept, merged = kept[:1], samples[0]
    if len(kept) < len(gauges):
        progress.warn(
            f"All {len(gauges)} planes give the set-up, and {len(kept)} the breath. "
            "The others do not follow it, or do not take turns evenly with the first."
        )
    return kept, Trace(*merged.T)


def _paired(signal: Trace, depths: Trace) -> tuple[Array, Array]:
    """Both, at those of the signal's times that `depths` covers."""
    shared = (signal.times_s >= depths.times_s[0]) & (signal.times_s <= depths.times_s[-1])
    return signal.values[shared], np.interp(signal.times_s[shared], depths.times_s, depths.values)


def _line_onto(signal: Trace, depths: Trace) -> Array | None:
    """The gain and the offset that turn `signal` into `depths`, if they go together."""
    values, wanted = _paired(signal, depths)
    if len(values) < len(signal.values) / 2 or not np.ptp(values):
        return None
    agreement = np.corrcoef(values, wanted)[0, 1]
    gain = np.copysign(wanted.std() / values.std(), agreement)
    return np.array([gain, wanted.mean() - gain * values.mean()]) if abs(agreement) >= _LEAST_AGREEMENT else None


def _calibrate(trace: Trace, depths: Trace) -> Array:
    if (line := _line_onto(trace, depths)) is None:
        raise InputError(
            "The trace does not follow the cine's breathing. Put both on one clock, with --trace-offset-s."
        )
    return line


def _calibrate_by_range(trace: Trace, phase_depths_mm: Array, progress: Progress) -> Array:
    """A 4D scan shows the average breath, so the trace's average breath is taken to span its phases."""
    prominence = 0.3 * np.ptp(np.percentile(trace.values, (5, 95)))
    ends = [trace.values[find_peaks(sign * trace.values, prominence=prominence)[0]] for sign in (-1, 1)]
    if not all(map(len, ends)):
        raise InputError("The trace shows no whole breath. Give free breathing.")
    ends_of_breath = [end.mean() for end in ends]
    progress.warn("Without a cine, the set-up is not corrected, and the usual breath is taken to be the 4D scan's.")
    if np.median(trace.values) > np.average(ends_of_breath, weights=(0.45, 0.55)):
        progress.warn("The trace lingers at its top, as breathing does at exhale. Inhale must be upward: check that.")
    return np.polyfit(ends_of_breath, [phase_depths_mm.min(), phase_depths_mm.max()], 1)
