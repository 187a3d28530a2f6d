"""Forecasting breathing signals a fraction of a second ahead, with a forecaster that keeps learning."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from organmotion.core.arrays import Array, Mask
from organmotion.core.checks import check_range
from organmotion.core.errors import InputError
from organmotion.signals.patterns import LARGEST, PAST_STEPS, PatternRegression, patterns_of, stride_of

LONGEST_HORIZON_S = 2.0
_COVERAGE = 0.96
"""Of past misses. They come in runs, so this holds about 95% of those to come."""
_LESSON_STEPS = 8
"""It learns from its newest forecasts once in so many steps."""
_LEAST_EXAMPLES, _LEAST_SCORES, _SCORES = 24, 40, 400
_TRAINING_S = 240
_JOINED_GAP_S = 1.0
"""After a longer gap, the past is joined on as if the gap had been this long."""
_UNIT_S, _RECENT_S = 60.0, 2.5
_NOISE = (0.05, 1.5, 0.3, 0.6)
"""An example's noise variance: a floor, and its growth with the expected miss, the squared miss and the roughness."""
_RECENT_SHARE = 0.4
"""Of the interval's size. The rest comes from the misses at similar moments."""
_LEAST_MISS = 0.02
_SPIKE = 8
"""A change of more than this many usual ones counts as no more than that in the usual change."""
_HOLD, _STILL = 3.0, 0.2
"""A forecast change is halved once hold-last misses `_HOLD` times less than it, or than `_STILL` units."""


def longest_gap_s(interval_s: float) -> float:
    """The longest time between two samples that can be bridged: one may be lost, or several of a fast signal."""
    return 2.4 * stride_of(interval_s) * interval_s


@dataclass(frozen=True, eq=False)
class SignalForecast:
    time_s: float
    values: Array
    spread: float
    """The first signal is expected within this of its forecast, 95 times in 100. Infinite until that is known."""
    surprise: float
    """How far the newest sample lay from what was forecast for it, in units of that forecast's spread."""
    misses: Array | None = None
    """Recent misses [miss, signal], each scaled to how hard this moment is to forecast."""

    def radii(self, vectors: Array) -> Array:
        """The 95% radius of each quantity that is the signals times `vectors` [signal, quantity, axis]."""
        if self.misses is None:
            return np.full(vectors.shape[1], self.spread) * np.maximum(np.linalg.norm(vectors[0], axis=1), 1e-12)
        return np.sqrt(_covering(np.square(np.tensordot(self.misses, vectors, 1)).sum(axis=2)))


