"""The report of a fit: which signals drive this patient's motion best, and where the model errs."""

import math

import numpy as np

from organmotion.report import surrogate_pictures as pictures
from organmotion.report.figures import report_style
from organmotion.report.page import Block, Marked, Section, Table, write_report
from organmotion.surrogate.plan import Plan
from organmotion.surrogate.result import ModelRun, SurrogateRun


def scope(run: ModelRun) -> str:
    """What the motion covers."""
    return (
        "The model moves a whole volume, in 3D."
        if run.is_3d
        else "Motion through the plane of the slice is not measured."
    )


@report_style()
def write_surrogate_report(run: SurrogateRun, plan: Plan) -> None:
    results = run.record.results
    sections = [
        Section("The models", _summary(run), _ranking_table(run), pictures.heatmaps(run), pictures.errors_in_time(run)),
        Section("The signals", *pictures.edge_signals(run, plan), pictures.components(run), _variance_table(run)),
        Section("The motion", _range_table(run), pictures.registration(run, plan)),
        *([Section("Contours from the planning scan", *_planning(run))] if run.planning_images else []),
        *([Section("How many training frames it takes", pictures.sweep(run))] if run.sweep else []),
        Section("The frames", f"Their times come from {results['time_source']}.", _frames_table(run)),
    ]
    source = f" · signals from a {results['surrogate_plane']} slice" if results["surrogate_plane"] else ""
    motion = "Series of volumes" if run.is_3d else f"{results['plane'].capitalize()} cine"
    subtitle = f"{motion}{source} · {run.settings.preset} preset"
    write_report(run, "Surrogate models", subtitle, sections)


def _summary(run: SurrogateRun) -> str:
    best, *_, none = run.ranking
    seconds = np.ptp(run.times_s[run.building_frames])
    return (
        f"The chosen model is “{run.title()}”. In {len(run.test_frames)} test frames it errs by {best.mean_mm:.2f} mm "
        f"on average, against {none.mean_mm:.2f} mm with no model. The models were fitted and ranked on the "
        f"{len(run.building_frames)} frames ({seconds:.0f} s) before those. Errors are measured against our own "
        f"registration of each frame with frame {run.reference_frame}, not against a known truth. {scope(run)}"
    )


def _ranking_table(run: SurrogateRun) -> Table:
    target = run.record.results["target"]
    columns = ["Signals", "Building (mm)", "Mean (mm)", "95th percentile", "Deepest inhale"]
    columns += [f"{target}: mean", "95th percentile", "Deepest inhale"] * (target is not None)
    figures = np.array([score[1 : len(columns)] for score in run.ranking])
    rows = []
    for score, own in zip(run.ranking, figures, strict=True):
        marks = np.select([own > figures[-1], own == np.fmin.reduce(figures)], ["bad", "good"], "")
        rows.append((run.title(score.model), *map(Marked, own, marks)))
    training = "the whole building set"
    if run.settings.is_paper:
        training = f"up to {run.settings.training_frames} frames, as the mean of four folds"
    return Table(
        "Ranked by “Building”, the cross-validated error within the building set; a derivative must win by 5%. The "
        f"other columns are field errors in the test frames, after training on {training}. The deepest inhale is "
        f"frame {run.record.results['deepest_inhale_frame']}. Green is the least, and red is worse than no model.",
        columns,
        rows,
    )


def _variance_table(run: SurrogateRun) -> Table:
    explained = run.record.results["explained_variance"]
    sources = {"intensity": "Intensities", "cp": "Control points"}
    rows = [(title, *(100 * explained[f"{name}{n}"] for n in (1, 2, 3))) for name, title in sources.items()]
    return Table("The variance that each component explains.", ("Of", "PC1 (%)", "PC2 (%)", "PC3 (%)"), rows, 1)


def _range_table(run: SurrogateRun) -> Table:
    results = run.record.results
    rows = [(kind.capitalize(), range_mm) for kind, range_mm in results["edge_ranges_mm"].items()]
    if results["target"] is not None:
        across = None if run.is_3d else np.abs(run.fitted.space.grid.axes[:, 2]).argmax()
        for axis, name in reversed(list(enumerate(("left to right", "front to back", "head to foot")))):
            rows.append(
                (f"{results['target']}, {name}", math.nan if axis == across else results["target_range_mm"][axis])
            )
    return Table("Over all the frames used. A target is followed by its centre.", ("What", "Range (mm)"), rows, 1)


def _planning(run: SurrogateRun) -> tuple[Block, ...]:
    rows = [(name, *shift_mm, math.hypot(*shift_mm)) for name, shift_mm in run.planning_shifts_mm.items()]
    caption = "How far each centre moved from the scan to the reference frame" + (
        "." if run.is_3d else ", in its plane."
    )
    return pictures.planning(run), Table(caption, ("Structure", "Left", "Back", "Head", "In all (mm)"), rows, 1)


def _frames_table(run: SurrogateRun) -> Table:
    rows = []
    for name in dict.fromkeys(row["set"] for row in run.frames):
        own = [row for row in run.frames if row["set"] == name]
        flagged, least = sum(bool(row["flags"]) for row in own), min(float(row["similarity"]) for row in own)
        rows.append((name.capitalize(), len(own), int(own[0]["frame"]), int(own[-1]["frame"]), flagged, least))
    return Table(
        "frames.csv has each frame. A registration's similarity is 1 for a perfect match.",
        ("Set", "Frames", "First", "Last", "Flagged", "Least similarity"),
        rows,
    )
