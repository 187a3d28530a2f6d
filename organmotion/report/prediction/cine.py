"""The reports of a model from a 4D scan, of its forecasts from a cine or a trace, and of drift alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.prediction.cine_runs import DELIVERIES, CineModelRun, CinePredictionRun, DriftRun, ScanPredictionRun
from organmotion.prediction.runs import METHODS
from organmotion.report import slices
from organmotion.report.figures import COLOURS, new_figure, picture, report_style
from organmotion.report.page import Block, Picture, Section, Table, write_report
from organmotion.report.prediction import forecasts as predict_run
from organmotion.report.prediction.pictures import check_picture
from organmotion.report.prediction.radial import travel_table

_SIMULATED_ONLY = "Prediction from images has been checked on simulated scans only."
_SLIDING = "The thin line in the Jacobian is the border along which organs slide. A low value on it is not a fold."
_COUCH = "The dose has moved with the scan, as if the set-up offset had been corrected at the couch."
_NO_INTERVAL = "A few scans cannot calibrate an interval, so here the gate counts none: the margin must hold the error."
_PIXELS = 300
_MOST_CURVES = len(COLOURS)


@report_style()
def write_model_report(run: CineModelRun) -> None:
    model, depths_mm = run.model, run.record.results["phase_depths_mm"]
    summary = (
        f"Built from {len(depths_mm)} phases, with phase {run.record.settings['reference_phase']} as the reference. "
        f"It follows the {'trace' if run.follows_trace else 'cine'}, and was trained on that until "
        f"{run.trained_until_s:.1f} s. {_SIMULATED_ONLY}"
    )
    figure, panels = new_figure(1, 1, 2.2)
    panels[0, 0].plot(model.times_s, model.depths_mm, linewidth=0.7)
    panels[0, 0].axhspan(min(depths_mm), max(depths_mm), color=COLOURS[2], alpha=0.15, linewidth=0)
    for limit_mm in run.cine_model.range_mm:
        panels[0, 0].axhline(limit_mm, color=COLOURS[5], linewidth=0.7, linestyle="--")
    panels[0, 0].set(xlabel="Time (s)", ylabel="Depth of breath (mm)")
    signal = picture(
        figure,
        "The breathing in training, over the 4D scan's range. Beyond that, motion is extrapolated; beyond the dashed "
        "lines it is also flagged.",
    )
    centre_mm = model.markers.centroids_mm[model.markers.names.index(run.settings.leading)]
    sections = [
        Section("The model", summary, signal, travel_table(model)),
        Section("Check the set-up", *_set_up_blocks(run)),
        Section("Check the registration", _SLIDING, check_picture(run, centre_mm, "the farthest phase, carried back")),
    ]
    write_report(run, "Breathing model", "From a 4D scan", sections)


@report_style()
def write_prediction_report(run: CinePredictionRun) -> None:
    roles, results = run.training, run.record.results
    main = roles.leading
    summary = (
        f"{len(run.times_s)} forecasts, each {1000 * run.settings.horizon_s:.0f} ms past the newest sample. There is "
        f"no 3D truth: what is called measured is {results['comparator']}. Flagged forecasts stay in the statistics. "
        f"{_SIMULATED_ONLY}"
    )
    errors = predict_run.error_table(run, "Centroid errors of the forecast alone. metrics.csv has every structure.")
    speed = "A forecast took {frame_median_ms:.1f} ms, and {frame_p99_ms:.1f} ms at the 99th percentile."
    sections = [Section("Forecasts", summary, predict_run.trace_picture(run, main), errors)]
    if results["planes"]:
        sections.append(Section("In the cine's plane", *_plane_blocks(run)))
    else:
        sections.append(Section("Where the forecast errs", predict_run.heat_picture(run, main)))
    if len(run.scan_times_s):
        sections += _drift_sections(run, roles.gi)
    sections.append(Section("Flags and simulated gating", predict_run.flag_table(run), predict_run.gating_block(run)))
    if run.dvhs:
        sections.append(Section("Dose", _COUCH, *_dose_blocks(run)))
    sections.append(Section("Speed", speed.format(**results["speed"])))
    write_report(run, "Motion prediction", f"From a 4D scan and a {'cine' if results['planes'] else 'trace'}", sections)


@report_style()
def write_drift_report(run: DriftRun) -> None:
    roles, times_s = run.training, run.scan_times_s
    summary = (
        f"{len(times_s)} scans, from {times_s[0]:g} to {times_s[-1]:g} s, and {len(run.times_s)} forecasts until "
        f"{run.times_s[-1]:g} s. Each forecast is from the scans before it; from the third on, they give a line. "
        f"{run.record.results['flagged_percent']:.0f}% are flagged, as after a failed scan or too long after the last. "
        f"A change of breath between the scans counts as drift. {_SIMULATED_ONLY}"
    )
    errors = predict_run.error_table(
        run, f"Centroid errors until the last scan, against {run.record.results['comparator']}."
    )
    sections = [Section("Forecasts", summary, errors, predict_run.heat_picture(run, _drifted_most(run, run.names)))]
    sections += _drift_sections(run, run.names)
    if roles.target:
        sections.append(Section("Simulated gating", _NO_INTERVAL, predict_run.gating_block(run)))
    if run.dvhs:
        sections.append(Section("Dose", *_dose_blocks(run)))
    write_report(run, "Motion prediction", "Drift alone, from timed 3D scans", sections)


WRITERS: Mapping[str, Callable[[Any], None]] = {
    "cine-model": write_model_report,
    "cine-prediction": write_prediction_report,
    "drift-prediction": write_drift_report,
}


def _drifted_most(run: ScanPredictionRun, names: Sequence[str]) -> str:
    return max(names, key=lambda name: float(np.linalg.norm(run.scan_drifts_mm(name)[-1])))


def _drift_sections(run: ScanPredictionRun, names: Sequence[str]) -> list[Section]:
    times_s, shown = run.scan_times_s, names[:_MOST_CURVES]
    figure, panels = new_figure(1, 3, 2.4, sharey=True)
    for axis, (axes, title) in enumerate(zip(panels[0], ("Left", "Posterior", "Superior"), strict=True)):
        for name, colour in zip(shown, COLOURS, strict=False):
            axes.plot(times_s, run.scan_drifts_mm(name)[:, axis], "o-", color=colour, lw=1, ms=3, label=name)
            axes.plot(times_s[1:], run.scan_drifts_mm(name, "forecast")[1:, axis], "x", color=colour, ms=4)
        axes.set(xlabel="Time (s)", title=title)
    panels[0, 0].set(ylabel="Drift (mm)")
    panels[0, 0].legend(fontsize="small")
    rows = [
        (name if number == 0 else "", f"{time_s:g}", *(run.scan_errors_mm(name, method)[number] for method in METHODS))
        for name in names
        for number, time_s in enumerate(times_s[1:])
    ]
    columns = ("Structure", "Scan (s)", *(f"{title} (mm)" for title in METHODS.values()))
    blocks: list[Block] = [
        picture(figure, "Each centroid in each scan (dots), and as the scans before forecast it (×).")
    ]
    if rows:
        blocks.append(Table("How far each scan's centroid lay from where the scans before it put it.", columns, rows))
    centre_mm = run.reference.grid.points_mm(run.structures.mask(_drifted_most(run, names)).array).mean(axis=0)
    check = check_picture(run, centre_mm, "the last scan, carried back around the organs that drift")
    return [Section("Drift, scan by scan", *blocks), Section("Check the scans' registration", check)]


def _set_up_blocks(run: CineModelRun) -> list[Block]:
    if not run.templates:
        return [f"{run.set_up} The intervals allow nothing for that, nor for a trace that strays from the organs."]
    text = (
        f"{run.set_up} Its contours and any dose go with it, into the cine's space. The intervals allow "
        f"{run.cine_model.hidden_error_mm:.1f} mm RMS for the error of this offset"
        f"{' and of the trace' if run.follows_trace else ''}. Rotations are neither corrected nor allowed for."
    )
    masks = [run.structures.mask(segment) for segment in run.structures.segments[:_MOST_CURVES]]
    figure, panels, bar = slices.slice_figure(len(run.templates), 3)
    bar.remove()
    for row, template in zip(panels, run.templates, strict=True):
        grid = template.grid
        plane = _view(grid)
        cut, frame = (_stretched(image) for image in (run.reference.on(grid), template))
        for axes, title, image in zip(row, ("Reference phase", "Cine"), (cut, frame), strict=False):
            slices.draw_scan(axes, plane, image, (0, 1))
            slices.draw_outlines(axes, plane, masks)
            axes.set_title(title)
        slices.draw_overlay(row[2], plane, cut, frame, (0, 1))
    caption = "The contours must fit the cine, shown in the reference's state, as they fit the scan."
    return [text, picture(figure, caption, photo=True)]


def _view(plane: Grid) -> Grid:
    """An upright plane in square pixels."""
    extent_mm = np.multiply(plane.size, plane.spacing_mm)[:2]
    pixel_mm = extent_mm.max() / _PIXELS
    return Grid([*np.rint(extent_mm / pixel_mm), 1], [pixel_mm] * 3, plane.origin_mm, plane.direction)


def _stretched(image: Image) -> Image:
    return Image(np.interp(image.array, slices.grey_window(image), (0, 1)).astype(np.float32), image.grid)


def _plane_blocks(run: CinePredictionRun) -> list[Block]:
    results = run.record.results
    table = Table(
        "Mean error of each cut's centroid against our own registration of the frames. It includes the error of the "
        "model and of that registration, but not of the set-up, nor any across the plane.",
        ("Structure", *(f"{title} (mm)" for title in METHODS.values())),
        [(name, *(errors[method] for method in METHODS)) for name, errors in results["in_plane_mm"].items()],
    )
    return [table, *(_heat_picture(run, _view(grid)) for grid in run.planes)]


def _heat_picture(run: CinePredictionRun, plane: Grid) -> Picture:
    heats = {method: run.rmse(method).on(plane) for method in METHODS}
    top_mm = max(float(np.percentile(heats["none"].array, 99)), 0.5)
    figure, panels, bar = slices.slice_figure(1, len(heats))
    for axes, (method, heat) in zip(panels[0], heats.items(), strict=True):
        slices.draw_scan(axes, plane, run.reference, slices.grey_window(run.reference))
        shown = slices.draw_heat(axes, plane, heat, top_mm)
        axes.set_title(METHODS[method])
    figure.colorbar(shown, bar, label="RMSE (mm)")
    return picture(figure, f"{run.rmse_legend}.", photo=True)


def _dose_blocks(run: ScanPredictionRun) -> list[Block]:
    names = sorted(dict.fromkeys(name for name, _ in run.dvhs), key=lambda name: name != run.training.target)
    figure, panels = new_figure(1, 1, 3.4)
    for name, colour in zip(names, COLOURS, strict=False):
        for delivery, style in zip(DELIVERIES, (":", "--", "-"), strict=True):
            if (curve := run.dvhs.get((name, delivery))) is not None:
                label = name if delivery == "ungated" else None
                panels[0, 0].plot(curve[:, 0], curve[:, 1], style, color=colour, linewidth=1, label=label)
    panels[0, 0].set(xlabel="Dose (Gy)", ylabel="Volume (%)")
    panels[0, 0].legend()
    rows = [(name, DELIVERIES[delivery], *doses_gy) for (name, delivery), doses_gy in run.doses_gy.items()]
    return [
        "The planned dose stands still and is not recalculated. It is delivered evenly over the time that the beam is "
        "on, to structures that move as measured.",
        picture(figure, "Planned (dotted), without gating (dashed) and with gating (solid). dvh.csv has every curve."),
        Table(
            "From 2000 points in each structure.", ("Structure", "Delivery", "Mean (Gy)", "D95 (Gy)", "D2 (Gy)"), rows
        ),
    ]
