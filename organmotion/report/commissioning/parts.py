"""Tables and figures that compare the methods of an evaluation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from organmotion.commissioning.result import NO_REGISTRATION, DoseBin, Evaluation, MotionBin
from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.evaluation.measures import TITLES
from organmotion.report import slices
from organmotion.report.figures import BASELINE_COLOUR, COLOURS, picture
from organmotion.report.page import Marked, Picture, Table

_LEAST_BIN_VOXELS = 20


def method_colours(result: Evaluation) -> dict[str, str]:
    return {name: COLOURS[(i - 1) % len(COLOURS)] if i else BASELINE_COLOUR for i, name in enumerate(result.methods)}


def metric_table(result: Evaluation, structures: Sequence[str], metrics: Sequence[str], caption: str) -> Table:
    """Without the rows and columns that would be empty."""
    keys = [(method, structure) for structure in structures for method in result.methods]
    metrics = [metric for metric in metrics if any((*key, metric) in result.metrics for key in keys)]
    rows = []
    for method, structure in keys:
        values = [result.metrics.get((method, structure, metric)) for metric in metrics]
        if any(value is not None for value in values):
            mark = "muted" if method == NO_REGISTRATION else ""
            rows.append([Marked(cell, mark) for cell in (structure, method, *values)])
    return Table(caption, ("Structure", "Method", *(TITLES[metric] for metric in metrics)), rows)


def planes_through(result: Evaluation, point_mm: Array) -> dict[str, Grid]:
    """The three planes through a point, each showing all that moves."""
    corners_mm = result.backdrop.peak_displacement.grid.corners_mm
    return {name: slices.plane_through(name, point_mm, corners_mm) for name in slices.PLANES}


def maps_picture(
    result: Evaluation,
    planes: Mapping[str, Grid],
    rows: Sequence[str],
    draw: Callable[[Any, Grid, str], Any],
    bar_options: Mapping[str, Any],
    caption: str,
) -> Picture:
    """The reference in each plane, once for each row, under what `draw(axes, plane, row)` adds."""
    figure, panels, bar = slices.slice_figure(len(rows), len(planes))
    reference, masks, _ = result.backdrop
    window = slices.grey_window(reference)
    for row, name in zip(panels, rows, strict=True):
        for axes, plane in zip(row, planes.values(), strict=True):
            slices.draw_scan(axes, plane, reference, window)
            drawn = draw(axes, plane, name)
            slices.draw_outlines(axes, plane, masks)
        row[0].set_ylabel(name)
    for axes, name in zip(panels[0], planes, strict=True):
        axes.set_title(name.capitalize())
    figure.colorbar(drawn, bar, **bar_options)
    return picture(figure, caption, photo=True)


def draw_binned_rmse(axes: Any, result: Evaluation, bins: Sequence[MotionBin | DoseBin], label: str) -> None:
    lines, colours, methods = [], method_colours(result), result.methods_with("rmse")
    for method in methods:
        own = [one for one in bins if one.method == method and one.voxels >= _LEAST_BIN_VOXELS]
        centres = [(low + high) / 2 for _, low, high, *_ in own]
        lines += axes.plot(centres, [one.rmse_mm for one in own], color=colours[method], marker="o")
    axes.set(xlabel=label, ylabel="RMSE (mm)", xlim=(0, None), ylim=(0, None))
    axes.legend(lines, methods)
