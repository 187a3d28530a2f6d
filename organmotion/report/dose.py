"""The dose section of an evaluation's report."""

from functools import lru_cache
from typing import Any

import numpy as np

from organmotion.commissioning.result import ALL_ORGANS, HIGH_DOSE, LOW_DOSE, SURROUNDINGS, TRUTH, EvaluationRun
from organmotion.core.grid import Grid
from organmotion.report import slices
from organmotion.report.evaluation_parts import maps_picture, method_colours, metric_table
from organmotion.report.figures import new_figure, picture
from organmotion.report.page import Picture, Section
from organmotion.report.twin import organ_views
from organmotion.runs.tables import read_table
from organmotion.twin.result import TwinRun

_ERRORS = (
    "dwe_mean_percent",
    "dwe_worst_phase_percent",
    "dwe_bias_percent",
    "dose_error_mean_gy",
    "dose_error_max_gy",
    "dose_unknown_percent",
)
_INDICES = tuple(f"{index}{part}_gy" for index in ("dmax", "d0.5cc", "dmean") for part in ("", "_change"))


def dose_section(run: EvaluationRun, twin: TwinRun) -> Section:
    threshold_gy, high_gy = (run.record.settings[name] for name in ("dose_threshold_gy", "high_dose_gy"))
    about = (
        "Tissue moves through a fixed dose cloud, which is mapped directly and not recalculated. "
        + (
            "The phases are accumulated over whole cycles. A wave's errors cancel over its cycle, even with no "
            "registration, so read the worst phase too. "
            if len(run.phases) > 1
            else f"This is {run.states} alone. "
        )
        + f"The high-dose region is planned {high_gy:.3g} Gy or more. The low-dose region is the moving tissue that is "
        f"planned {threshold_gy:.3g} to {high_gy:.3g} Gy."
    )
    about_errors = (
        f"DWE is the dose-warping error as a percentage of the true dose, where that is {threshold_gy:.3g} Gy or more: "
        "the mean of its size, and its signed bias. Dose outside the dose grid is unknown, and is left out."
    )
    structures = [name for name in run.structures if name not in (ALL_ORGANS, SURROUNDINGS)]
    indexed = [name for name in structures if name != LOW_DOSE]
    true = run.true_dose()
    planes = _planes(run, twin)
    return Section(
        "Dose",
        about,
        metric_table(run, structures, _ERRORS, about_errors),
        metric_table(run, indexed, _INDICES, "A change is the method's value less the true one."),
        _bars(run, [*run.organs, LOW_DOSE, HIGH_DOSE]),
        _histograms(run),
        maps_picture(
            twin,
            planes,
            [TRUTH],
            lambda axes, plane, _: slices.draw_heat(axes, plane, true, max(np.nan_to_num(true.array).max(), 0.01)),
            {"label": "Dose (Gy)"},
            f"The true dose, {run.states}, on the reference.",
        ),
        _error_maps(run, twin, planes),
    )


def _planes(run: EvaluationRun, twin: TwinRun) -> dict[str, Grid]:
    """Through the voxel whose dose the motion changes most."""
    errors = run.dose_error(run.methods[0])
    worst = np.unravel_index(np.nan_to_num(np.abs(errors.array)).argmax(), errors.grid.shape)
    return organ_views(twin, errors.grid.to_mm(worst[::-1]))


def _bars(run: EvaluationRun, structures: list[str]) -> Picture:
    titles = {"dwe_mean_percent": "Mean DWE (%)", "dose_error_mean_gy": "Mean dose error (Gy)"}
    figure, panels = new_figure(1, len(titles))
    methods, colours = run.methods_with("dose_error"), method_colours(run)
    structures, width = [name for name in structures if name in run.structures], 0.8 / len(methods)
    for axes, (metric, title) in zip(panels[0], titles.items(), strict=True):
        bars = [
            axes.bar(
                np.arange(len(structures)) + width * (number + 0.5) - 0.4,
                [run.metrics.get((method, structure, metric), 0) for structure in structures],
                width,
                color=colours[method],
            )
            for number, method in enumerate(methods)
        ]
        axes.set(title=title, xticks=range(len(structures)), xticklabels=structures)
    axes.legend(bars, methods)
    return picture(figure, f"Dose error, {run.states}. A structure wholly under the threshold has no DWE.")


def _histograms(run: EvaluationRun) -> Picture:
    figure, panels = new_figure(1, len(run.organs))
    rows, colours = read_table(run.folder / "dvh.csv"), method_colours(run)
    names = [*run.methods_with("dose_error"), TRUTH]
    for axes, kind in zip(panels[0], run.organs, strict=True):
        lines, top_gy = [], 0.1
        for name in names:
            own = [row for row in rows if (row["method"], row["structure"]) == (name, kind)]
            doses_gy, percents = (np.array([float(row[key]) for row in own]) for key in ("dose_gy", "volume_percent"))
            lines += axes.plot(doses_gy, percents, "--" if name == TRUTH else "-", color=colours.get(name, "black"))
            top_gy = max(top_gy, doses_gy[: np.count_nonzero(percents) + 1].max(initial=0))
        axes.set(title=kind.capitalize(), xlabel="Dose (Gy)", xlim=(0, top_gy), ylim=(0, 102))
    panels[0, 0].set_ylabel("Volume (%)")
    axes.legend(lines, names)
    return picture(figure, f"Dose–volume histograms, {run.states}.")


def _error_maps(run: EvaluationRun, twin: TwinRun, planes: dict[str, Grid]) -> Picture:
    top_gy, errors = run.dose_scale_gy or 1, lru_cache(1)(run.dose_error)

    def draw(axes: Any, plane: Grid, method: str) -> Any:
        values = np.nan_to_num(errors(method).on(plane).array[0])
        alpha = np.clip(np.abs(values) / (0.25 * top_gy), 0, 1) * 0.9
        return axes.imshow(values, cmap="RdBu_r", vmin=-top_gy, vmax=top_gy, alpha=alpha)

    caption = f"{run.dose_legend}. Red is more dose than the tissue receives. All methods share one colour scale."
    bar = {"label": "Dose error (Gy)", "extend": "both"}
    return maps_picture(twin, planes, run.methods_with("dose_error"), draw, bar, caption)
