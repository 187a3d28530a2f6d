"""The forecasters that ours is compared with: a linear filter, and the kernel regression of the prediction paper.

Sections and equations are that paper's, which prediction/paper.py names.
"""

from collections import deque

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from organmotion.core.arrays import Array
from organmotion.signals.forecast import SignalForecast
from organmotion.signals.patterns import stride_of

_LINEAR_LAGS, _PATTERN_SCORES = 20, 3
_WIDTHS_TRIED = np.geomspace(0.003, 1, 16)


def linear_forecasts(times_s: Array, values: Array, horizon_s: float) -> Array:
    """The forecast from each sample by least squares on 20 lags, about 0.2 s apart, refitted on all the past."""
    interval_s = float(np.median(np.diff(times_s)))
    stride, moved = stride_of(interval_s), values - values[0]
    lags = np.interp(times_s[:, None] - stride * interval_s * np.arange(_LINEAR_LAGS), times_s, moved)
    rows = np.column_stack([lags, np.ones(len(lags))])
    examples, due_s = rows[::stride], times_s[::stride] + horizon_s
    grams = np.cumsum(examples[:, :, None] * examples[:, None], axis=0)
    grams += 1e-9 * (grams + 1e-12) * np.eye(rows.shape[1])
    sums = np.cumsum(examples * np.interp(due_s, times_s, moved)[:, None], axis=0)
    newest = np.searchsorted(due_s, times_s + 1e-6) - 1
    forecasts = values[0] + (rows * np.linalg.solve(grams, sums[..., None])[newest, :, 0]).sum(axis=1)
    return np.where(newest >= 2 * _LINEAR_LAGS, forecasts, values)


def kernel_regression(distances: Array, values: Array, width: float) -> Array:
    """The mean of `values`, weighted by a Gaussian kernel of their distances (equations 2 and 3).

    The weights are normalised in the log domain, so a query far from every sample gets the nearest one.
    """
    return softmax(-0.5 * np.square(distances / width), axis=-1) @ values


def cross_validated_width(samples: Array, values: Array, metric: str) -> float:
    """The kernel's width h, by 2-fold cross-validation (section 2.3.2). The folds are the two halves of the scan."""
    late, early = np.array_split(np.arange(len(samples)), 2)
    distances = cdist(samples[early], samples[late], metric)
    folds = ((distances, values[late], values[early]), (distances.T, values[early], values[late]))
    widths = _WIDTHS_TRIED * (np.median(distances) or 1)
    errors = [
        sum(np.abs(kernel_regression(apart, known, width) - wanted).sum() for apart, known, wanted in folds)
        for width in widths
    ]
    return float(widths[np.argmin(errors)])


class KernelForecaster:
    """The score `horizon_s` ahead, by kernel regression on the last three scores (section 2.3.2, equation 3).

    It learns nothing after training, and states no interval.
    """

    def __init__(self, times_s: Array, scores: Array, horizon_s: float) -> None:
        self._horizon_s, self._scale = horizon_s, scores.std() or 1.0
        self._lags_s = np.median(np.diff(times_s)) * np.arange(_PATTERN_SCORES)
        moments_s = times_s[(times_s >= times_s[_PATTERN_SCORES]) & (times_s + horizon_s <= times_s[-1])]
        self._patterns = np.interp(moments_s[:, None] - self._lags_s, times_s, scores) / self._scale
        self._outcomes = np.interp(moments_s + horizon_s, times_s, scores)
        self._width = cross_validated_width(self._patterns, self._outcomes, "euclidean")
        self._recent: deque[tuple[float, float]] = deque(maxlen=_PATTERN_SCORES)

    def update(self, time_s: float, weights: Array) -> SignalForecast:
        self._recent.append((time_s, weights[0]))
        score = self.follow(*np.transpose(self._recent))[-1]
        # Equation 4: the DVF is the score times the PCA mode, plus once the mean.
        return SignalForecast(time_s + self._horizon_s, np.array([score, 1]), np.nan, 0.0)

    def follow(self, times_s: Array, scores: Array) -> Array:
        """The forecast from each sample of a recording."""
        patterns = np.interp(times_s[:, None] - self._lags_s, times_s, scores) / self._scale
        batches = np.array_split(patterns, len(patterns) // 500 + 1)
        return np.concatenate(
            [kernel_regression(cdist(own, self._patterns), self._outcomes, self._width) for own in batches]
        )
