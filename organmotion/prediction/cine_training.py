"""Training a predictor on a 4D scan, and on the start of a cine or of an external trace."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, Trace
from organmotion.core.errors import InputError
from organmotion.core.image import Dose, Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.prediction.breathing import with_lag
from organmotion.prediction.model import MotionModel, model_errors_mm
from organmotion.prediction.phases import LAG_S, depths_in_plane, depths_of_fields, fit_phase_model, register_phases
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.set_up import SetUp, check_planes_meet, find_set_up, shifted
from organmotion.prediction.settings import CinePredictorSettings
from organmotion.prediction.sources.cine import follow_planes
from organmotion.prediction.sources.trace import calibration_by_range, fit_calibration, with_known_inhale
from organmotion.prediction.trained import CinePredictorModel
from organmotion.signals.batches import spread_over
from organmotion.signals.depth import DepthEstimator
from organmotion.signals.intensities import count_breaths

_FEWEST_BREATHS = 3
_MOST_DISAGREEMENT = 0.4
_OFTEN_BEYOND = 0.2
_FAR_OFF_MM, _TARGET_OFF_MM = 20, 3


def train_on_phases(
    phases: Sequence[Image],
    structures: Structures,
    dose: Dose | None,
    sliding_region: Image | None,
    cines: Sequence[Cine],
    trace: Trace | None,
    settings: CinePredictorSettings,
    progress: Progress,
) -> CinePredictorModel:
    """The cines are upright, with the leading plane first. The model lies in their space."""
    number = settings.reference_phase or 0
    reference = phases[number]
    check_planes_meet(reference.grid, cines)
    period_s = _period_s(trace if trace and not cines else _rough_signal(cines[0]))
    trace = with_known_inhale(trace, settings.inhale, progress) if trace and not cines else trace
    with progress.stage("Registering the phases", until=0.75):
        fields = register_phases(phases, number, sliding_region, progress)
    with progress.stage("Finding the set-up", until=0.85):
        body = Image(body_mask(reference), reference.grid).on(fields[0].grid, nearest=True)
        phase_depths_mm = depths_of_fields(fields, number, body.array)
        breathing, weights, reference_lag_mm = fit_phase_model(fields, number, phase_depths_mm, period_s)
        set_up = find_set_up(reference, breathing, cines) if cines else SetUp(np.zeros(3), 0, [], [])
        if cines:  # only now is it known where the cine cuts the scan
            seen_mm = depths_in_plane(phases, number, shifted(cines[0].grid, -set_up.offset_mm), breathing)
            _check_plane_breathes(cines[0], seen_mm, phase_depths_mm)
            breathing, weights, reference_lag_mm = fit_phase_model(fields, number, seen_mm, period_s)
        errors_mm = model_errors_mm(structures, fields, weights)
        grid = shifted(reference.grid, set_up.offset_mm)
        breathing = replace(breathing, grid=shifted(breathing.grid, set_up.offset_mm))
        structures = replace(structures, grid=grid)
        target_off_mm = _judge_set_up(set_up, structures, settings.target, progress)
    with progress.stage("Measuring the breath", until=0.9):
        matchers, depths = follow_planes(set_up.matchers, cines, progress) if cines else ({}, None)
        calibration, trace_error_mm = None, 0.0
        if trace:
            calibration, trace_error_mm = (
                fit_calibration(trace, depths) if depths else calibration_by_range(trace, weights[:, 0])
            )
            matchers, depths = {}, Trace(trace.times_s, np.polyval(calibration, trace.values))
    assert depths
    scan, farthest = Image(reference.array, grid), int(abs(weights[:, 0]).argmax())
    seen = with_lag(depths.times_s, depths.values, LAG_S) - (0, reference_lag_mm)
    model = MotionModel(settings, scan, structures, breathing, depths.times_s, seen, errors_mm)
    trained = CinePredictorModel(
        **CinePredictorModel.fields_of(model),
        dose=dose and Dose(dose.array, shifted(dose.grid, set_up.offset_mm)),
        check=RegistrationCheck(Image(phases[farthest].array, grid), breathing.field(weights[farthest])),
        offset_mm=set_up.offset_mm,
        lag_s=LAG_S,
        reference_lag_mm=reference_lag_mm,
        phase_depths_mm=weights[:, 0],
        systematic_error_mm=math.hypot(set_up.error_mm, target_off_mm, trace_error_mm),
        trace_calibration=calibration,
        n_planes=len(cines),
        templates={plane: matcher.template for plane, matcher in enumerate(set_up.matchers)},
        live_planes=list(matchers),
        plane_arrays={plane: matcher.arrays for plane, matcher in matchers.items()},
    )
    _judge_range(trained, progress)
    return trained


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


def _judge_range(model: CinePredictorModel, progress: Progress) -> None:
    depths_mm, phases_mm, (lowest_mm, highest_mm) = model.model.depths_mm, model.phase_depths_mm, model.range_mm
    if (beyond := np.mean((depths_mm < lowest_mm) | (depths_mm > highest_mm))) > _OFTEN_BEYOND:
        exhale_mm, inhale_mm = np.percentile(depths_mm, (5, 95))
        progress.warn(
            f"The patient breathes from a depth of {exhale_mm:z.0f} to {inhale_mm:z.0f} mm, and in the 4D scan from "
            f"{phases_mm.min():z.0f} to {phases_mm.max():z.0f} mm. {100 * beyond:.0f}% of training lies beyond "
            "that. The motion there is extrapolated."
        )


def _judge_set_up(set_up: SetUp, structures: Structures, target: str | None, progress: Progress) -> float:
    """Warn of a doubtful set-up. Returns the target's residual in mm, if it exceeds a DIR's usual error."""
    worst_mm = 0.0
    if (distance_mm := np.linalg.norm(set_up.offset_mm)) > _FAR_OFF_MM:
        progress.warn(f"The cine is set up {distance_mm:.0f} mm from the 4D scan. Check their overlay in the report.")
    for residual in set_up.residuals_mm if target else ():
        inside = structures.mask(target or "").on(residual.grid, nearest=True).array
        if inside.any() and (off_mm := residual.array[inside].mean()) > _TARGET_OFF_MM:
            progress.warn(
                f"In the cine, the target lies {off_mm:.0f} mm from where the set-up offset and the breath put it. "
                "The anatomy has changed since the 4D scan, and every forecast will be off by about as much. "
                "The intervals and the gate allow for that."
            )
            worst_mm = max(worst_mm, float(off_mm))
    return worst_mm
