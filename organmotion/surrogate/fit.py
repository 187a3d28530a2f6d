"""The method of Tran et al. 2020, step by step: signals, motion, models, and their errors."""

from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError, RegistrationError
from organmotion.core.progress import Progress
from organmotion.signals import timing
from organmotion.signals.batches import spread_over
from organmotion.signals.depth import NO_MOTION
from organmotion.signals.guided import GuidedRegistration, are_sound
from organmotion.signals.sensors import Readings, Sensors, learn_sensors
from organmotion.surrogate.frames import fewest, usual_interval_s
from organmotion.surrogate.models import RATE, candidates
from organmotion.surrogate.plan import Plan
from organmotion.surrogate.result import SweepRow
from organmotion.surrogate.scoring import Scorer, merged_field
from organmotion.surrogate.settings import SurrogateSettings
from organmotion.surrogate.storage import Fitted
from organmotion.surrogate.study import Study, Tested

_LEAST_MOTION_MM = 0.5
_STILL_VOLUMES = (
    "The volumes do not move as the cine breathes. Check that they were recorded together, and --motion-delay-s."
)


@dataclass(frozen=True, eq=False)
class Fit:
    fitted: Fitted
    study: Study
    readings: Readings
    """Of the surrogate frames."""
    cine_signals: dict[str, Array]
    """The same, with the external signals and all derivatives."""
    similarities: Array
    failed: Array
    deepest_frame: int
    tested: list[Tested]
    sweep: list[SweepRow]


def fit(plan: Plan, external: dict[str, Array], target: Mask, settings: SurrogateSettings, progress: Progress) -> Fit:
    """`external` signals have a value for each surrogate frame. `target` may be empty."""
    with progress.stage("Registering the frames", until=0.55):
        registration, depths_mm = _learn_motion(plan, settings)
        measured_mm, similarities = registration.register_all(plan.motion.frames, depths_mm, progress)
        is_sound = are_sound(similarities, plan.building)
        building, test = (frames[is_sound[frames]] for frames in (plan.building, plan.test))
        least_building = fewest(plan.motion)[0] - 2 * plan.is_3d  # volumes are too few to lose the fit to one
        if len(building) < max(least_building, len(plan.building) / 2) or not len(test):
            raise RegistrationError(
                "Too many frames could not be registered with the reference frame. Choose a clearer one with "
                "--reference-frame, and check that all frames show the same anatomy."
            )
    with progress.stage("Measuring the signals", until=0.72):
        sensors, readings = _measure_signals(plan, settings, progress)
        values = readings.values | external
    with progress.stage("Ranking the models", until=0.8):
        scorer = Scorer(registration.space, measured_mm, plan.evaluation_mask.array, target, 2 if plan.is_3d else 1)
        study = Study(scorer, *_signals_at(plan.motion.times_s, values, plan, settings), building, test, settings)
        possible, deepest_frame = candidates(values, external), int(test[depths_mm[test].argmax()])
        tested = study.rank_and_test(possible, deepest_frame, must_extrapolate=plan.misses_breaths)
    with progress.stage("Varying the training size", until=0.86):
        sweep = [] if plan.is_3d else study.sweep(possible)
    fitted = Fitted(sensors, usual_interval_s(plan.surrogate), registration.space, tuple(one.model for one in tested))
    failed = np.setdiff1d(np.r_[plan.building, plan.test], np.r_[building, test])
    cine_signals = _signals_at(plan.surrogate.times_s, values, plan, settings)[1]
    return Fit(fitted, study, readings, cine_signals, similarities, failed, deepest_frame, tested, sweep)


def _measure_signals(plan: Plan, settings: SurrogateSettings, progress: Progress) -> tuple[Sensors, Readings]:
    return learn_sensors(
        plan.surrogate,
        plan.surrogate_kept if settings.is_paper else plan.surrogate_building,
        plan.surrogate_reference_frame,
        plan.surrogate_gauge,
        plan.edges,
        settings.signal_registration(plan.surrogate.grid.spacing_mm[0]),
        raw_intensities=settings.is_paper,
        progress=progress,
    )


def _learn_motion(plan: Plan, settings: SurrogateSettings) -> tuple[GuidedRegistration, Array]:
    some, depths_mm = spread_over(plan.building), plan.depths_mm()
    registration = GuidedRegistration.learn(
        plan.motion.frame(plan.reference_frame),
        float(depths_mm[plan.reference_frame]),
        plan.motion.frames[some],
        depths_mm[some],
        settings.motion_registration(plan.is_3d),
        plan.sliding_region,
    )
    breath = merged_field(registration.space, registration.points_per_mm * float(np.ptp(depths_mm[some])))
    if np.percentile(breath.magnitude().array[plan.evaluation_mask.array], 95) < _LEAST_MOTION_MM:
        raise InputError(_STILL_VOLUMES if plan.is_3d else NO_MOTION)
    return registration, depths_mm


def _signals_at(
    at_s: Array, values: dict[str, Array], plan: Plan, settings: SurrogateSettings
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The signals and their derivatives for training, and for estimating.

    The paper interpolates both. By default only training does, and only within the building set.
    Volumes are interpolated too: a 3D model is used at the cine's frames, and a forecast's error is not the model's.
    """
    names = [*values, *(name + RATE for name in values)]
    times_s, table = plan.surrogate.times_s, np.column_stack(list(values.values()))
    at, are_own_frames = (at_s, usual_interval_s(plan.surrogate)), plan.surrogate is plan.motion
    if settings.is_paper:
        kept = plan.surrogate_kept
        training = np.hstack([timing.spline_values(times_s[kept], table[kept], *at, order) for order in (0, 1)])
        estimating = training
        if are_own_frames:  # a dropped frame still has its own signals
            training[:, : len(values)] = table
    else:
        table = np.hstack([table, timing.causal_rate(times_s, table, at[1])])
        training = estimating = timing.causal_values(times_s, table, *at)
        if plan.is_3d:
            training = estimating = timing.spline_values(times_s[plan.surrogate_kept], table[plan.surrogate_kept], *at)
        elif not are_own_frames:
            seen = plan.surrogate_building
            between = timing.spline_values(times_s[seen], table[seen], *at)
            training = np.where(timing.is_covered(times_s[seen], *at)[:, None], between, estimating)
    return dict(zip(names, training.T, strict=True)), dict(zip(names, estimating.T, strict=True))
