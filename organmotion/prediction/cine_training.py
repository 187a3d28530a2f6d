"""Training a predictor on a 4D scan, and on the start of a cine or of an external trace."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, Trace
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.image import Dose, Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.prediction.breathing import BreathingModel, coarse_box, with_lag
from organmotion.prediction.following import TrackedPlane, follow_planes, in_template, shown_structures
from organmotion.prediction.model import MotionModel, StructurePoints, model_errors_mm
from organmotion.prediction.phases import depths_in_plane, fit_phase_model, period_of
from organmotion.prediction.plane import PlaneReader, in_plane_modes
from organmotion.prediction.reference_phase import better_phase
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.set_up import PlaneMatch, SetUp, check_planes_meet, find_set_up, shifted
from organmotion.prediction.settings import CinePredictorSettings
from organmotion.prediction.sources.trace import calibration_by_range, fit_calibration, with_known_inhale
from organmotion.prediction.trained import CinePredictorModel
from organmotion.registration.cycle import register_cycle
from organmotion.signals.batches import spread_over
from organmotion.signals.depth import DepthEstimator
from organmotion.signals.tracker_training import learn_tracking

_MOST_DISAGREEMENT = 0.4
_OFTEN_BEYOND = 0.2
_FAR_OFF_MM, _TARGET_OFF_MM, _UNSURE_ACROSS_MM = 20, 3, 1.5
_OTHER_PHASE_MM, _WRONG_PHASE_MM = 1.0, 2.5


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
    """Learn the motion model and how to read it live. It lies in the space of the upright cines, main one first."""
    number = settings.reference_phase or 0
    reference = phases[number]
    check_planes_meet(reference.grid, cines)
    period_s = period_of(trace if trace and not cines else _rough_signal(cines[0]))
    trace = with_known_inhale(trace, settings.inhale, progress) if trace and not cines else trace
    with progress.stage("Registering the phases", until=0.7):
        fields = register_phases(phases, number, sliding_region, progress)
        body = Image(body_mask(reference), reference.grid).on(fields[0].grid, nearest=True).array
        cycle = fit_phase_model(fields, number, body, period_s, by_depth_alone=trace is not None)
        errors_mm = model_errors_mm(structures, fields, cycle.weights)
        hidden_mm = [_judge_phase(phases, fields, structures, settings, progress)]
    with progress.stage("Finding the set-up", until=0.85):
        set_up = find_set_up(reference, cycle.breathing, cines) if cines else SetUp(np.zeros(3), 0, [])
        if cines:  # only now is it known where the cine cuts the scan
            seen_mm = depths_in_plane(phases, number, shifted(cines[0].grid, -set_up.offset_mm), cycle.breathing)
            _check_plane_breathes(cines[0], seen_mm, cycle.weights[:, 0])
        grid = shifted(reference.grid, set_up.offset_mm)
        breathing = replace(cycle.breathing, grid=shifted(cycle.breathing.grid, set_up.offset_mm))
        structures = replace(structures, grid=grid)
        hidden_mm.append(set_up.across_error_mm)
    with progress.stage("Measuring the breath", until=0.9):
        matches = zip(cines, set_up.matches, strict=True)
        planes = [_tracked(cine, match, breathing, structures, settings) for cine, match in matches]
        followed, readers, calibration, depths = breathing, dict[int, PlaneReader](), None, None
        if planes:
            followed, readers, times_s, weights = follow_planes(breathing, structures, planes, errors_mm, progress)
            depths = Trace(times_s, weights[:, 0])
            target_off_mm = _judge_set_up(set_up, planes[0], breathing, settings.target, progress)
        if trace:
            calibration, trace_error_mm = (
                fit_calibration(trace, depths) if depths else calibration_by_range(trace, cycle.weights[:, 0])
            )
            hidden_mm += [trace_error_mm, *((target_off_mm, readers[0].steady_mm.min()) if planes else ())]
            followed, readers, times_s = breathing, {}, trace.times_s
            weights = with_lag(times_s, np.polyval(calibration, trace.values), cycle.lag_s)
            weights -= (0, cycle.reference_lag_mm)
    farthest = int(abs(cycle.weights[:, 0]).argmax())
    model = MotionModel(settings, Image(reference.array, grid), structures, followed, times_s, weights, errors_mm)
    trained = CinePredictorModel(
        **CinePredictorModel.fields_of(model),
        dose=dose and Dose(dose.array, shifted(dose.grid, set_up.offset_mm)),
        check=RegistrationCheck(Image(phases[farthest].array, grid), breathing.field(cycle.weights[farthest])),
        offset_mm=set_up.offset_mm,
        across_error_mm=set_up.across_error_mm,
        lag_s=cycle.lag_s,
        reference_lag_mm=cycle.reference_lag_mm,
        phase_depths_mm=cycle.weights[:, 0],
        systematic_error_mm=math.hypot(*hidden_mm),
        trace_calibration=calibration,
        n_planes=len(cines),
        templates={number: plane.tracking.matcher.template for number, plane in enumerate(planes)},
        live_planes=list(readers),
        plane_arrays={number: reader.arrays for number, reader in readers.items()},
    )
    if trace or settings.target not in planes[0].regions:
        _judge_range(trained, progress)
    return trained


def register_phases(
    phases: Sequence[Image], reference: int, sliding_region: Image | None, progress: Progress
) -> list[Field]:
    """The forward DVF to each phase, on the grid of a predictor's modes."""
    grid = phases[reference].grid.crop(coarse_box(phases[reference].grid))
    return [field.on(grid) for field in register_cycle(phases, reference, sliding_region, progress).forwards]


