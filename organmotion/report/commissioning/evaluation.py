"""The report of registrations scored against a twin."""

from functools import partial
from typing import Any

import numpy as np

from organmotion.commissioning.result import NO_REGISTRATION, Evaluation
from organmotion.core.grid import Grid
from organmotion.report import slices
from organmotion.report.commissioning.dose import dose_section
from organmotion.report.commissioning.parts import maps_picture, method_colours, metric_table, planes_showing_motion
from organmotion.report.commissioning.verdicts import signing_section, verdict_section
from organmotion.report.figures import new_figure, picture, report_style
from organmotion.report.page import Marked, Picture, Section, Table, report_page

_LEAST_BIN_VOXELS = 20


@report_style()
def evaluation_report(result: Evaluation) -> str:
    peak = result.backdrop.peak_displacement
    most_motion = [peak.array.sum(axis=others).argmax() for others in ((0, 1), (0, 2), (1, 2))]
    planes = planes_showing_motion(result, peak.grid.to_mm(most_motion))
    regions = [structure for structure in result.structures if structure not in result.organs]
    about_organs = (
        "TRE is the distance between where the method and the truth take the points of the organ's wall and inner "
        "shells. HD95 is the larger of the two directed 95th percentiles, between sub-voxel surfaces. The image RMSE "
        "compares the registered phase with the reference, in the scan's units: a wrong DVF can give a low one."
    )
    about_regions = "By voxel. The surroundings are all that moves outside the organs."
    about_fields = (
        "The Jacobian is the change of volume. Inverse consistency needs the method's own DVF in each direction."
    )
    heat = partial(slices.draw_heat, top=result.rmse_scale_mm)
    about_maps = f"{result.legend}, on the reference. All methods share one colour scale."
    heatmaps = maps_picture(result, planes, "rmse", heat, about_maps, label="RMSE (mm)", extend="max")
    sections = [
        verdict_section(result),
        *([_training(result)] if result.trained_on else []),
        Section(
            "Accuracy",
            f"Each method registered the reference with {result.states} of the twin. “{NO_REGISTRATION}” "
            "is no registration: a method is useful only if it beats that row.",
            metric_table(result, result.organs, ("tre", "dice", "hd95", "image"), about_organs),
            metric_table(result, regions, ("tre_volume", "tre_max", "rmse", "image", "time"), about_regions),
        ),
        Section("Where the errors are", heatmaps, _binned(result)),
        *([dose_section(result, result.true_dose)] if result.true_dose else []),
        Section(
            "Checking the registrations",
            _checks(result, planes["coronal"]),
            metric_table(result, result.structures, ("jacobian", "folded", "inverse"), about_fields),
        ),
        signing_section(result),
    ]
    subtitle = " · ".join(filter(None, (result.settings.case, "Against a digital twin", result.states)))
    return report_page(result, "Registration accuracy", subtitle, sections)


def _training(result: Evaluation) -> Section:
    rows = [
        (name, text, Marked("Not independent", "bad") if name in result.not_independent else "Patient not recognised")
        for name, text in result.trained_on.items()
    ]
    caption = (
        "A network that was trained on this patient may score better than it would on a new one. A patient is "
        "recognised by a scan's own voxels, even cropped, or by its DICOM frame of reference, which a twin built in "
        "Slicer lacks. Another scan of the same patient, or a resampled copy, is not: rule that out yourself."
    )
    return Section("What the networks were trained on", Table(caption, ("Method", "Training", "Score"), rows))


def _binned(result: Evaluation) -> Picture:
    tables: dict[str, Any] = {"True displacement (mm)": result.rmse_by_motion}
    caption = "RMSE of all moving voxels, binned by the size of their true motion"
    if result.true_dose:
        tables["Planned dose (Gy)"] = result.rmse_by_dose
        caption += "; and of the organs' voxels, binned by their planned dose"
    figure, panels = new_figure(1, len(tables))
    colours, methods = method_colours(result), result.methods_with("rmse")
    for axes, (label, bins) in zip(panels[0], tables.items(), strict=True):
        for method in methods:
            own = [one for one in bins if one.method == method and one.voxels >= _LEAST_BIN_VOXELS]
            centres = [(low + high) / 2 for _, low, high, *_ in own]
            axes.plot(centres, [one.rmse_mm for one in own], color=colours[method], marker="o")
        axes.set(xlabel=label, ylabel="RMSE (mm)", xlim=(0, None), ylim=(0, None))
        axes.legend(axes.lines, methods)
    return picture(figure, f"{caption}.")


def _checks(result: Evaluation, plane: Grid) -> Picture:
    methods = result.methods_with("registered")
    figure, panels, bar = slices.slice_figure(2, len(methods))
    window = slices.grey_window(result.backdrop.reference)
    for (above, below), method in zip(panels.T, methods, strict=True):
        slices.draw_overlay(above, plane, result.backdrop.reference, result.registered(method), window)
        above.set_title(method)
        if method not in result.methods_with("jacobian"):
            below.set_axis_off()
            continue
        jacobian = result.jacobian(method).on(plane, outside=1).array[0]
        shown = below.imshow(jacobian, cmap="RdBu_r", vmin=0, vmax=2)
        below.imshow(np.ma.masked_where(jacobian > 0, jacobian), cmap="spring_r", vmin=-1e9, vmax=1e9)
    figure.colorbar(shown, bar, label="Jacobian")
    caption = (
        f"Above: the reference (magenta) and phase {result.shown_phase} after registration (green) are grey where they "
        "agree. Below: the method's Jacobian, with folds in pink."
    )
    return picture(figure, caption, photo=True)
