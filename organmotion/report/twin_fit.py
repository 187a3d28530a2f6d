"""The report of a wave fitted to measured motion."""

import numpy as np

from organmotion.report.figures import BASELINE_COLOUR, COLOURS, new_figure, picture, report_style
from organmotion.report.page import Marked, Picture, Section, Table, write_report
from organmotion.twin.fitting.compare import SMOOTHING_MM
from organmotion.twin.fitting.result import AGREEMENT, FITTED, MEASURED, FitRun

_CURVES = {
    "Mean displacement (mm)": ("mean_mm", "sd_mm"),
    "Maximum displacement (mm)": ("max_mm", None),
    "Mean log-Jacobian": ("log_jacobian_mean", None),
}


@report_style()
def write_fit_report(run: FitRun) -> None:
    wave, settings, metrics = run.wave, run.record.settings, run.metrics
    values = (wave.amplitude_mm, wave.wavelength_mm, wave.speed_mm_s, 60 / wave.cycle_s(0), wave.quiet_share)
    columns = ("Form", "Amplitude (mm)", "Wavelength (mm)", "Speed (mm/s)", "Waves a minute", "Quiet share")
    form = "contraction only" if wave.contraction_only else "in and out"
    fitted = Table(
        "To build a twin with it: " + " ".join(f"--set {name}={value}" for name, value in run.twin_settings.items()),
        (*columns, "Decay (1/mm)"),
        [(form, *values, wave.decay_per_mm)],
        (0, 1, 1, 2, 1, 2, 4),
    )
    rows = [
        (title, Marked(metrics[name], "good" if metrics[name] <= limit else "bad"), limit)
        for title, (name, limit) in zip(_CURVES, AGREEMENT.items(), strict=True)
    ]
    about = (
        f"Within the {run.organ}, the fitted motion is {metrics['rmse_mm']:.2f} mm (RMS) from the measured one; no "
        f"motion at all is {metrics['no_wave_rmse_mm']:.2f} mm from it. Both are smoothed by {SMOOTHING_MM:g} mm first."
    )
    if settings["method"]:
        about += (
            f" The measured motion is our own registration ({settings['method']}), which misses part of the motion "
            "where the images have no detail. The wave itself is fitted to the images."
        )
    caption = "The largest difference in any phase, and the agreement that the paper reports for its own twins."
    sections = [
        Section("The fitted wave", fitted),
        Section(
            "Against the measured motion",
            about,
            Table(caption, ("Measure", "Difference", "Paper"), rows, 3),
            _curves(run),
        ),
    ]
    if settings["per_phase"]:
        each = list(enumerate(run.record.results["amplitudes_mm"]))
        caption = "The wave keeps its length, and takes the height and place that fit each phase alone."
        sections.append(Section("Phase by phase", Table(caption, ("Phase", "Amplitude (mm)"), each)))
    write_report(run, "Fitted wave", f"{run.organ.capitalize()} · {len(run.statistics) // 2} phases", sections)


def _curves(run: FitRun) -> Picture:
    figure, panels = new_figure(1, len(_CURVES))
    for axes, (title, (column, spread)) in zip(panels[0], _CURVES.items(), strict=True):
        for name, colour in ((MEASURED, BASELINE_COLOUR), (FITTED, COLOURS[0])):
            rows = [row for row in run.statistics if row["structure"] == name]
            values = np.array([float(row[column]) for row in rows])
            axes.plot(values, color=colour, marker=".", label=name)
            if spread:
                sds = np.array([float(row[spread]) for row in rows])
                axes.fill_between(range(len(rows)), values - sds, values + sds, color=colour, alpha=0.12, linewidth=0)
        axes.set(title=title, xlabel="Phase", ylim=(0, 1.1 * axes.get_ylim()[1]) if column.endswith("_mm") else None)
    panels[0, 0].legend()
    return picture(figure, f"Over the {run.organ}'s voxels. The bands are one standard deviation.")
