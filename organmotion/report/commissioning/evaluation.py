"""The report of registrations scored against a twin."""

from functools import lru_cache

import numpy as np

from organmotion.commissioning.result import NO_REGISTRATION, Evaluation
from organmotion.core.grid import Grid
from organmotion.report import slices
from organmotion.report.commissioning.dose import dose_section
from organmotion.report.commissioning.parts import draw_binned_rmse, maps_picture, metric_table, planes_through
from organmotion.report.commissioning.verdicts import signing_section, verdict_section
from organmotion.report.figures import new_figure, picture, report_style
from organmotion.report.page import Marked, Picture, Section, Table, report_page

_ORGAN_METRICS = (
    "tre_mean_mm",
    "tre_sd_mm",
    "tre_max_mm",
    "tre_surface_mean_mm",
    "tre_volume_mean_mm",
    "dice",
    "hd95_mm",
    "image_rmse",
)
_REGION_METRICS = ("tre_volume_mean_mm", "tre_max_mm", "rmse_mm", "image_rmse", "time_s")
_FIELD_METRICS = (
    "jacobian_min",
    "jacobian_mean",
    "jacobian_max",
    "folded_percent",
    "inverse_consistency_mm",
    "inverse_consistency_max_mm",
)


@report_style()
def evaluation_report(result: Evaluation) -> str:
    peak = result.backdrop.peak_displacement
    most_motion = [peak.array.sum(axis=others).argmax() for others in ((0, 1), (0, 2), (1, 2))]
    planes = planes_through(result, peak.grid.to_mm(most_motion))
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
    sections = [
        verdict_section(result),
        *([_training(result)] if result.trained_on else []),
        Section(
            "Accuracy",
            f"Each method registered the reference with {result.states} of the twin. “{NO_REGISTRATION}” "
            "is no registration: a method is useful only if it beats that row.",
            metric_table(result, result.organs, _ORGAN_METRICS, about_organs),
            metric_table(result, regions, _REGION_METRICS, about_regions),
        ),
        Section("Where the errors are", _heatmaps(result, planes), _binned(result)),
        *([dose_section(result, result.true_dose)] if result.true_dose else []),
        Section(
            "Checking the registrations",
            _checks(result, planes["coronal"]),
            metric_table(result, result.structures, _FIELD_METRICS, about_fields),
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


def _heatmaps(result: Evaluation, planes: dict[str, Grid]) -> Picture:
    rmse = lru_cache(1)(result.rmse)
    return maps_picture(
        result,
        planes,
        result.methods_with("rmse"),
        lambda axes, plane, method: slices.draw_heat(axes, plane, rmse(method), result.rmse_scale_mm),
        {"label": "RMSE (mm)", "extend": "max"},
        f"{result.legend}, on the reference. All methods share one colour scale.",
    )


def _binned(result: Evaluation) -> Picture:
    figure, panels = new_figure(1, 2 if result.dose_scale_gy else 1)
    draw_binned_rmse(panels[0, 0], result, result.rmse_by_motion, "True displacement (mm)")
    caption = "RMSE of all moving voxels, binned by the size of their true motion"
    if result.rmse_by_dose is not None:
        draw_binned_rmse(panels[0, 1], result, result.rmse_by_dose, "Planned dose (Gy)")
        caption += "; and of the organs' voxels, binned by their planned dose"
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
