"""Tables and figures that compare the methods of an evaluation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from organmotion.commissioning.result import NO_REGISTRATION, TRUTH, Evaluation
from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.evaluation.measures import TITLES
from organmotion.report import slices
from organmotion.report.figures import BASELINE_COLOUR, COLOURS, picture
from organmotion.report.page import Marked, Picture, Table


def method_colours(result: Evaluation) -> dict[str, str]:
    return {name: COLOURS[(i - 1) % len(COLOURS)] if i else BASELINE_COLOUR for i, name in enumerate(result.methods)}


def metric_table(result: Evaluation, structures: Sequence[str], starts: tuple[str, ...], caption: str) -> Table:
    """The metrics whose names have one of the `starts`, without the rows and columns that would be empty."""
    keys = [(method, structure) for structure in structures for method in result.methods]
    metrics = [
        name for name in TITLES if name.startswith(starts) and any((*key, name) in result.metrics for key in keys)
    ]
    rows = []
    for method, structure in keys:
        values = [result.metrics.get((method, structure, metric)) for metric in metrics]
        if any(value is not None for value in values):
            mark = "muted" if method == NO_REGISTRATION else ""
            rows.append([Marked(cell, mark) for cell in (structure, method, *values)])
    return Table(caption, ("Structure", "Method", *(TITLES[metric] for metric in metrics)), rows)


def planes_showing_motion(result: Evaluation, point_mm: Array) -> dict[str, Grid]:
    """The three planes through a point, each showing all that moves."""
    corners_mm = result.backdrop.peak_displacement.grid.corners_mm
    return {name: slices.plane_through(name, point_mm, corners_mm) for name in slices.PLANES}


def maps_picture(
    result: Evaluation, planes: Mapping[str, Grid], content: str, draw: Callable[..., Any], caption: str, **bar: Any
) -> Picture:
    """The reference in each plane under `draw(axes, plane, map)`, for each method's map or for the true dose."""
    names = [TRUTH] if content == "true_dose" else result.methods_with(content)
    figure, panels, bar_axes = slices.slice_figure(len(names), len(planes))
    reference, masks, _ = result.backdrop
    window = slices.grey_window(reference)
    for row, name in zip(panels, names, strict=True):
        image = result.true_dose if name == TRUTH else getattr(result, content)(name)
        for axes, plane in zip(row, planes.values(), strict=True):
            slices.draw_scan(axes, plane, reference, window)
            drawn = draw(axes, plane, image)
            slices.draw_outlines(axes, plane, masks)
        row[0].set_ylabel(name)
    for axes, name in zip(panels[0], planes, strict=True):
        axes.set_title(name.capitalize())
    figure.colorbar(drawn, bar_axes, **bar)
    return picture(figure, caption, photo=True)
