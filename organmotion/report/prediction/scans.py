"""The reports of a simulated scan, a reconstruction and carried contours."""

import numpy as np

from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.prediction.runs import ContouredRun
from organmotion.prediction.scans import ReconstructionRun, SimulationRun
from organmotion.report import slices
from organmotion.report.figures import new_figure, picture, report_style
from organmotion.report.page import Picture, Section, write_report
from organmotion.report.prediction.pictures import check_picture, planes_through, signal_picture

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
    planes = planes_through(reference.grid, reference.grid.centre_mm)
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
            signal_picture(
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