class Forecaster:
    """Forecasts each signal's change from the pattern of the last seconds, by Gaussian process regression.

    It is causal, and learns from each forecast once its moment has come. A large miss, as in a cough, counts little.
    Patterns are relative to the present value and the usual depth of breath, so baseline drift does not disturb it.
    Samples need not be evenly spaced. Until it has learnt enough, and in a breath-hold, it holds the last value.
    Give the signal that shows the breath best first.
    """

    def __init__(self, horizon_s: float, interval_s: float, n_signals: int = 1) -> None:
        check_range("horizon_s", horizon_s, 0, LONGEST_HORIZON_S)
        check_range("interval_s", interval_s, 1e-3, 10)
        self.horizon_s, self._interval_s = horizon_s, interval_s
        self._stride = stride_of(interval_s)
        self._step_s = self._stride * interval_s
        self._regression = PatternRegression(n_signals)
        self._past = np.zeros((0, 2 + n_signals))
        """Rows of the time on its own clock, the count of gaps so far, and the signals."""
        self._made = np.zeros(0, _forecast_record(n_signals))
        self._scores, self._bound = np.zeros((0, n_signals)), np.inf
        """Recent misses over their expected size, and the 95th percentile of the first signal's."""
        self._units, self._lifelong_units = np.full((2, n_signals), 1e-12)
        self._count, self._prepared_count, self._last_s, self._learnt_until_s = 0, 0, -np.inf, -np.inf

    def train(self, times_s: Array, values: Array) -> None:
        """Learn from a recording, [sample] or [sample, signal], but for samples that are not numbers. Then `reset`."""
        known = np.isfinite(values.reshape(len(values), -1)).all(axis=1) & (times_s > times_s[-1] - _TRAINING_S)
        self.follow(times_s[known], values[known])
        self.reset()

    def reset(self) -> None:
        """Keep what was learnt, and let the next sample have any time."""
        self._last_s = -np.inf

    def update(self, time_s: float, values: ArrayLike) -> SignalForecast:
        """Take the newest sample, and forecast `horizon_s` past it."""
        made = self._take(*self._checked(np.array([time_s], float), values))[0]
        misses = made["size"] * self._scores if self._bound < np.inf else None
        values, spread = made["values"].copy(), float(made["spread"])
        return SignalForecast(time_s + self.horizon_s, values, spread, float(made["surprise"]), misses)

    def follow(self, times_s: Array, values: Array) -> tuple[Array, Array]:
        """The forecasts [sample, signal] and the spreads that `update` would give for each sample, but much sooner."""
        times_s, values = self._checked(times_s, values)
        forecasts, spreads, lesson = np.empty_like(values), np.empty(len(values)), _LESSON_STEPS * self._stride
        for start, stop in pairwise(sorted({0, *range(-self._count % lesson, len(values), lesson), len(values)})):
            made = self._take(times_s[start:stop], values[start:stop])
            forecasts[start:stop], spreads[start:stop] = made["values"], made["spread"]
        return forecasts, spreads

    def prepare(self) -> None:
        """Learn now what the next sample would have to wait for. It changes no forecast."""
        if self._count > self._prepared_count and self._count % (_LESSON_STEPS * self._stride) == 0:
            self._learn()
            self._prepared_count = self._count

    def _checked(self, times_s: Array, values: ArrayLike) -> tuple[Array, Array]:
        values = np.asarray(values, float).reshape(len(times_s), len(self._units))
        is_good = np.isfinite(times_s) & np.isfinite(values).all(axis=1) & (np.diff(times_s, prepend=self._last_s) > 0)
        if not is_good.all():
            bad_s = times_s[is_good.argmin()]
            raise InputError(f"The sample at {bad_s:g} s is not a number, or is not later than the one before it.")
        return times_s, values

    def _take(self, times_s: Array, values: Array) -> Array:
        """The records of the forecasts from some samples, between which no lesson is due."""
        self.prepare()
        made: Array = np.zeros(len(times_s), self._made.dtype)
        made["issued_s"] = issued_s = self._remember(times_s, values)
        made["is_example"] = (self._count + np.arange(len(made))) % self._stride == 0
        self._count += len(made)
        past = self._at(issued_s[:, None] - self._step_s * PAST_STEPS) - values.T[..., None]
        made["then"], made["units"], made["pace"] = values, self._units, np.abs(past[..., 2]).T
        made["pattern"] = patterns_of(past / self._units[:, None, None])
        changes, similar_misses = self._regression.predict(made["pattern"])
        made["is_ready"] = is_ready = len(self._regression) >= _LEAST_EXAMPLES
        made["change"], made["expected"] = is_ready * changes * self._units, similar_misses
        self._made = np.concatenate([self._made, made])
        made = self._made[-len(made) :]

        outcomes, is_whole = self._outcomes(self._made)
        due_s = self._made["issued_s"] + self.horizon_s - 0.05 * self._interval_s
        age_s = issued_s[:, None] - due_s
        recent = (age_s >= 0) * np.maximum(1 - age_s / _RECENT_S, 0) * is_whole
        recent /= np.maximum(recent.sum(axis=1, keepdims=True), 1e-12)
        moved = outcomes[:, 0] - self._made["then"][:, 0]
        own, held = recent @ np.abs(moved - self._made["change"][:, 0]), recent @ np.abs(moved)
        trust = 1 / (1 + (np.maximum(own, _STILL * self._units[0]) / (_HOLD * held + 1e-3 * self._units[0])) ** 4)
        made["values"] = values + trust[:, None] * made["change"]

        misses = np.abs(outcomes[:, 0] - self._made["values"][:, 0])
        lately = np.where(recent.any(axis=1), recent @ misses / self._units[0], 1)
        sizes = (similar_misses + _LEAST_MISS) ** (1 - _RECENT_SHARE) * (lately + _LEAST_MISS) ** _RECENT_SHARE
        made["size"], made["spread"] = sizes * self._units[0], sizes * self._units[0] * self._bound
        newest = np.searchsorted(due_s, issued_s, "right") - 1
        usual = np.maximum(self._made["spread"][newest], self._units[0] / 2)  # or the end of each pause would surprise
        made["surprise"] = (newest >= 0) * is_whole[newest] * misses[newest] / usual
        return made

    def _remember(self, times_s: Array, values: Array) -> Array:
        """Add samples to the past. Returns their times on the forecaster's own clock."""
        gaps_s, longest_s = np.diff(times_s, prepend=self._last_s), longest_gap_s(self._interval_s)
        steps = np.column_stack([np.minimum(gaps_s, max(_JOINED_GAP_S, longest_s)), gaps_s > longest_s])
        rows = np.hstack([self._past[-1:, :2].sum(axis=0) + steps.cumsum(axis=0), values])
        self._past, self._last_s = np.vstack([self._past, rows]), times_s[-1]
        return rows[:, 0]

    def _at(self, clock_s: Array) -> Array:
        """[signal, ...]. Before the first sample and after the last, it holds."""
        return np.array([np.interp(clock_s, self._past[:, 0], signal) for signal in self._past.T[2:]])

    def _outcomes(self, made: Array) -> tuple[Array, Mask]:
        """What came of each forecast, as [forecast, signal], and whether no samples were lost about then."""
        due_s = made["issued_s"] + self.horizon_s
        ends_s = (made["issued_s"] - 1.9 * self._step_s, due_s - 0.05 * self._interval_s)
        before, after = np.interp(ends_s, self._past[:, 0], self._past[:, 1])
        # A sample that is a little early stands for the moment due, so that no later sample changes the outcome.
        shown_s = self._past[np.searchsorted(self._past[:, 0], ends_s[1]).clip(max=len(self._past) - 1), 0]
        return self._at(np.minimum(due_s, shown_s)).T, before == after

    def _learn(self) -> None:
        """Learn from the forecasts whose moment has come since the last lesson, and forget what is too old."""
        now_s, lesson = self._past[-1, 0], _LESSON_STEPS * self._stride
        issued_s, until_s = self._made["issued_s"], now_s - self.horizon_s + 0.05 * self._interval_s
        made = self._made[(issued_s > self._learnt_until_s) & (issued_s <= until_s) & self._made["is_example"]]
        outcomes, is_whole = self._outcomes(made)
        made, outcomes = made[is_whole], outcomes[is_whole]
        if len(made) and self._count > lesson:  # the first ones were made before the units were known
            changes = ((outcomes - made["then"]) / made["units"]).clip(-LARGEST, LARGEST)
            misses = np.abs(changes - made["change"] / made["units"])[:, 0]
            roughness = np.abs(np.diff(made["pattern"][:, :7])).mean(axis=1)
            expected = np.where(made["is_ready"], made["expected"], 0.5)
            noise = np.dot(_NOISE, [np.ones(len(made)), expected, np.square(misses), np.square(roughness)])
            self._regression.learn(made["pattern"], changes, misses, noise)
            scores = (outcomes - made["values"]) / made["size"][:, None]
            self._scores = np.vstack([self._scores, scores[made["is_ready"]]])[-_SCORES:]
            if len(self._scores) >= _LEAST_SCORES:
                self._bound = float(_covering(np.abs(self._scores[:, 0])))

        paces, share = self._made["pace"][-lesson:], lesson / self._count
        pace = np.minimum(paces, _SPIKE * np.maximum(self._units, np.median(paces, axis=0))).mean(axis=0)
        self._lifelong_units += share * (pace - self._lifelong_units)
        self._units += max(share, lesson * self._interval_s / _UNIT_S) * (pace - self._units)
        self._units = np.maximum(self._units, self._lifelong_units / 3 + 1e-12)  # a long breath-hold leaves them usable
        self._learnt_until_s, self._made = until_s, self._made[issued_s > until_s - _RECENT_S]
        self._past = self._past[
            max(np.searchsorted(self._past[:, 0], now_s - PAST_STEPS.max() * self._step_s) - 1, 0) :
        ]


def _forecast_record(n_signals: int) -> np.dtype:
    """What is kept of a forecast until it has been learnt from.

    `then` are the signals, `pace` their change over the last two steps, and `units` the usual such change. `change` is
    the regression's and `values` the forecast. `expected` is the miss at similar moments in `units`, and `size` the
    miss to expect of this one.
    """
    n_features = patterns_of(np.zeros((n_signals, 0, len(PAST_STEPS)))).shape[1]
    return np.dtype(
        [(name, float) for name in ("issued_s", "expected", "size", "spread", "surprise")]
        + [(name, float, (n_signals,)) for name in ("then", "pace", "units", "change", "values")]
        + [("pattern", float, (n_features,)), ("is_example", bool), ("is_ready", bool)],
        align=True,
    )


def _covering(misses: Array) -> Array:
    """The size within which a further miss lies 95 times in 100, along the first axis."""
    rank = min(int(np.ceil(_COVERAGE * (len(misses) + 1))), len(misses)) - 1
    return np.partition(misses, rank, axis=0)[rank]
