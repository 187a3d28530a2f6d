"""Tables and figures that compare the methods of an evaluation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from organmotion.commissioning.result import NO_REGISTRATION, EvaluationRun
from organmotion.core.grid import Grid
from organmotion.evaluation.measures import TITLES
from organmotion.report import slices
from organmotion.report.figures import BASELINE_COLOUR, COLOURS, picture
from organmotion.report.page import Marked, Picture, Table
from organmotion.runs.tables import read_table
from organmotion.twin.result import TwinRun

_LEAST_BIN_VOXELS = 20


def method_colours(run: EvaluationRun) -> dict[str, str]:
    return {name: COLOURS[(i - 1) % len(COLOURS)] if i else BASELINE_COLOUR for i, name in enumerate(run.methods)}


def metric_table(run: EvaluationRun, structures: Sequence[str], metrics: Sequence[str], caption: str) -> Table:
    """Without the rows and columns that would be empty."""
    keys = [(method, structure) for structure in structures for method in run.methods]
    metrics = [metric for metric in metrics if any((*key, metric) in run.metrics for key in keys)]
    rows = []
    for method, structure in keys:
        values = [run.metrics.get((method, structure, metric)) for metric in metrics]
        if any(value is not None for value in values):
            mark = "muted" if method == NO_REGISTRATION else ""
            rows.append([Marked(cell, mark) for cell in (structure, method, *values)])
    return Table(caption, ("Structure", "Method", *(TITLES[metric] for metric in metrics)), rows)


def maps_picture(
    twin: TwinRun,
    planes: Mapping[str, Grid],
    rows: Sequence[str],
    draw: Callable[[Any, Grid, str], Any],
    bar_options: Mapping[str, Any],
    caption: str,
) -> Picture:
    """The reference in each plane, once for each row, under what `draw(axes, plane, row)` adds."""
    figure, panels, bar = slices.slice_figure(len(rows), len(planes))
    masks = [twin.structures.mask(segment) for segment in twin.organ_segments.values()]
    window = slices.grey_window(twin.reference)
    for row, name in zip(panels, rows, strict=True):
        for axes, plane in zip(row, planes.values(), strict=True):
            slices.draw_scan(axes, plane, twin.reference, window)
            drawn = draw(axes, plane, name)
            slices.draw_outlines(axes, plane, masks)
        row[0].set_ylabel(name)
    for axes, name in zip(panels[0], planes, strict=True):
        axes.set_title(name.capitalize())
    figure.colorbar(drawn, bar, **bar_options)
    return picture(figure, caption, photo=True)


def draw_binned_rmse(axes: Any, run: EvaluationRun, file: str, label: str) -> None:
    rows = [list(row.values()) for row in read_table(run.folder / file) if int(row["voxels"]) >= _LEAST_BIN_VOXELS]
    lines, colours, methods = [], method_colours(run), run.methods_with("rmse")
    for method in methods:
        bins = [[float(cell) for cell in cells] for name, *cells in rows if name == method]
        centres = [(low + high) / 2 for low, high, _, _ in bins]
        lines += axes.plot(centres, [rmse_mm for *_, rmse_mm in bins], color=colours[method], marker="o")
    axes.set(xlabel=label, ylabel="RMSE (mm)", xlim=(0, None), ylim=(0, None))
    axes.legend(lines, methods)
