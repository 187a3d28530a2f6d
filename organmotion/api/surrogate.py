"""Fitting surrogate-driven motion models to a cine, and applying them to a later one."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from organmotion.anatomy.belonging import check_belongs
from organmotion.api.cines import CineLike, SeriesLike, TimesLike, TraceLike, as_cines, as_traces, surrogate_and_motion
from organmotion.api.inputs import (
    ImageLike,
    PointsLike,
    StructuresLike,
    as_image,
    as_points,
    as_region,
    as_structures,
    drawn_on,
)
from organmotion.api.runs import as_run, check_apart, load_run
from organmotion.core.arrays import Array
from organmotion.core.cine import off_plane_mm
from organmotion.core.errors import InputError, SettingError
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike
from organmotion.runs.record import content_hash, new_run_folder, write_record
from organmotion.surrogate.external import external_values
from organmotion.surrogate.plan import make_plan
from organmotion.surrogate.result import SurrogateRun, TrackingRun
from organmotion.surrogate.settings import PRESETS, Choices, surrogate_settings

_TARGET_WORDS = ("gtv", "tumour", "tumor", "lesion", "ctv", "target")
_ORGAN_LESS_TARGET = re.compile(r"(liver|lung|kidney|body|pancreas).*(-|minus|sub).*(gtv|ctv)", re.IGNORECASE)


def fit_surrogate_model(
    cine: CineLike,
    out: PathLike,
    *,
    motion: SeriesLike | None = None,
    frame_interval_s: float | None = None,
    times: TimesLike | None = None,
    plane: str | int | None = None,
    motion_plane: str | int | None = None,
    motion_delay_s: float | None = None,
    volume_interval_s: float | None = None,
    reference_frame: int | None = None,
    exclude: Iterable[int] = (),
    diaphragm: PointsLike | None = None,
    skin: PointsLike | None = None,
    points_frame: int | None = None,
    sliding_region: StructuresLike | None = None,
    evaluation_mask: StructuresLike | None = None,
    segmentation: StructuresLike | None = None,
    planning_scan: ImageLike | None = None,
    target: str | int | None = None,
    signals: Mapping[str, TraceLike] | None = None,
    signal_offset_s: float = 0,
    build_frames: int | None = None,
    preset: str = PRESETS[0],
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> SurrogateRun:
    """Measure the motion and the signals, fit and rank the models, and save them in the run folder `out`.

    `cine` gives the signals, and the motion too unless `motion` does: another slice, or volumes for models in 3D.
    The masks and the `segmentation` are drawn on the motion's `reference_frame`, or the segmentation on a
    `planning_scan`. Whatever is left out is proposed.
    `signals` {name: file or Trace} come from other devices. `settings` change the preset, as in {"sliding": False}.
    """
    progress, chosen = progress or Progress(), surrogate_settings(preset, build_frames, settings)
    if segmentation is None and (planning_scan is not None or target is not None):
        raise SettingError("A planning scan or a target needs contours. Give --segmentation too.")
    drawn = (sliding_region, evaluation_mask, segmentation if planning_scan is None else None)
    check_apart(
        out, cine, motion, times, diaphragm, skin, segmentation, planning_scan, *drawn, *(signals or {}).values()
    )
    with new_run_folder(out, overwrite=overwrite) as folder:
        with progress.stage("Reading", until=0.04):
            surrogate, moving = surrogate_and_motion(
                cine,
                motion,
                progress,
                frame_interval_s=frame_interval_s,
                times=times,
                plane=plane,
                motion_plane=motion_plane,
                motion_delay_s=motion_delay_s,
                volume_interval_s=volume_interval_s,
            )
            external = external_values(as_traces(signals, signal_offset_s, progress), surrogate.times_s)
            points = {"diaphragm": diaphragm, "skin": skin}
            choices = Choices(
                reference_frame,
                tuple(exclude),
                {kind: _one_point(kind, point) for kind, point in points.items() if point is not None},
                points_frame,
                *(None if mask is None else as_region(mask, moving.grid) for mask in drawn[:2]),
            )
            scan = None if planning_scan is None else as_image(planning_scan, warn=progress.warn)
            structures = Structures.from_masks((), moving.grid)
            if segmentation is not None and scan:
                structures = drawn_on(scan, segmentation, warn=progress.warn)
            elif segmentation is not None:
                structures = as_structures(segmentation, moving.grid, warn=progress.warn)
        with progress.stage("Finding the breathing", until=0.1):
            plan = make_plan(surrogate, moving, chosen, choices, progress)
            if reference_frame is None and any(mask is not None for mask in drawn):
                progress.warn(
                    f"The masks are taken to be drawn on frame {plan.reference_frame}, the proposed reference. "
                    "If they were drawn on another, name it with --reference-frame."
                )
            from organmotion.surrogate.fit import fit
            from organmotion.surrogate.planning import carry_contours
            from organmotion.surrogate.preparing import prepared
            from organmotion.surrogate.save import cine_hash, save_fit

            plan = prepared(plan, chosen)
            reference = moving.frame(plan.reference_frame)
            if scan is None:
                check_belongs(structures, reference)
            carried = (
                None if scan is None else carry_contours(scan, structures, reference, plan.sliding_region, progress)
            )
            structures = carried.structures if carried else structures
            target_name = _target(structures, target, progress)
            in_target = np.zeros(plan.motion.grid.shape, bool)
            if target_name is not None:
                in_target = structures.mask(target_name).on(plan.motion.grid, nearest=True).array
        result = fit(plan, external, in_target, chosen, progress)
        with progress.stage("Saving", until=0.9):
            record = save_fit(folder, plan, result, reference, structures, target_name, progress)
            del result  # a long cine's control points are large, and the report reads them again
            record.inputs["cine"] = cine_hash(surrogate)
            if moving is not surrogate:
                record.inputs["motion cine"] = cine_hash(moving)
            record.inputs.update(
                {f"signal {name}": content_hash(surrogate.grid, one) for name, one in external.items()}
            )
            if scan and carried:
                record.inputs["planning scan"] = content_hash(scan.grid, scan.array)
                record.results["planning_shifts_mm"] = {name: mm.tolist() for name, mm in carried.shifts_mm.items()}
                carried.save(folder)
        with progress.stage("Writing the report", until=1):
            from organmotion.report.surrogate import write_surrogate_report

            write_surrogate_report(SurrogateRun(folder, record), plan)
        write_record(folder, record)
    return load_run(out)


def apply_surrogate_model(
    run: PathLike | SurrogateRun,
    cine: CineLike,
    out: PathLike,
    *,
    model: str | None = None,
    frame_interval_s: float | None = None,
    times: TimesLike | None = None,
    signals: Mapping[str, TraceLike] | None = None,
    signal_offset_s: float = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> TrackingRun:
    """Track a later `cine` of the surrogate slice with a fitted `model`, by default the best, one frame at a time."""
    progress, fitted = progress or Progress(), as_run(run, SurrogateRun, "the folder of `surrogate fit`")
    check_apart(out, fitted, cine, times, *(signals or {}).values())
    with new_run_folder(out, overwrite=overwrite) as folder:
        with progress.stage("Reading", until=0.1):
            from organmotion.surrogate.tracking import track_into

            grid = fitted.fitted.sensors.registration.reference.grid
            later = min(
                as_cines(cine, frame_interval_s, times, warn=progress.warn),
                key=lambda one: off_plane_mm(one.grid, grid),
            )
            external = external_values(as_traces(signals, signal_offset_s, progress), later.times_s)
            tracker = fitted.tracker(model)
        with progress.stage("Tracking", until=0.9):
            record = track_into(folder, fitted, tracker, later, external, progress)
        with progress.stage("Writing the report", until=1):
            from organmotion.report.surrogate_tracking import write_tracking_report

            write_tracking_report(TrackingRun(folder, record))
        write_record(folder, record)
    return load_run(out)


def _one_point(kind: str, point: PointsLike) -> Array:
    point_mm = as_points(point)
    if point_mm.size != 3 or not np.isfinite(point_mm).all():
        raise InputError(f"The {kind} takes one point, as x, y and z in LPS mm.")
    return point_mm.reshape(3)


def _target(structures: Structures, wanted: str | int | None, progress: Progress) -> str | None:
    """The segment named, or else one called like a tumour, or else the only one."""
    present = [segment.name for segment in structures if structures.mask(segment).array.any()]
    if wanted is not None:
        if (name := structures.find(wanted).name) not in present:
            raise InputError(f"The target {name!r} misses the reference frame. Choose from: {', '.join(present)}.")
        return name
    if structures.segments and not present:
        raise InputError(
            "No segment reaches the reference frame. Draw them on that frame, in the cine's patient space."
        )
    whole = [name for name in present if not _ORGAN_LESS_TARGET.search(name)]
    named = list(dict.fromkeys(name for word in _TARGET_WORDS for name in whole if word in name.casefold()))
    if len(named) > 1:
        progress.warn(f"The target is taken to be {named[0]!r}. To score another, name it with --target.")
    if not named and len(present) > 1:
        progress.warn("No segment is named like a tumour, so no target is scored. Name one with --target.")
    return next(iter(named), present[0] if len(present) == 1 else None)
