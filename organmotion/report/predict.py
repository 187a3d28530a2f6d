"""The reports of a simulated scan, a reconstruction, carried contours and a trained model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.jacobian import jacobian_determinant
from organmotion.fields.warp import warp_image
from organmotion.prediction.model import MotionModel
from organmotion.prediction.runs import ContouredRun, ModelRun, ReconstructionRun, SimulationRun
from organmotion.report import slices
from organmotion.report.figures import new_figure, picture, report_style
from organmotion.report.page import Picture, Section, Table, write_report
from organmotion.report.predict_run import SIMULATED_ONLY, write_prediction_report

_MOST_TRACES = 8
_MOST_SLICES = 4


@report_style()
def write_simulation_report(run: SimulationRun) -> None:
    figure, panels = new_figure(1, 1)
    for name, track_mm in list(run.true_centroids_mm.items())[:_MOST_TRACES]:
        times_s = run.record.settings["spoke_interval_s"] * np.arange(len(track_mm))
        panels[0, 0].plot(times_s, track_mm[:, 2] - track_mm[0, 2], linewidth=0.7, label=name)
        panels[0, 0].legend(ncols=_MOST_TRACES)
    panels[0, 0].set(xlabel="Time (s)", ylabel="Superior (mm)")
    summary = (
        f"scan.h5 holds {run.record.results['n_spokes']} spokes. rest.nrrd is the anatomy at exhale, at the start."
    )
    truth = picture(figure, "Each structure's true centroid. truth.csv has all three axes.")
    write_report(run, "Simulated radial scan", "Golden-angle stack of stars", [Section("The scan", summary, truth)])


@report_style()
def write_reconstruction_report(run: ReconstructionRun) -> None:
    results, reference = run.record.results, run.reference
    delay = ", ".join(f"{samples:z.2f}" for samples in results["delay_samples"])
    summary = (
        f"{results['n_spokes']} spokes: {results['encoding']}. The coils were compressed to "
        f"{results['n_virtual_coils']}. The gradient delay was {delay} samples (x, y and cross term)."
    )
    if not run.slow_times_s:
        write_report(
            run, "Radial reconstruction", "A still image", [Section("The image", summary, _slices_picture(reference))]
        )
        return
    planes = _planes(reference.grid, reference.grid.centre_mm)
    depths_mm, times_s, window = run.state_depths_mm, run.slow_times_s, slices.grey_window(reference)
    states = {
        f"State {n}: {depths_mm[n]:.1f} mm": run.breathing_state(n)
        for n in (0, len(depths_mm) // 2, len(depths_mm) - 1)
    }
    figure, panels, bar = slices.slice_figure(1, 3)
    bar.remove()
    for axes, (name, plane) in zip(panels[0], planes.items(), strict=True):
        slices.draw_overlay(axes, plane, reference, run.slow_state(len(times_s) - 1), window)
        axes.set_title(name.capitalize())
    drift = (
        f"At exhale: {times_s[0]:.0f} s in magenta, {times_s[-1]:.0f} s in green. slow/ holds {len(times_s)} images."
    )
    sections = [
        Section(
            "The reference",
            summary,
            _row(
                [(name.capitalize(), plane, reference) for name, plane in planes.items()],
                "Exhale at the start: contour on it.",
            ),
        ),
        Section(
            "Breathing",
            _signal_picture(
                run.signal[:, 0],
                run.signal[:, 1],
                "The respiratory signal, from the centre of k-space. signal.csv has each spoke.",
            ),
            _row(
                [(title, planes["coronal"], state) for title, state in states.items()],
                "breathing/ holds all 11 states.",
            ),
        ),
        Section("Slow drift", picture(figure, drift, photo=True)),
    ]
    write_report(run, "Radial reconstruction", "4D-MRI", sections)


@report_style()
def write_contours_report(run: ContouredRun) -> None:
    advice = "Check and edit segmentation.seg.nrrd before training: the gut rarely lies as it did at planning."
    check = check_picture(run, run.reference.grid.centre_mm, "the registered planning image")
    write_report(run, "Carried contours", "From a planning image", [Section("The registration", advice, check)])


@report_style()
def write_model_report(run: ModelRun) -> None:
    model, settings = run.model, run.settings
    markers, table = model.markers, travel_table(model)
    summary = f"Trained on {len(model.times_s)} spokes, until {run.trained_until_s:.1f} s. {SIMULATED_ONLY}"
    centre_mm = markers.centroids_mm[markers.names.index(settings.leading)]
    sections = [
        Section(
            "The model", summary, _signal_picture(model.times_s, model.depths_mm, "The breathing in training."), table
        ),
        Section(
            "Check the registration", check_picture(run, centre_mm, "the deepest breath, carried back by the model")
        ),
    ]
    write_report(run, "Breathing model", f"{settings.preset.capitalize()} preset", sections)


WRITERS: Mapping[str, Callable[[Any], None]] = {
    "reconstruction": write_reconstruction_report,
    "carried-contours": write_contours_report,
    "prediction-model": write_model_report,
    "prediction": write_prediction_report,
}


def travel_table(model: MotionModel) -> Table:
    markers, breath_mm = model.markers, float(np.ptp(np.percentile(model.depths_mm, (5, 95))))
    moves_mm = breath_mm * markers.means(model.breathing.at(markers.points_mm))[0]
    return Table(
        "Each centroid's travel from exhale to a typical inhale, and the RMS error to expect from the model itself.",
        ("Structure", "Left (mm)", "Posterior (mm)", "Superior (mm)", "Model error (mm)"),
        [(name, *move, error) for name, move, error in zip(markers.names, moves_mm, model.errors_mm, strict=True)],
    )


def _planes(grid: Grid, point_mm: Array) -> dict[str, Grid]:
    return {name: slices.plane_through(name, point_mm, grid.corners_mm) for name in slices.PLANES}


def _row(views: list[tuple[str, Grid, Image]], caption: str) -> Picture:
    figure, panels, bar = slices.slice_figure(1, len(views))
    bar.remove()
    window = slices.grey_window(views[0][2])
    for axes, (title, plane, image) in zip(panels[0], views, strict=True):
        slices.draw_scan(axes, plane, image, (0, window[1]))
        axes.set_title(title)
    return picture(figure, caption, photo=True)


def _slices_picture(image: Image) -> Picture:
    grid, count = image.grid, min(image.grid.size[2], _MOST_SLICES)
    numbers = ((np.arange(count) + 0.5) * grid.size[2] / count).astype(int).tolist()
    views = [(f"Slice {z}", grid.crop((slice(z, z + 1), slice(None), slice(None))), image) for z in numbers]
    return _row(views, "reference.nrrd, in the planes in which it was acquired.")


def _signal_picture(times_s: Array, depths_mm: Array, caption: str) -> Picture:
    figure, panels = new_figure(1, 1, 2.2)
    panels[0, 0].plot(times_s, depths_mm, linewidth=0.7)
    panels[0, 0].set(xlabel="Time (s)", ylabel="Depth of breath (mm)")
    return picture(figure, caption)


def check_picture(run: ContouredRun, point_mm: Array, moving: str) -> Picture:
    def stretched(image: Image) -> Image:
        return Image(np.interp(image.array, slices.grey_window(image), (0, 1)).astype(np.float32), image.grid)

    reference, jacobian = stretched(run.reference), jacobian_determinant(run.check.field)
    warped = warp_image(stretched(run.check.moving), run.check.field, reference.grid, outside=0)
    masks = [run.structures.mask(segment) for segment in run.structures.segments[:_MOST_TRACES]]
    figure, panels, bar = slices.slice_figure(2, 3)
    for (upper, lower), (name, plane) in zip(panels.T, _planes(reference.grid, point_mm).items(), strict=True):
        slices.draw_overlay(upper, plane, reference, warped, (0, 1))
        slices.draw_outlines(upper, plane, masks)
        upper.set_title(name.capitalize())
        shown = lower.imshow(jacobian.on(plane, outside=1).array[0], cmap="RdBu_r", vmin=0, vmax=2)
    figure.colorbar(shown, bar, label="Jacobian")
    caption = (
        f"Above: the reference in magenta, and {moving} in green. Below: the local change of volume, which is at least "
        f"{jacobian.array.min():.2f}; 0 or less would be a fold."
    )
    return picture(figure, caption, photo=True)
