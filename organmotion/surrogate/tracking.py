"""A later cine, tracked into a run folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Cine
from organmotion.core.progress import Progress
from organmotion.runs.motion_run import write_reference
from organmotion.runs.record import RunRecord
from organmotion.runs.tables import write_table
from organmotion.signals.flags import warn_of_flags
from organmotion.surrogate.result import (
    FRAME_COLUMNS,
    TRACKING_KIND,
    ModelRun,
    write_columns,
)
from organmotion.surrogate.save import cine_hash
from organmotion.surrogate.storage import write_fitted
from organmotion.surrogate.tracker import Tracker


def track_into(
    folder: Path, run: ModelRun, tracker: Tracker, cine: Cine, external: Mapping[str, Array], progress: Progress
) -> RunRecord:
    signals, flags, centroids = [], [], []
    for frame in progress.steps(range(len(cine))):
        time_s = float(cine.times_s[frame])
        estimate = tracker.step(cine.frame(frame), time_s, {name: values[frame] for name, values in external.items()})
        signals.append(estimate.signals)
        flags.append(estimate.flags)
        centroids += [(frame, time_s, name, *centre_mm) for name, centre_mm in estimate.centroids_mm.items()]
    hashes = write_reference(folder, run.motion) | {"cine": cine_hash(cine)}
    write_fitted(replace(run.fitted, models=(tracker.model,)), folder)
    columns = {name: np.array([values[name] for values in signals]) for name in signals[0]}
    write_columns(folder / "signals.csv", range(len(cine)), cine.times_s, columns)
    rows = ((frame, time_s, "tracked", " ".join(flags[frame])) for frame, time_s in enumerate(cine.times_s))
    write_table(folder / "frames.csv", FRAME_COLUMNS, rows)
    write_table(folder / "centroids.csv", ("frame", "time_s", "structure", "x_mm", "y_mm", "z_mm"), centroids)
    warn_of_flags(flags, "frames", progress)
    results = {"model": tracker.model.name, "time_source": cine.time_source, "times_s": cine.times_s.tolist()}
    settings = {"model": tracker.model.name, "fitted_with": run.record.settings}
    return RunRecord(TRACKING_KIND, settings, hashes, results, progress.warnings, progress.timings_s)
