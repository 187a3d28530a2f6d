"""The report of registrations scored against a twin."""

from functools import lru_cache

import numpy as np

from organmotion.commissioning.result import NO_REGISTRATION, EvaluationRun
from organmotion.core.grid import Grid
from organmotion.report import slices
from organmotion.report.commissioning import signing_section, verdict_section
from organmotion.report.dose import dose_section
from organmotion.report.evaluation_parts import draw_binned_rmse, maps_picture, metric_table
from organmotion.report.figures import new_figure, picture, report_style
from organmotion.report.page import Marked, Picture, Section, Table, write_report
from organmotion.report.twin import organ_views
from organmotion.twin.result import TwinRun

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
def write_evaluation_report(run: EvaluationRun, twin: TwinRun) -> None:
    planes = _planes(twin)
    regions = [structure for structure in run.structures if structure not in run.organs]
    about_organs = (
        "TRE is the distance between where the method and the truth take the points of the organ's wall and inner "
        "shells. HD95 is the larger of the two directed 95th percentiles, between sub-voxel surfaces. The image RMSE "
        "compares the registered phase with the reference, in the scan's units: matching images prove no field right."
    )
    about_regions = "By voxel. The surroundings are all that moves outside the organs."
    about_fields = (
        "The Jacobian is the change of volume. Inverse consistency needs the method's own field for each way."
    )
    sections = [
        verdict_section(run),
        *([_training(run)] if run.trained_on else []),
        Section(
            "Accuracy",
            f"Each method registered the reference with {run.states} of the twin. “{NO_REGISTRATION}” "
            "is no registration: a method is useful only as far as it beats that row.",
            metric_table(run, run.organs, _ORGAN_METRICS, about_organs),
            metric_table(run, regions, _REGION_METRICS, about_regions),
        ),
        Section("Where the errors are", _heatmaps(run, twin, planes), _binned(run)),
        *([dose_section(run, twin)] if run.dose_scale_gy else []),
        Section(
            "Checking the registrations",
            _checks(run, twin, planes["coronal"]),
            metric_table(run, run.structures, _FIELD_METRICS, about_fields),
        ),
        signing_section(run),
    ]
    subtitle = " · ".join(filter(None, (run.record.settings["case"], "Against a digital twin", run.states)))
    write_report(run, "Registration accuracy", subtitle, sections)


def _training(run: EvaluationRun) -> Section:
    rows = [
        (name, text, Marked("Not independent", "bad") if name in run.not_independent else "Patient not recognised")
        for name, text in run.trained_on.items()
    ]
    caption = (
        "A network that was trained on this patient may score better than it would on a new one. A patient is "
        "recognised by a scan's own voxels, even cropped, or by its DICOM frame of reference, which a twin built in "
        "Slicer lacks. Another scan of the same patient, or a resampled copy, is not: rule that out yourself."
    )
    return Section("What the networks were trained on", Table(caption, ("Method", "Training", "Score"), rows))


def _planes(twin: TwinRun) -> dict[str, Grid]:
    """Through the slices that hold the most motion."""
    peak = twin.peak.array
    index = [peak.sum(axis=others).argmax() for others in ((0, 1), (0, 2), (1, 2))]
    return organ_views(twin, twin.peak.grid.to_mm(index))


def _heatmaps(run: EvaluationRun, twin: TwinRun, planes: dict[str, Grid]) -> Picture:
    rmse = lru_cache(1)(run.rmse)
    return maps_picture(
        twin,
        planes,
        run.methods_with("rmse"),
        lambda axes, plane, method: slices.draw_heat(axes, plane, rmse(method), run.rmse_scale_mm),
        {"label": "RMSE (mm)", "extend": "max"},
        f"{run.legend}, on the reference. All methods share one colour scale.",
    )


def _binned(run: EvaluationRun) -> Picture:
    figure, panels = new_figure(1, 2 if run.dose_scale_gy else 1)
    draw_binned_rmse(panels[0, 0], run, "rmse_by_motion.csv", "True displacement (mm)")
    caption = "RMSE of all moving voxels, binned by the size of their true motion"
    if run.dose_scale_gy:
        draw_binned_rmse(panels[0, 1], run, "rmse_by_dose.csv", "Planned dose (Gy)")
        caption += "; and of the organs' voxels, binned by their planned dose"
    return picture(figure, f"{caption}.")


def _checks(run: EvaluationRun, twin: TwinRun, plane: Grid) -> Picture:
    methods = run.methods_with("registered")
    figure, panels, bar = slices.slice_figure(2, len(methods))
    window = slices.grey_window(twin.reference)
    for (above, below), method in zip(panels.T, methods, strict=True):
        slices.draw_overlay(above, plane, twin.reference, run.registered(method), window)
        above.set_title(method)
        if method not in run.methods_with("jacobian"):
            below.set_axis_off()
            continue
        jacobian = run.jacobian(method).on(plane, outside=1).array[0]
        shown = below.imshow(jacobian, cmap="RdBu_r", vmin=0, vmax=2)
        below.imshow(np.ma.masked_where(jacobian > 0, jacobian), cmap="spring_r", vmin=-1e9, vmax=1e9)
    figure.colorbar(shown, bar, label="Jacobian")
    caption = (
        f"Above: the reference (magenta) and phase {run.shown_phase} after registration (green) are grey where they "
        "agree. Below: the method's Jacobian, with folds in pink."
    )
    return picture(figure, caption, photo=True)
