"""Breathing from an external trace, such as a belt or a marker block. It needs no numba.

A trace shows neither the target nor whether its own device has slipped. What it cannot show widens the interval.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Trace
from organmotion.core.errors import InputError, SettingError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.prediction.breathing import LaggedDepth
from organmotion.prediction.model import MotionModel
from organmotion.prediction.sources.base import RMS_TO_95, BreathingSource, DriftUpdate, Measurement, Recording
from organmotion.signals.breaths import Turns, direction_of_inhale, find_breaths

_LEAST_CORRELATION = 0.8
_UNSEEN_SHARE, _UNSEEN_DRIFT_MM = 0.08, 0.6
"""The RMS motion of a target that a trace misses: a share of the breath, and a drift after one minute, which grows with
the root of time. They are round figures from recordings of lung targets with their traces, and of liver targets."""
_ANOTHER_CLOCK_S = 7200
_BREATH, _RIPPLE, _MOST_SLIP, _MOST_SCATTER = 0.3, 0.05, 0.3, 0.1
"""Shares of a usual breath: the least swing of a breath and of a ripple, the most slip, and of exhale's scatter."""
_USUAL_SIZES = (0.75, 1.35)
_SLOW_RIPPLE_S, _MOST_RIPPLES, _SMOOTHING_S = 0.9, 3, 0.3
_EXHALING_S, _LONGEST_HOLD_S, _LONGEST_GAP_S = 2.0, 60.0, 1.0
_FLAT, _LONGEST_FLAT_S = 0.002, 2.0
"""A device has stopped if it stays within this share of a breath for this long. Recorded patients did for 1.1 s."""