def _rough_signal(cine: Cine) -> Trace:
    frames = cine.frames[:, 0]
    return Trace(
        cine.times_s, DepthEstimator.learn(cine.frame(0), frames[spread_over(np.arange(len(cine)))]).depths_mm(frames)
    )


def _tracked(
    cine: Cine, match: PlaneMatch, breathing: BreathingModel, structures: Structures, settings: CinePredictorSettings
) -> TrackedPlane:
    modes_mm, regions = in_plane_modes(breathing, cine.grid), shown_structures(structures, cine.grid, settings)
    left_mm = match.moved_mm - np.tensordot(match.weights, modes_mm, 1)
    moved = [in_template(region, left_mm, cine.grid) for region in regions.values()]
    tracking = learn_tracking(match.image, match.weights, cine.frames[:, 0], modes_mm, moved, match.seen)
    return TrackedPlane(cine, tracking, match.seen, match.moved_mm, regions)


def _check_plane_breathes(cine: Cine, seen_mm: Array, depths_mm: Array) -> None:
    if np.linalg.norm(seen_mm - depths_mm) > _MOST_DISAGREEMENT * np.linalg.norm(depths_mm):
        raise InputError(
            f"Cut in the cine's {cine.plane} plane, the 4D scan does not show its own breathing. Give a sagittal or "
            "coronal cine through the diaphragm or the liver."
        )


def _judge_phase(
    phases: Sequence[Image],
    fields: Sequence[Field],
    structures: Structures,
    settings: CinePredictorSettings,
    progress: Progress,
) -> float:
    """Refuse contours that belong to another phase. Returns the error in mm to allow if that is a near one."""
    given = settings.reference_phase or 0
    if settings.trust_phase or (best := better_phase(phases, structures, given, settings.target)) is None:
        return 0.0
    points = StructurePoints.of(structures)
    moved_mm = fields[best].held_at(points.points_mm[points.span(settings.main_structure)]).mean(axis=0)
    off_mm = float(np.linalg.norm(moved_mm))
    found = (
        f"The contours follow the edges of phase {best} better than those of phase {given}, and "
        f"{settings.main_structure} moves {off_mm:.1f} mm between the two."
    )
    if off_mm > _WRONG_PHASE_MM:
        raise InputError(
            f"{found} Give the phase that they were drawn on as `reference_phase`. If you have seen that they fit "
            f"phase {given}, give `trust_phase`."
        )
    if off_mm > _OTHER_PHASE_MM:
        progress.warn(f"{found} The intervals allow for that. Check `reference_phase`.")
    return off_mm if off_mm > _OTHER_PHASE_MM else 0.0


def _judge_range(model: CinePredictorModel, progress: Progress) -> None:
    depths_mm, phases_mm, (lowest_mm, highest_mm) = model.model.depths_mm, model.phase_depths_mm, model.range_mm
    if (beyond := np.mean((depths_mm < lowest_mm) | (depths_mm > highest_mm))) > _OFTEN_BEYOND:
        exhale_mm, inhale_mm = np.percentile(depths_mm, (5, 95))
        progress.warn(
            f"The patient breathes from a depth of {exhale_mm:z.0f} to {inhale_mm:z.0f} mm, and in the 4D scan from "
            f"{phases_mm.min():z.0f} to {phases_mm.max():z.0f} mm. {100 * beyond:.0f}% of training lies beyond "
            "that. The motion there is extrapolated."
        )


def _judge_set_up(
    set_up: SetUp, plane: TrackedPlane, breathing: BreathingModel, target: str | None, progress: Progress
) -> float:
    """Warn of a doubtful set-up. Returns how far the target has moved by itself in mm, if a DIR can tell that."""
    if (distance_mm := np.linalg.norm(set_up.offset_mm)) > _FAR_OFF_MM:
        progress.warn(f"The cine is set up {distance_mm:.0f} mm from the 4D scan. Check their overlay in the report.")
    if set_up.across_error_mm > _UNSURE_ACROSS_MM:
        progress.warn(
            f"The images show the set-up across the cine's plane only to {set_up.across_error_mm:.1f} mm. The "
            "intervals allow for that, which may keep the gate shut. Add a second plane, at right angles."
        )
    if target not in plane.regions:
        if target:
            progress.warn(f"The cine's {plane.cine.plane} plane misses the target, so its position is only inferred.")
        return 0.0
    left_mm = plane.moved_mm - np.tensordot(set_up.matches[0].weights, in_plane_modes(breathing, plane.cine.grid), 1)
    if (off_mm := float(np.linalg.norm(left_mm[:, plane.regions[target]].mean(axis=1)))) <= _TARGET_OFF_MM:
        return 0.0
    progress.warn(
        f"In the cine, the target lies {off_mm:.0f} mm from where the set-up offset and the breath put it. The anatomy "
        "has changed since the 4D scan. The gate's boundary stays where the set-up offset puts it."
    )
    return off_mm
