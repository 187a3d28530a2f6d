"""A trace alone: its breaths, its forecasts, and how other forecasters and other horizons compare."""

from collections.abc import Callable

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Trace
from organmotion.core.errors import InputError
from organmotion.core.metrics import Metrics
from organmotion.core.progress import Progress
from organmotion.prediction.settings import TraceSettings
from organmotion.prediction.trace_result import TraceForecast
from organmotion.signals.baselines import KernelForecaster, linear_forecasts
from organmotion.signals.breaths import direction_of_inhale, find_breaths
from organmotion.signals.forecast import Forecaster, longest_gap_s
from organmotion.signals.patterns import stride_of

SWEEP_S = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_COMPARED_S, _LEARNT_S = 300, 120
"""The sweep, and each other forecaster, take so much of the trace after `until_s` and before it."""
_SHORTEST_BREATH_S = 1.5
_LEAST_LEARNING_S, _USUAL_LEARNING_S, _LEAST_FORECASTS = 20, 60, 10


def study_trace(trace: Trace, settings: TraceSettings, progress: Progress) -> TraceForecast:
    times_s, horizon_s = trace.times_s, settings.horizon_s
    interval_s = float(np.median(np.diff(times_s)))
    first = _first_forecast(times_s, settings)
    with progress.stage("Finding the breaths", until=0.1):
        inhale, is_known = direction_of_inhale(trace, settings.inhale, progress.warn)
        breaths = find_breaths(trace, inhale)
        if breaths.period_s < _SHORTEST_BREATH_S:
            progress.warn(
                f"A period of {breaths.period_s:.1f} s is too short for breathing. Check the column and the times."
            )
        elif not is_known:
            progress.warn(
                f"The trace does not show clearly which way is inhale. It is taken to be {inhale}, which matters to "
                "the baseline and its drift. Give `inhale` to be sure."
            )

    def ours(part: Trace, ahead_s: float) -> tuple[Array, Array]:
        values, spreads = Forecaster(ahead_s, interval_s).follow(part.times_s, part.values)
        return values[:, 0], spreads

    start, stop = np.searchsorted(times_s, times_s[first] + np.array([-_LEARNT_S, _COMPARED_S]))
    with progress.stage("Forecasting", until=0.5):
        values, spreads = (each[first - start :] for each in ours(trace[start:], horizon_s))
        scores = _scores(trace, first, horizon_s, values, spreads)
        metrics = {("forecast", "", name): value for name, value in scores.items()}
        held = _scores(trace, first, horizon_s, trace.values[first:])
        metrics |= {("hold-last", "", name): value for name, value in held.items()}
    with progress.stage("Comparing horizons", until=0.85):
        part, n_learnt = trace[start:stop], first - start
        samples, learnt = (part.times_s, part.values), part[: n_learnt : stride_of(interval_s)]
        methods: dict[str, Callable[[float], Array]] = {
            "hold-last": lambda ahead_s: part.values,
            "linear": lambda ahead_s: linear_forecasts(*samples, ahead_s),
            "paper": lambda ahead_s: KernelForecaster(learnt.times_s, learnt.values, ahead_s).follow(*samples),
        }
        for ahead_s in progress.steps(sorted({*SWEEP_S, horizon_s})):
            found = {"forecast": _scores(part, n_learnt, ahead_s, *(own[n_learnt:] for own in ours(part, ahead_s)))}
            found |= {name: _scores(part, n_learnt, ahead_s, own(ahead_s)[n_learnt:]) for name, own in methods.items()}
            metrics |= {(name, f"{ahead_s:g}", key): value for name in found for key, value in found[name].items()}
    metrics |= {("breathing", "", name): value for name, value in breaths.figures.items()}
    return TraceForecast(
        settings=settings,
        inhale=inhale,
        trace=trace,
        breaths=breaths,
        arrays={"issued_s": times_s[first:], "values": values, "spreads": spreads},
        compared_until_s=float(part.times_s[-1]),
        metrics=Metrics(("method", "horizon_s", "metric"), metrics),
    )


def _first_forecast(times_s: Array, settings: TraceSettings) -> int:
    until_s = settings.until_s
    if until_s is None:
        until_s = times_s[0] + np.clip(np.ptp(times_s) / 2, _LEAST_LEARNING_S, _USUAL_LEARNING_S)
    first = int(np.searchsorted(times_s, until_s - 1e-6))
    n_scored = np.count_nonzero(times_s[first:] + max(*SWEEP_S, settings.horizon_s) <= times_s[-1])
    n_learnt = np.count_nonzero(times_s[:first] >= times_s[min(first, len(times_s) - 1)] - _LEARNT_S)
    if n_learnt * np.median(np.diff(times_s)) < 0.9 * _LEAST_LEARNING_S or n_scored < _LEAST_FORECASTS:
        raise InputError(
            f"The trace runs from {times_s[0]:.0f} to {times_s[-1]:.0f} s. It needs {_LEAST_LEARNING_S} s without a "
            f"long gap before {until_s:.0f} s to learn from, and a few seconds after it to forecast. Give another "
            "`until_s`, or a longer trace."
        )
    return first


def _scores(
    trace: Trace, first: int, horizon_s: float, forecasts: Array, spreads: Array | None = None
) -> dict[str, float]:
    """Of the forecasts from the sample `first` on, but for those whose moment lies in a gap or after the end."""
    times_s, gaps_s = trace.times_s, np.diff(trace.times_s)
    due_s = times_s[first:] + horizon_s
    longest_s = longest_gap_s(float(np.median(gaps_s)))
    is_seen = np.r_[0, gaps_s, np.inf][np.searchsorted(times_s, due_s - 1e-6)] <= longest_s
    if not is_seen.any():
        raise InputError("Every moment forecast lies in a gap of the trace. Give another `until_s`.")
    misses = np.abs(forecasts - np.interp(due_s, times_s, trace.values))[is_seen]
    scores = {"rmse": np.sqrt(np.square(misses).mean()), "mean_error": misses.mean()}
    scores["p95_error"] = np.percentile(misses, 95)
    if spreads is not None:
        scores["covered_percent"] = 100 * np.mean(misses <= spreads[is_seen])
        scores["median_interval"] = np.median(spreads[is_seen])
    return scores