class SlipWatch:
    """Compares a trace's last breaths with those of training.

    If their exhale level or their size has changed, then either the breath has or the device has slipped. The trace
    cannot tell which, so the depth is in doubt by the difference between the two.
    """

    def __init__(self, times_s: Array, depths_mm: Array) -> None:
        self._breath_mm = float(np.ptp(np.percentile(depths_mm, (5, 95))))
        self._jump_mm_s = 2 * np.abs(np.diff(depths_mm) / np.diff(times_s)).max()
        self._last = self._flat = (-np.inf, np.inf)
        seen = [self._follow(*sample) for sample in zip(times_s.tolist(), depths_mm.tolist(), strict=True)]
        levels_mm, sizes_mm = np.transpose(seen[len(seen) // 4 :])
        self._level_mm, self._size_mm = np.median(levels_mm), np.median(sizes_mm)
        self._scatter_mm = min(levels_mm.std(), _MOST_SCATTER * self._breath_mm)
        self._last = self._flat = (-np.inf, np.inf)

    def update(self, time_s: float, depth_mm: float) -> tuple[float, bool]:
        """The doubt in the depth in mm, and whether the trace can be followed at all."""
        level_mm, size_mm = self._follow(time_s, depth_mm)
        gain = np.clip(size_mm / self._size_mm, *_USUAL_SIZES) * self._size_mm / size_mm
        slip_mm = np.sqrt(max((level_mm - self._level_mm) ** 2 - self._scatter_mm**2, 0))
        # The level was seen up to two breaths ago. If it is creeping away, it has crept on since.
        creep_mm = np.diff(self._troughs_mm).sum() * np.sign(level_mm - self._level_mm)
        doubt_mm = float(slip_mm + np.clip(creep_mm, 0, slip_mm) + abs((gain - 1) * (depth_mm - level_mm)))
        least_s = 0 if self._troughs_mm else _EXHALING_S  # until then the first exhale may not have ended
        is_breathing = least_s <= time_s - self._breathed_s < _LONGEST_HOLD_S and self._n_ripples <= _MOST_RIPPLES
        return doubt_mm, is_breathing and slip_mm < _MOST_SLIP * self._breath_mm

    def _start_again(self, depth_mm: float) -> None:
        """After a gap, a flat line or a jump that no breath could make, nothing is known until a breath is seen."""
        self._turns, self._ripples = Turns(_BREATH * self._breath_mm), Turns(_RIPPLE * self._breath_mm)
        self._troughs_mm, self._sizes_mm = deque[float](maxlen=2), deque[float](maxlen=3)
        self._peak_mm = self._breathed_s = self._ripple_s = -np.inf
        self._smooth_mm, self._n_ripples = depth_mm, 0

    def _follow(self, time_s: float, depth_mm: float) -> tuple[float, float]:
        """The least depth of the last two breaths and since, and the median size of the last three."""
        step_s, step_mm = time_s - self._last[0], abs(depth_mm - self._last[1])
        self._last = (time_s, depth_mm)
        if abs(depth_mm - self._flat[1]) > _FLAT * self._breath_mm:
            self._flat = self._last
        is_jump = step_mm > max(self._jump_mm_s * step_s, _BREATH * self._breath_mm)
        if is_jump or step_s > _LONGEST_GAP_S or time_s - self._flat[0] > _LONGEST_FLAT_S:
            self._start_again(depth_mm)
        if turn := self._turns.update(time_s, depth_mm):
            self._n_ripples = 0
            if not self._turns.is_rising:
                self._peak_mm, self._breathed_s = turn[1], time_s
            elif self._peak_mm > -np.inf:  # the first trough may be just where the stream began
                self._troughs_mm.append(turn[1])
                self._sizes_mm.append(self._peak_mm - turn[1])
        lowest_mm = depth_mm if self._turns.is_rising else self._turns.extreme[1]
        # Breaths too small to count look like a hold, but are slower than the heart: the device may have come loose.
        self._smooth_mm += (depth_mm - self._smooth_mm) * -np.expm1(-step_s / _SMOOTHING_S)
        if ripple := self._ripples.update(time_s, self._smooth_mm):
            self._n_ripples += ripple[0] - self._ripple_s > _SLOW_RIPPLE_S
            self._ripple_s = ripple[0]
        sizes_mm = sorted(self._sizes_mm) or [self._breath_mm]
        return min([lowest_mm, *self._troughs_mm]), sizes_mm[len(sizes_mm) // 2]


class TraceSource(BreathingSource):
    def __init__(
        self, model: MotionModel, calibration: Array, lagged: LaggedDepth, range_mm: Array, systematic_error_mm: float
    ) -> None:
        """`calibration` is the gain and the offset from the trace's value to the depth."""
        self._calibration, self._lagged = calibration, lagged
        self.range_mm, self._set_up_error_mm = range_mm, systematic_error_mm
        self._watch, self._breath_mm = SlipWatch(model.times_s, model.depths_mm), model.breath_mm
        self._errors_mm, self._trained_s = model.errors_mm, float(model.times_s[-1])
        self._per_depth = np.linalg.norm(model.points.means(model.breathing.at(model.points.points_mm))[0], axis=1)
        self._imaged_s: float | None = None

    def measure(self, sample: float | Image, time_s: float) -> Measurement:
        if isinstance(sample, Image):
            raise InputError("This model follows a trace. Give its value, or train a model without a trace.")
        if not np.isfinite(depth_mm := float(np.polyval(self._calibration, sample))):
            raise InputError(f"The trace's value at {time_s:g} s is not a number.")
        if self._imaged_s is None:
            self._imaged_s = self._trained_s if 0 < time_s - self._trained_s < _ANOTHER_CLOCK_S else time_s
        doubt_mm, is_followed = self._watch.update(time_s, depth_mm)
        squares_mm2 = np.square(self._errors_mm) * (1 + (depth_mm / self._breath_mm) ** 2)
        squares_mm2 += _UNSEEN_DRIFT_MM**2 * max(time_s - self._imaged_s, 0) / 60 + self._set_up_error_mm**2
        # A slip is a bias, so all of it is added to the interval.
        errors_mm = np.sqrt(squares_mm2) + self._per_depth * doubt_mm / RMS_TO_95
        unknown = () if is_followed else ("baseline",)
        return Measurement(time_s, self._lagged.weights(time_s, depth_mm), unknown, errors_mm)

    def take_drift(self, update: DriftUpdate) -> None:
        self._imaged_s = update.line.states[-1].time_s


class TraceRecording(Recording):
    kind, sample_name = "cine-prediction", "sample"
    warm_up_s = 30.0

    def __init__(self, trace: Trace, model: MotionModel) -> None:
        self._values, self.times_s = trace.values, trace.times_s
        self.check_interval(float(np.median(np.diff(self.times_s))), model)

    def sample(self, index: int) -> float:
        return float(self._values[index])


def fit_calibration(signal: Trace, depths: Trace) -> tuple[Array, float]:
    """The gain and offset that turn `signal` into the cine's `depths`, and the RMS error to expect of that.

    The residual is of the depth alone, and of the frames that were fitted, so it is not all that the trace misses.
    """
    shared = (signal.times_s >= depths.times_s[0]) & (signal.times_s <= depths.times_s[-1])
    values, wanted = signal.values[shared], np.interp(signal.times_s[shared], depths.times_s, depths.values)
    is_shared = len(values) >= len(signal.values) / 2 and np.ptp(values)
    if not is_shared or abs(correlation := np.corrcoef(values, wanted)[0, 1]) < _LEAST_CORRELATION:
        raise InputError("The trace does not follow the cine. Put both on one clock, with `trace_offset_s`.")
    gain = np.copysign(wanted.std() / values.std(), correlation)
    error_mm = max(np.std(gain * values - wanted), _UNSEEN_SHARE * np.ptp(np.percentile(wanted, (5, 95))))
    return np.array([gain, wanted.mean() - gain * values.mean()]), float(error_mm)


def with_known_inhale(trace: Trace, inhale: str | None, progress: Progress) -> Trace:
    """For a model without a cine. A trace whose direction is neither stated nor clear is refused."""
    inhale, is_known = direction_of_inhale(trace, inhale, progress.warn)
    if not is_known:
        raise SettingError(
            "The trace does not show which way is inhale, and the wrong way would open the gate at the wrong end of "
            "the breath. Give `inhale=up` or `inhale=down`, or a `cine`."
        )
    progress.warn(
        f"Without a cine, the set-up is not corrected, and the usual breath is taken to be the 4D scan's. The trace "
        f"goes {inhale} at inhale."
    )
    return replace(trace, inhale=inhale)


def calibration_by_range(trace: Trace, phase_depths_mm: Array) -> tuple[Array, float]:
    """The gain and offset with which the trace's mean breath spans the phases, and the RMS error to expect of that."""
    breaths, ends_mm = find_breaths(trace, trace.inhale or "up"), [phase_depths_mm.min(), phase_depths_mm.max()]
    line = np.polyfit([breaths.exhales.mean(), breaths.inhales.mean()], ends_mm, 1)
    return line, float(np.hypot(_UNSEEN_SHARE * np.ptp(ends_mm), line[0] * breaths.exhales.std()))
