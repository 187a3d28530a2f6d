"""A fit as a run folder."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, ImageSeries
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import write_image
from organmotion.runs.motion_run import write_reference
from organmotion.runs.record import RunRecord, content_hash
from organmotion.runs.tables import write_table
from organmotion.signals.flags import warn_of_flags
from organmotion.signals.sensors import CONTROL_POINTS, INTENSITY
from organmotion.surrogate.fit import Fit
from organmotion.surrogate.motion import Outlines, SplineMotion
from organmotion.surrogate.plan import Plan
from organmotion.surrogate.result import (
    CINE_SIGNALS,
    FRAME_COLUMNS,
    KIND,
    Score,
    SweepRow,
    heatmap_path,
    write_columns,
)
from organmotion.surrogate.storage import write_fitted

_POOR_SHARE = 0.6


def save_fit(
    folder: Path, plan: Plan, fit: Fit, reference: Image, structures: Structures, target: str | None, progress: Progress
) -> RunRecord:
    study, times_s, best = fit.study, plan.motion.times_s, fit.tested[0]
    measured = SplineMotion(reference, structures, times_s, fit.fitted.space, study.scorer.measured_mm.__getitem__)
    hashes = write_reference(folder, measured)
    write_fitted(fit.fitted, folder)
    np.save(folder / "measured.npy", study.scorer.measured_mm)
    for name, mask in (("sliding_region", plan.sliding_region), ("evaluation_mask", plan.evaluation_mask)):
        if mask is not None:
            write_image(mask.on(reference.grid, nearest=True), folder / f"{name}.nrrd")
            hashes[name] = content_hash(mask.grid, mask.array)
    heatmap_path(folder, 0).parent.mkdir()
    for rank, tested in enumerate(fit.tested):
        heatmap = study.scorer.heatmap(tested.errors)
        write_image(heatmap if plan.is_3d else heatmap.on(reference.grid, nearest=True), heatmap_path(folder, rank))
    write_table(folder / "ranking.csv", Score._fields, (tested.score for tested in fit.tested))
    scores = [tested.score._asdict() for tested in fit.tested]
    measures = ((score["model"], *item) for score in scores for item in score.items() if item[0].endswith("_mm"))
    write_table(folder / "metrics.csv", ("method", "metric", "value"), measures)  # as a study gathers them
    write_table(folder / "training_sizes.csv", SweepRow._fields, fit.sweep)
    write_columns(folder / "signals.csv", range(len(times_s)), times_s, study.signals)
    if plan.surrogate is not plan.motion:
        write_columns(folder / CINE_SIGNALS, range(len(plan.surrogate)), plan.surrogate.times_s, fit.cine_signals)
    errors_mm = {tested.model.name: tested.errors.by_frame_mm[:, 0] for tested in fit.tested}
    write_columns(folder / "errors.csv", study.test, times_s[study.test], errors_mm)

    newest = (np.searchsorted(plan.surrogate.times_s, times_s + 1e-4, side="right") - 1).clip(min=0)
    flags = [
        best.model.flags({name: study.signals[name][frame] for name in best.model.signals}, fit.readings, seen)
        for frame, seen in enumerate(newest)
    ]
    sets = plan.dropped | {plan.reference_frame: "reference"} | dict.fromkeys(fit.failed.tolist(), "not registered")
    sets |= dict.fromkeys(study.building.tolist(), "building") | dict.fromkeys(study.test.tolist(), "test")
    rows = (
        (frame, times_s[frame], sets[frame], " ".join(flags[frame]), fit.similarities[frame]) for frame in sorted(sets)
    )
    write_table(folder / "frames.csv", (*FRAME_COLUMNS, "similarity"), rows)
    _warn(plan, fit, progress)
    warn_of_flags([flags[frame] for frame in study.test], "test frames", progress)
    results = {
        "model": best.model.name,
        "reference_frame": plan.reference_frame,
        "surrogate_reference_frame": plan.surrogate_reference_frame,
        "deepest_inhale_frame": fit.deepest_frame,
        "plane": plan.motion.plane if isinstance(plan.motion, Cine) else None,
        "surrogate_plane": None if plan.surrogate is plan.motion else plan.surrogate.plane,
        "time_source": plan.motion.time_source,
        "left_out": plan.left_out,
        "target": target,
        **_ranges(plan, fit),
        "target_range_mm": target and _range_mm(measured, target, np.r_[study.building, study.test]),
        "building_frames": study.building.tolist(),
        "test_frames": study.test.tolist(),
        "times_s": times_s.tolist(),
    }
    return RunRecord(KIND, asdict(study.settings), hashes, results, progress.warnings, progress.timings_s)


def cine_hash(cine: ImageSeries) -> str:
    return content_hash(cine.grid, cine.times_s, *cine.frames)


def _range_mm(measured: SplineMotion, target: str, frames: Array) -> list[float]:
    """Of the target's centre, in LPS. NaN if the crop has taken it."""
    alone = replace(measured.structures, segments=(measured.structures.find(target),))
    centre = Outlines(alone, measured.space, lambda _mask: [])
    shapes = (centre.moved(measured.control_points_mm(frame)) for frame in frames)
    return np.ptp([each.centroids_mm.get(target, np.full(3, np.nan)) for each in shapes], axis=0).tolist()


def _ranges(plan: Plan, fit: Fit) -> dict[str, Any]:
    sensors, edges_mm = fit.fitted.sensors, {}
    for kind in plan.edges:
        found = plan.surrogate_kept[~fit.readings.lost[kind][plan.surrogate_kept]]
        edges_mm[kind] = float(np.ptp(fit.readings.values[kind][found]))
    explained = dict(zip(INTENSITY, sensors.intensities.explained.tolist(), strict=False))
    explained |= zip(CONTROL_POINTS, sensors.control_points.explained.tolist(), strict=True)
    return {"edge_ranges_mm": edges_mm, "explained_variance": explained}


def _warn(plan: Plan, fit: Fit, progress: Progress) -> None:
    if fit.failed.size:
        progress.warn(
            f"These frames could not be registered, and are neither fitted nor scored: {_listed(fit.failed)}."
        )
    *scores, none = (tested.score for tested in fit.tested)
    if scores[0].mean_mm >= none.mean_mm:
        progress.warn("The chosen model is no better than none in the test frames. Do not use it.")
    elif plan.is_3d and scores[0].building_mm > _POOR_SHARE * none.building_mm:
        progress.warn("The models explain little of the volumes' motion. Check their times, and --motion-delay-s.")
    if worse := [score.model for score in scores if score.target_mean_mm > none.target_mean_mm]:
        progress.warn(f"In the target, these models are worse than none: {', '.join(worse)}.")


def _listed(frames: Array) -> str:
    return ", ".join(map(str, frames[:12])) + (f" and {len(frames) - 12} more" if len(frames) > 12 else "")
