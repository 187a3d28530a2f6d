"""The report of a prediction: errors beside hold-last and no prediction, flags, gating and speed."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from organmotion.prediction.flags import FLAGS
from organmotion.prediction.runs import METHODS, PredictionRun
from organmotion.report import slices
from organmotion.report.figures import BASELINE_COLOUR, COLOURS, new_figure, picture, report_style
from organmotion.report.page import Block, Picture, Section, Table, write_report

SIMULATED_ONLY = "Prediction has been checked on simulated k-space only."
_CLOSE_UP_S = 30
_MEAN = {
    "centroid_mean_mm": "Mean (mm)",
    "centroid_p95_mm": "95th percentile (mm)",
    "covered_percent": "In the interval (%)",
}
_BY_AXIS = {
    "centroid_median_lr_mm": "Median LR (mm)",
    "centroid_median_ap_mm": "Median AP (mm)",
    "centroid_median_si_mm": "Median SI (mm)",
    "hd95_mm": "HD95 (mm)",
    "mean_distance_mm": "Mean distance (mm)",
    "dice": "Dice",
}
_GATING = {
    "duty_cycle_percent": "Duty cycle (%)",
    "wrongly_on_s": "Wrongly on (s)",
    "wrongly_on_percent": "Of beam time (%)",
}
_SPEED = {
    "spoke_median_ms": "A spoke, median (ms)",
    "spoke_p99_ms": "A spoke, 99th percentile (ms)",
    "true_lead_ms": "True lead: the horizon, less the spoke's duration and that time (ms)",
    "drift_update_max_s": "The longest drift update (s)",
    "drift_delay_s": "From the moment that a drift state shows until it is used (s)",
    "times_real_time": "The replay and its scoring (× real time)",
}


@report_style()
def write_prediction_report(run: PredictionRun) -> None:
    roles, results = run.training, run.record.results
    main = roles.leading
    summary = (
        f"{len(run.times_s)} forecasts, each {1000 * run.settings.horizon_s:.0f} ms past the newest spoke. They are "
        f"scored against {results['comparator']}. That shares the respiratory signal with the forecast, and is not "
        f"known truth. Flagged forecasts stay in the statistics. {SIMULATED_ONLY}"
    )
    contours = (
        "Contours are compared as surfaces finer than a voxel. HD95 is the larger of the two directed percentiles."
    )
    sections = [
        Section(
            "Forecasts",
            summary,
            trace_picture(run, main),
            error_table(run, "Centroid errors, breathing and drift together. metrics.csv has every structure."),
            heat_picture(run, main),
        ),
        Section("Breathing alone", _table(run, "breathing", [main], _BY_AXIS, contours)),
        Section("Drift alone", *drift_blocks(run)),
        Section("Flags and simulated gating", flag_table(run), gating_block(run)),
        Section(
            "Speed",
            Table(
                "On the computer that made this run.",
                ("", ""),
                [(_SPEED[k], v) for k, v in results["speed"].items()],
                1,
            ),
        ),
    ]
    write_report(run, "Motion prediction", f"{roles.preset.capitalize()} preset", sections)


def error_table(run: PredictionRun, caption: str) -> Table:
    roles = run.training
    return _table(run, "all", list(dict.fromkeys([roles.leading, *roles.gi])), _MEAN, caption)


def _table(run: PredictionRun, motion: str, names: Sequence[str], columns: Mapping[str, str], caption: str) -> Table:
    rows = []
    for name in names:
        for method, title in METHODS.items():
            values = [run.metrics.get((method, motion, name, metric)) for metric in columns]
            if any(value is not None for value in values):
                rows.append((name if method == "forecast" else "", title, *values))
    return Table(caption, ("Structure", "Method", *columns.values()), rows)


def trace_picture(run: PredictionRun, name: str) -> Picture:
    times_s, measured = run.times_s, run.centroids_mm(name, "measured")[:, 2]
    top_mm = np.percentile(measured, 95)
    forecast, held, measured = (
        z - top_mm for z in (run.centroids_mm(name)[:, 2], run.centroids_mm(name, "hold-last")[:, 2], measured)
    )
    flagged, interval = run.arrays["flags"] != "", np.nan_to_num(run.intervals_mm(name), posinf=0)
    figure, panels = new_figure(2, 1, 2.5)
    for axes, own in zip(panels[:, 0], (times_s < times_s[0] + _CLOSE_UP_S, times_s > -1), strict=True):
        t, strip = times_s[own], {"transform": axes.get_xaxis_transform(), "step": "post", "linewidth": 0}
        axes.plot(t, measured[own], color="black", linewidth=0.7, label="Measured")
        axes.plot(t, forecast[own], color=COLOURS[0], linewidth=1, label="Forecast")
        axes.fill_between(t, 0, run.gate_open[own] * 0.03, color=COLOURS[2], label="Gate open", **strip)
        axes.fill_between(t, 0, flagged[own] * 1.0, color=COLOURS[5], alpha=0.15, label="Flagged", **strip)
        axes.set(xlabel="Time (s)", ylabel="Superior (mm)")
        if axes is panels[0, 0]:
            axes.plot(t, held[own], color=BASELINE_COLOUR, linewidth=0.7, linestyle="--", label="Hold last")
            axes.fill_between(
                t, (forecast - interval)[own], (forecast + interval)[own], color=COLOURS[0], alpha=0.2, lw=0
            )
            axes.legend(ncols=5, loc="lower center", bbox_to_anchor=(0.5, 0.97))
    return picture(
        figure, f"The centroid of {name}: the first {_CLOSE_UP_S} s with the 95% interval, and the whole run."
    )


def heat_picture(run: PredictionRun, name: str) -> Picture:
    reference, heats = run.reference, {method: run.rmse(method) for method in METHODS}
    mask = run.structures.mask(name)
    centre_mm, window = reference.grid.points_mm(mask.array).mean(axis=0), slices.grey_window(reference)
    top_mm = max(float(np.percentile(heats["none"].array[reference.array > 0.25 * window[1]], 95)), 0.5)
    plane = slices.plane_through("coronal", centre_mm, reference.grid.corners_mm)
    figure, panels, bar = slices.slice_figure(1, len(heats))
    for axes, (method, heat) in zip(panels[0], heats.items(), strict=True):
        slices.draw_scan(axes, plane, reference, window)
        shown = slices.draw_heat(axes, plane, heat, top_mm)
        slices.draw_outlines(axes, plane, [mask])
        axes.set_title(METHODS[method])
    figure.colorbar(shown, bar, label="RMSE (mm)")
    return picture(figure, f"{run.rmse_legend}.", photo=True)


def drift_blocks(run: PredictionRun) -> list[Block]:
    if not run.training.gi:
        return ["No organ's drift was followed. Name the organs in training, with --gi."]
    caption = "Drift is measured late, so the last forecasts cannot be scored. Hold last keeps its newest state."
    table = _table(run, "drift", run.training.gi, _BY_AXIS, caption)
    return [table if table.rows else "The run is too short to score drift: that takes a minute or more."]


def flag_table(run: PredictionRun) -> Table:
    counts = Counter(flag for flags in run.flags for flag in flags)
    rows = [(flag, meaning, 100 * counts[flag] / len(run.times_s)) for flag, meaning in FLAGS.items()]
    caption = f"{run.record.results['flagged_percent']:.1f}% of the forecasts are flagged. forecasts.csv says which."
    return Table(caption, ("Flag", "Meaning", "Forecasts (%)"), rows, 1)


def gating_block(run: PredictionRun) -> Block:
    if not run.training.target:
        return "Gating needs a target. Name one in training, with --target."
    caption = (
        f"The beam may be on while no more than {run.settings.allowed_outside_percent:g}% of the target lies over "
        f"{run.settings.margin_mm:g} mm outside its place in the reference. The forecast's gate also closes "
        "on a flag, on a stale forecast, and when the target's 95% interval reaches outside. It drives no hardware."
    )
    return _table(run, "gating", [run.training.target], _GATING, caption)
