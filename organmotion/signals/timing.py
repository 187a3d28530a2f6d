"""Interpolation and time derivatives of a sampled signal. Nothing is interpolated across a pause in the samples.

Values are [sample] or [sample, signal]. The causal functions use only samples at or before each moment.
"""

from itertools import pairwise

import numpy as np

from organmotion.core.arrays import Array, Mask

PAUSE_IN_INTERVALS = 3.5
_RECENT_S = 0.75
_SAME_MOMENT_S = 1e-4


def n_recent(interval_s: float) -> int:
    """How many of the newest samples the causal functions look at."""
    return max(int(_RECENT_S / interval_s) + 1, 3)


def causal_rate(times_s: Array, values: Array, interval_s: float) -> Array:
    """At each sample, the slope of a parabola through the recent ones. It is 0 at the first after a pause."""
    return _recent_parabolas(times_s, values, np.arange(len(times_s)), interval_s)[0]


def causal_values(times_s: Array, values: Array, at_s: Array, interval_s: float) -> Array:
    """The newest sample, extrapolated by up to one interval along the parabola through the recent ones."""
    newest = newest_sample(times_s, at_s).clip(min=0)
    slope, bend = _recent_parabolas(times_s, values, newest, interval_s)
    ahead_s = (at_s - times_s[newest]).clip(0, interval_s).reshape(-1, *[1] * (values.ndim - 1))
    return values[newest] + ahead_s * (slope + ahead_s * bend)


def spline_values(times_s: Array, values: Array, at_s: Array, interval_s: float, derivative: int = 0) -> Array:
    """A cubic spline through each stretch between pauses, held at its ends. It is not causal."""
    from scipy.interpolate import CubicSpline  # slow to import

    result = np.zeros((len(at_s), *values.shape[1:]))
    newest = newest_sample(times_s, at_s).clip(min=0)
    for start, stop in pairwise([0, *(np.flatnonzero(_pauses(times_s, interval_s)) + 1), len(times_s)]):
        own = (newest >= start) & (newest < stop)
        if stop - start > 1:
            spline = CubicSpline(times_s[start:stop], values[start:stop])
            result[own] = spline(at_s[own].clip(times_s[start], times_s[stop - 1]), derivative)
        elif not derivative:
            result[own] = values[start]
    return result


def is_covered(times_s: Array, at_s: Array, interval_s: float) -> Mask:
    """Which moments lie on a sample, or between two with no pause."""
    newest = newest_sample(times_s, at_s)
    is_between = np.r_[~_pauses(times_s, interval_s), False][newest]
    return (newest >= 0) & (is_between | (at_s - times_s[newest] <= _SAME_MOMENT_S))


def newest_sample(times_s: Array, at_s: Array) -> Array:
    """The index of the last sample at or before each moment, or −1 if there is none."""
    return np.searchsorted(times_s, at_s + _SAME_MOMENT_S, side="right") - 1


def _pauses(times_s: Array, interval_s: float) -> Mask:
    return np.diff(times_s) > PAUSE_IN_INTERVALS * interval_s


def _recent_parabolas(times_s: Array, values: Array, newest: Array, interval_s: float) -> tuple[Array, Array]:
    """The linear and quadratic coefficients, in time from the `newest` samples. Two samples give a line."""
    stretch = np.r_[0, np.cumsum(_pauses(times_s, interval_s))]
    recent = newest[:, None] - np.arange(n_recent(interval_s))
    counts = (recent >= 0) & (stretch[recent.clip(min=0)] == stretch[newest, None])
    recent = recent.clip(min=0)
    design = (times_s[recent] - times_s[newest, None])[..., None] ** np.arange(3) * counts[..., None]
    design *= np.arange(3) < counts.sum(axis=1)[:, None, None]
    coefficients = np.einsum("npr,nr...->pn...", np.linalg.pinv(design), values[recent])
    return coefficients[1], coefficients[2]
