"""Forecasting breathing signals a fraction of a second ahead, with a forecaster that keeps learning."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from organmotion.core.arrays import Array
from organmotion.core.checks import check_range
from organmotion.core.errors import InputError

LONGEST_HORIZON_S = 2.0
GAP_IN_INTERVALS = 1.6
"""Samples further apart than this have lost one between them."""
COVERAGE = 0.95
_PAST_S = 4.0
_MOST_LAGS = 24
_EXAMPLES = 1400
_LEAST_EXAMPLES = 40
_HALF_LIFE_S = 60.0
_RIDGE = 1e-4
_LOCAL_RIDGE = 1e-2
_NEIGHBOURS = 0.08
_SCORES = 400
_FORECAST_IN_TRAINING = 700
"""The last samples of a recording are also forecast, which calibrates the 95% interval."""


@dataclass(frozen=True, eq=False)
class SignalForecast:
    time_s: float
    values: Array
    spread: float
    """The first signal is expected within this of its forecast, 95 times in 100. Infinite until that is known."""
    surprise: float
    """How far the newest sample lay from what was forecast for it, in units of that forecast's spread."""


class Forecaster:
    """Ridge regression on the last seconds, corrected by a local regression on the most similar moments seen.

    Samples need not be evenly spaced: the past is resampled by time, and nothing is learnt across a gap.
    The past of the first signal decides which moments are similar.
    Until it has learnt enough, it holds the last value.
    """

    def __init__(self, horizon_s: float, interval_s: float, n_signals: int = 1) -> None:
        check_range("horizon_s", horizon_s, 0, LONGEST_HORIZON_S)
        check_range("interval_s", interval_s, 1e-3, 10)
        self.horizon_s, self._interval_s = horizon_s, interval_s
        step_s = interval_s * np.ceil(_PAST_S / interval_s / (1.5 * _MOST_LAGS))
        self._lags_s = step_s * np.arange(int(np.clip(round(_PAST_S / step_s), 3, _MOST_LAGS)))
        n_features = len(self._lags_s) + 2 * (n_signals - 1) + 1
        self._features, self._changes = np.zeros((_EXAMPLES, n_features)), np.zeros((_EXAMPLES, n_signals))
        self._learnt_s, self._misses = np.zeros(_EXAMPLES), np.zeros(_EXAMPLES)
        self._n_learnt = 0
        self._scores: deque[float] = deque(maxlen=_SCORES)
        self._history: deque[Array] = deque(maxlen=int((self._lags_s[-1] + horizon_s) / interval_s * 1.5) + 6)
        self._waiting: deque[tuple[SignalForecast, Array, Array, float]] = deque()
        self._unbroken_since_s = self._clock_s = 0.0

    def train(self, times_s: Array, values: Array) -> None:
        """Learn from a recording, [sample] or [sample, signal], but for samples that are not numbers. Then `reset`."""
        known = np.flatnonzero(np.isfinite(values.reshape(len(values), -1)).all(axis=1))[-_EXAMPLES:]
        for left, index in zip(range(len(known), 0, -1), known, strict=True):
            self._step(float(times_s[index]), values[index], forecasts=left <= _FORECAST_IN_TRAINING)
        self.reset()

    def reset(self) -> None:
        """Forget the recent past but keep what was learnt, so that the next sample may have any time."""
        self._history.clear()

    def update(self, time_s: float, values: ArrayLike) -> SignalForecast:
        """Take the newest sample, and forecast `horizon_s` past it."""
        return self._step(time_s, values, forecasts=True)

    def _step(self, time_s: float, values: ArrayLike, *, forecasts: bool) -> SignalForecast:
        now = np.atleast_1d(np.asarray(values, float))
        if not np.isfinite([time_s, *now]).all() or (self._history and time_s <= self._history[-1][0]):
            raise InputError(f"The sample at {time_s:g} s is not a number, or is not later than the one before it.")
        if not self._history or time_s - self._history[-1][0] > GAP_IN_INTERVALS * self._interval_s:
            self._unbroken_since_s = time_s
            self._waiting.clear()
        self._history.append(np.r_[time_s, now])
        self._clock_s += self._interval_s
        history = np.array(self._history)
        surprise = self._learn(history)

        past = _resampled(history, time_s - self._lags_s)
        features = np.r_[1, now[0], -np.diff(past[:, 0]), past[:2, 1:].ravel()]
        ready = forecasts and self._n_learnt >= _LEAST_EXAMPLES
        change, scale = self._regress(features) if ready else (0 * now, np.inf)
        known = ready and len(self._scores) >= _LEAST_EXAMPLES
        spread = scale * float(np.quantile(self._scores, COVERAGE, method="higher")) if known else np.inf
        forecast = SignalForecast(time_s + self.horizon_s, now + change, spread, surprise)
        if time_s - self._unbroken_since_s >= self._lags_s[2]:
            self._waiting.append((forecast, features, now, scale))
        return forecast

    def _learn(self, history: Array) -> float:
        """Add an example for each forecast whose time has come. Returns the largest `surprise` among them."""
        surprise = 0.0
        while self._waiting and self._waiting[0][0].time_s <= history[-1, 0] + 0.05 * self._interval_s:
            forecast, features, then, scale = self._waiting.popleft()
            outcome = _resampled(history, np.array([forecast.time_s]))[0]
            miss = abs(outcome[0] - forecast.values[0])
            slot = self._n_learnt % _EXAMPLES
            self._features[slot], self._changes[slot] = features, outcome - then
            self._learnt_s[slot], self._misses[slot] = self._clock_s, miss if scale < np.inf else np.nan
            self._n_learnt += 1
            if 0 < scale < np.inf:
                self._scores.append(miss / scale)
            if forecast.spread > 0:
                surprise = max(surprise, miss / forecast.spread)
        return surprise

    def _regress(self, query: Array) -> tuple[Array, float]:
        """The change over the horizon, and the size of the misses at similar moments."""
        count = min(self._n_learnt, _EXAMPLES)
        features, changes = self._features[:count], self._changes[:count]
        recency = 0.5 ** ((self._clock_s - self._learnt_s[:count]) / _HALF_LIFE_S)
        centred = features - query
        centred[:, 0] = 1  # so that the intercept is the forecast
        spreads = np.maximum(features.std(axis=0), 1e-12)
        spreads[2 : len(self._lags_s) + 1] = spreads[2]
        centred[:, 1:] /= spreads[1:]
        overall = _ridge(centred, changes, recency, _RIDGE)

        distances = np.square(centred[:, 1:5]) @ (1, 1, 0.5, 0.25)
        rank = min(max(int(_NEIGHBOURS * count), _LEAST_EXAMPLES), count - 1)
        near = recency * np.exp(-distances / max(np.partition(distances, rank)[rank], 1e-12))
        local = _ridge(centred, changes - centred @ overall, near, _LOCAL_RIDGE)
        misses = self._misses[:count]
        forecast = np.isfinite(misses)  # the rest were learnt before any forecast was made
        scale = (
            near[forecast] @ misses[forecast] / near[forecast].sum() if near[forecast].any() else changes[:, 0].std()
        )
        return overall[0] + local[0], float(scale)


def _ridge(features: Array, targets: Array, weights: Array, strength: float) -> Array:
    """By hand, since this runs for each live sample, where scikit-learn's 0.5 ms a call and its import are felt."""
    weighted = features.T * (weights / weights.sum())
    penalty = np.diag(np.r_[1e-12, np.full(features.shape[1] - 1, strength)])
    return np.linalg.solve(weighted @ features + penalty, weighted @ targets)


def _resampled(history: Array, times_s: Array) -> Array:
    """[time, signal] from rows of (time, signals...). Before the first row, it holds."""
    return np.column_stack([np.interp(times_s, history[:, 0], signal) for signal in history.T[1:]])
