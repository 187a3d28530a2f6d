"""The single breaths of a trace, and what they show: period, amplitude, baseline drift, regularity and direction."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array
from organmotion.core.cine import Trace
from organmotion.core.errors import InputError

_SIGNS = {"up": 1, "down": -1}
"""Which way a trace goes at inhale, and the sign that turns it upward."""
_SMOOTHING_S, _WINDOW_S = 0.15, 8.0
_LEAST_SWING = 0.25
"""Of the usual swing within a window, which neither holds nor spikes decide. A smaller one is not a breath."""
_LONGEST_GAP_S = 1.0
_FEWEST_BREATHS = 3
_LONGEST_FREE_BREATH_S = 10
_REGULAR_WITHIN = 0.25
_EVEN_DWELL, _CLEAR_DWELL, _CLEAR_VOTE = 0.47, 0.6, 0.85


class Turns:
    """Finds the troughs and peaks of a signal as it arrives. A turn counts once the signal has come back by `swing`."""

    def __init__(self, swing: float) -> None:
        self._swing, self.is_rising = swing, False
        self.extreme = (np.nan, np.inf)
        """The time and the value of the least value since the last peak, or if rising the greatest since the trough."""

    def update(self, time_s: float, value: float) -> tuple[float, float] | None:
        """The turn that this sample confirms, if any. Troughs and peaks alternate, from a trough."""
        turn, back = self.extreme, (self.extreme[1] - value) * (1 if self.is_rising else -1)
        if back < 0 or back > self._swing:
            self.extreme = (time_s, value)
        if back <= self._swing:
            return None
        self.is_rising = not self.is_rising
        return turn


@dataclass(frozen=True, eq=False)
class Breaths:
    """Each whole breath, from one inhale to the next, in the trace's own unit and sign."""

    starts_s: Array
    periods_s: Array
    exhales: Array
    inhales: Array
    """The mean of its two ends."""
    dwells: Array
    """The share of its time that is spent nearer exhale than inhale."""

    @property
    def amplitudes(self) -> Array:
        return np.abs(self.inhales - self.exhales)

    @property
    def period_s(self) -> float:
        """The median. So is `amplitude`, which is from peak to trough."""
        return float(np.median(self.periods_s))

    @property
    def amplitude(self) -> float:
        return float(np.median(self.amplitudes))

    @property
    def baseline(self) -> Array:
        """The slope per second and the intercept of a line through the levels at exhale."""
        times_s = self.starts_s + self.periods_s / 2
        slope, middle = np.polyfit(times_s - times_s.mean(), self.exhales, 1)
        return np.array([slope, middle - slope * times_s.mean()])

    @property
    def is_regular(self) -> Array:
        """Whether each breath's period and amplitude are both within a quarter of the median."""
        ratios = np.array([self.periods_s / self.period_s, self.amplitudes / self.amplitude])
        return np.abs(ratios - 1).max(axis=0) <= _REGULAR_WITHIN

    @property
    def figures(self) -> dict[str, float]:
        """A CV is the standard deviation over the mean."""
        return {
            "count": len(self.periods_s),
            "period_s": self.period_s,
            "period_cv_percent": 100 * self.periods_s.std() / self.periods_s.mean(),
            "amplitude": self.amplitude,
            "amplitude_cv_percent": 100 * self.amplitudes.std() / self.amplitudes.mean(),
            "drift_per_min": 60 * self.baseline[0],
            "regular_percent": 100 * self.is_regular.mean(),
        }


def find_breaths(trace: Trace, inhale: str = "up") -> Breaths:
    """A breath with a gap of over a second in it is left out. A trace with fewer than three breaths is refused."""
    sign, times_s, gaps_s = _SIGNS[inhale], trace.times_s, np.diff(trace.times_s)
    interval_s = float(np.median(gaps_s))
    smooth = ndimage.gaussian_filter1d(sign * trace.values, _SMOOTHING_S / interval_s, mode="nearest")
    fine = ndimage.gaussian_filter1d(sign * trace.values, _SMOOTHING_S / 3 / interval_s, mode="nearest")
    window = max(round(_WINDOW_S / interval_s), 2)
    swings = ndimage.maximum_filter1d(smooth, window) - ndimage.minimum_filter1d(smooth, window)
    turns = Turns(_LEAST_SWING * np.percentile(swings, 70) + 1e-9 * np.abs(smooth).max())
    found = [
        turn[0] for sample in zip(times_s.tolist(), smooth.tolist(), strict=True) if (turn := turns.update(*sample))
    ]
    at = np.searchsorted(times_s, found)
    rows = []
    for start, trough, stop in zip(at[1::2], at[2::2], at[3::2], strict=False):
        if gaps_s[start:stop].max() <= max(_LONGEST_GAP_S, 2 * interval_s):
            low, ends = fine[start:stop].min(), fine[[start, stop]]
            middles = (low + np.where(np.arange(start, stop) < trough, *ends)) / 2
            dwell = np.average(fine[start:stop] < middles, weights=gaps_s[start:stop])
            rows.append((times_s[start], times_s[stop] - times_s[start], sign * low, sign * ends.mean(), dwell))
    if len(rows) < _FEWEST_BREATHS:
        raise InputError(
            f"The trace must show {_FEWEST_BREATHS} whole breaths, and shows {len(rows)}. Give free breathing."
        )
    return Breaths(*np.transpose(rows))


def direction_of_inhale(trace: Trace, stated: str | None, warn: Callable[[str], object]) -> tuple[str, bool]:
    """Which way the trace goes at inhale, and whether that is known: from the user, the file, or nearly every breath.

    Free breathing rests longest at exhale. That is not so in every patient, so only a clear case is relied on.
    """
    dwells = (breaths := find_breaths(trace)).dwells
    dwells, likely = (dwells, "up") if np.median(dwells) >= _EVEN_DWELL else (1 - dwells, "down")
    is_clear = bool(np.median(dwells) >= _CLEAR_DWELL and np.mean(dwells > 0.5) >= _CLEAR_VOTE)
    is_clear &= breaths.period_s <= _LONGEST_FREE_BREATH_S  # breath-holds may be at either end
    if not (stated := stated or trace.inhale):
        return likely, is_clear
    if is_clear and stated != likely:
        warn(f"Inhale is taken to be {stated}, but the trace rests longest there, as at exhale. Check `inhale`.")
    return stated, True
