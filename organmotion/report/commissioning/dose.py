"""The dose section of an evaluation's report."""

from functools import partial
from typing import Any

import numpy as np

from organmotion.commissioning.result import ALL_ORGANS, HIGH_DOSE, LOW_DOSE, SURROUNDINGS, TRUTH, Evaluation
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.evaluation.errors import place_of_largest
from organmotion.report import slices
from organmotion.report.commissioning.parts import maps_picture, method_colours, metric_table, planes_showing_motion
from organmotion.report.figures import new_figure, picture
from organmotion.report.page import Picture, Section


def dose_section(result: Evaluation, true: Image) -> Section:
    threshold_gy, high_gy = result.settings.dose_threshold_gy, result.settings.high_dose_gy
    about = (
        "Tissue moves through a fixed dose cloud, which is mapped directly and not recalculated. "
        + (
            "The phases are accumulated over whole cycles. A wave's errors cancel over its cycle, even with no "
            "registration, so read the worst phase too. "
            if len(result.phases) > 1
            else f"This is {result.states} alone. "
        )
        + f"The high-dose region is planned {high_gy:.3g} Gy or more. The low-dose region is the moving tissue that is "
        f"planned {threshold_gy:.3g} to {high_gy:.3g} Gy."
    )
    about_errors = (
        f"DWE is the dose-warping error as a percentage of the true dose, where that is {threshold_gy:.3g} Gy or more: "
        "its mean absolute value, and its signed bias. Dose outside the dose grid is unknown, and is left out."
    )
    structures = [name for name in result.structures if name not in (ALL_ORGANS, SURROUNDINGS)]
    indexed = [name for name in structures if name != LOW_DOSE]
    planes = planes_showing_motion(result, place_of_largest(result.dose_error(result.methods[0])))
    heat = partial(slices.draw_heat, top=max(np.nan_to_num(true.array).max(), 0.01))
    return Section(
        "Dose",
        about,
        metric_table(result, structures, ("dwe", "dose"), about_errors),
        metric_table(
            result, indexed, ("dmax", "d0.5cc", "dmean"), "A change is the method's value minus the true one."
        ),
        _bars(result, [*result.organs, LOW_DOSE, HIGH_DOSE]),
        _histograms(result),
        maps_picture(result, planes, "true_dose", heat, f"The true dose, {result.states}.", label="Dose (Gy)"),
        _error_maps(result, planes),
    )


def _bars(result: Evaluation, structures: list[str]) -> Picture:
    titles = {"dwe_mean_percent": "Mean DWE (%)", "dose_error_mean_gy": "Mean dose error (Gy)"}
    figure, panels = new_figure(1, len(titles))
    methods, colours = result.methods_with("dose_error"), method_colours(result)
    structures, width = [name for name in structures if name in result.structures], 0.8 / len(methods)
    for axes, (metric, title) in zip(panels[0], titles.items(), strict=True):
        bars = [
            axes.bar(
                np.arange(len(structures)) + width * (number + 0.5) - 0.4,
                [result.metrics.get((method, structure, metric), 0) for structure in structures],
                width,
                color=colours[method],
            )
            for number, method in enumerate(methods)
        ]
        axes.set(title=title, xticks=range(len(structures)), xticklabels=structures)
    axes.legend(bars, methods)
    return picture(figure, f"Dose error, {result.states}. A structure wholly under the threshold has no DWE.")


def _histograms(result: Evaluation) -> Picture:
    figure, panels = new_figure(1, len(result.organs))
    names, colours = [*result.methods_with("dose_error"), TRUTH], method_colours(result)
    for axes, kind in zip(panels[0], result.organs, strict=True):
        lines, top_gy = [], 0.1
        for name in names:
            own = [point[2:] for point in result.dvh or () if point[:2] == (name, kind)]
            doses_gy, percents = np.reshape(own, (-1, 2)).T
            lines += axes.plot(doses_gy, percents, "--" if name == TRUTH else "-", color=colours.get(name, "black"))
            top_gy = max(top_gy, doses_gy[: np.count_nonzero(percents) + 1].max(initial=0))
        axes.set(title=kind.capitalize(), xlabel="Dose (Gy)", xlim=(0, top_gy), ylim=(0, 102))
    panels[0, 0].set_ylabel("Volume (%)")
    axes.legend(lines, names)
    return picture(figure, f"Dose–volume histograms, {result.states}.")


def _error_maps(result: Evaluation, planes: dict[str, Grid]) -> Picture:
    top_gy = result.dose_scale_gy or 1

    def draw(axes: Any, plane: Grid, errors: Image) -> Any:
        values = np.nan_to_num(errors.on(plane).array[0])
        alpha = np.clip(np.abs(values) / (0.25 * top_gy), 0, 1) * 0.9
        return axes.imshow(values, cmap="RdBu_r", vmin=-top_gy, vmax=top_gy, alpha=alpha)

    caption = f"{result.dose_legend}. Red is more dose than the tissue receives. All methods share one colour scale."
    return maps_picture(result, planes, "dose_error", draw, caption, label="Dose error (Gy)", extend="both")
