"""Tracking a whole recorded cine, one frame at a time."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Cine
from organmotion.core.progress import Progress
from organmotion.signals.flags import warn_of_flags
from organmotion.surrogate.result import SurrogateModel, TrackedCentroid, TrackedFrame, Tracking, by_frame, cine_hash
from organmotion.surrogate.settings import TrackingSettings


def track_cine(
    run: SurrogateModel, cine: Cine, external: Mapping[str, Array], settings: TrackingSettings, progress: Progress
) -> Tracking:
    tracker, signals, frames, centroids = run.tracker(settings.model), [], [], []
    for frame, time_s in enumerate(progress.steps(cine.times_s.tolist())):
        estimate = tracker.step(cine.frame(frame), time_s, {name: values[frame] for name, values in external.items()})
        signals.append(estimate.signals)
        frames.append(TrackedFrame(frame, time_s, "tracked", " ".join(estimate.flags)))
        centroids += [TrackedCentroid(frame, time_s, name, *mm.tolist()) for name, mm in estimate.centroids_mm.items()]
    warn_of_flags([row.flags.split() for row in frames], "frames", progress)
    hashes = {role: digest for role, digest in run.input_hashes.items() if role in ("image", "segmentation")}
    return Tracking(
        settings=replace(settings, model=tracker.model.name),
        fitted_with=run.settings,
        input_hashes=hashes | {"cine": cine_hash(cine)},
        reference=run.reference,
        structures=run.structures,
        times_s=cine.times_s,
        time_source=cine.time_source,
        fitted=replace(run.fitted, models=(tracker.model,)),
        model=tracker.model.name,
        signal_table=by_frame(cine.times_s, {name: np.array([one[name] for one in signals]) for name in signals[0]}),
        frames=frames,
        centroids=centroids,
    )
