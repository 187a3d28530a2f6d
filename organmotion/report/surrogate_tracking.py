"""The report of a saved model on a later cine."""

import numpy as np

from organmotion.report.figures import new_figure, picture, report_style
from organmotion.report.page import Picture, Section, Table, report_page
from organmotion.report.surrogate import scope
from organmotion.signals.flags import FLAGS, SURROGATE_FLAGS
from organmotion.surrogate.result import Tracking


@report_style()
def tracking_report(run: Tracking) -> str:
    summary = (
        f"The model “{run.title()}” followed {len(run.times_s)} frames, each from that frame and earlier ones alone. "
        f"The motion was not measured again, so this run has no error figures. {scope(run)}"
    )
    counts = [(flag, sum(flag in row.flags for row in run.frames), FLAGS[flag]) for flag in SURROGATE_FLAGS]
    flags = Table("frames.csv has each frame.", ("Flag", "Frames", "Meaning"), counts)
    sections = [Section("The estimates", summary, flags, *_signal_pictures(run), _range_table(run))]
    return report_page(run, "Surrogate model on a later cine", run.title(), sections)


def _signal_pictures(run: Tracking) -> list[Picture]:
    if not (names := run.fitted.model().signals):
        return []
    figure, panels = new_figure(len(names), 1, 1.8)
    flagged = np.array([bool(row.flags) for row in run.frames])
    for (axes,), name in zip(panels, names, strict=True):
        axes.plot(run.times_s, run.signals[name], linewidth=1)
        axes.plot(run.times_s[flagged], run.signals[name][flagged], "o", color="C5", markersize=4)
        axes.set(ylabel=name, xlabel="Time (s)")
    return [picture(figure, "The model's signals. Red dots are flagged frames.")]


def _range_table(run: Tracking) -> Table:
    return Table(
        "The range of each structure's centre, in mm. centroids.csv has each frame.",
        ("Structure", "Left to right", "Front to back", "Head to foot"),
        [(name, *np.ptp(run.centroids_mm(name), axis=0)) for name in run.tracked_structures],
        1,
    )
