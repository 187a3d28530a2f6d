"""Forecasting from a trace alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from organmotion.api.cines import TraceLike
from organmotion.api.job import job
from organmotion.core.cine import Trace
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.progress import Progress
from organmotion.io.images import PathLike
from organmotion.io.traces import read_trace
from organmotion.kernels.slabs import one_blas_thread
from organmotion.prediction.settings import TraceSettings
from organmotion.prediction.trace_result import TraceForecast
from organmotion.prediction.trace_study import study_trace
from organmotion.runs.record import content_hash

_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S, _LONGEST_S = 0.015, 1.0, 12 * 3600


@job
def predict_trace(
    trace: TraceLike,
    out: PathLike | None = None,
    *,
    settings: TraceSettings | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **keywords: Any,
) -> TraceForecast:
    """Measure a trace's breaths, learn from it until `until_s`, and forecast it from there, still learning.

    A path may end in `#COLUMN`. The first five minutes of forecasts are repeated over a sweep of horizons, beside
    hold-last, a linear filter and the paper's forecaster.
    """
    progress, settings = progress or Progress(), TraceSettings.of(settings, **keywords)
    with progress.stage("Reading", until=0.05):
        whole = trace if isinstance(trace, Trace) else read_trace(trace, warn=progress.warn)
    if len(whole.times_s) < 2:
        raise InputError("The trace has under two samples. Give half a minute of breathing or more.")
    if (interval_s := float(np.median(np.diff(whole.times_s)))) > _LONGEST_INTERVAL_S:
        raise InputError(f"The trace's samples are {interval_s:g} s apart, which cannot show breathing. Give seconds.")
    if len(whole.times_s) * interval_s > _LONGEST_S:
        raise InputError(f"The trace is longer than the limit of {_LONGEST_S // 3600} hours. Give a part of it.")
    if (step := int(np.ceil(_SHORTEST_INTERVAL_S / interval_s))) > 1:
        progress.warn(f"The trace has {1 / interval_s:.0f} samples a second. One in {step} is used.")
    with one_blas_thread():
        result = study_trace(whole[::step], settings, progress)
    return replace(result, input_hashes={"trace": content_hash(Grid((1, 1, 1)), whole.times_s, whole.values)})
