"""Breathing from an external trace, such as a belt or a marker block. It needs no numba."""

from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Trace
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.prediction.breathing import LaggedDepth
from organmotion.prediction.model import MotionModel
from organmotion.prediction.sources.base import BreathingSource, Measurement, Recording

_LEAST_CORRELATION = 0.8


@dataclass(eq=False)
class TraceSource(BreathingSource):
    calibration: Array
    """The gain and the offset from the trace's value to the depth."""
    lagged: LaggedDepth
    range_mm: Array
    systematic_error_mm: float

    def measure(self, sample: float | Image, time_s: float) -> Measurement:
        if isinstance(sample, Image):
            raise InputError("This model follows a trace. Give its value, or train a model without a trace.")
        return Measurement(time_s, self.lagged.weights(time_s, float(np.polyval(self.calibration, sample))))


class TraceRecording(Recording):
    kind, sample_name = "cine-prediction", "sample"

    def __init__(self, trace: Trace, model: MotionModel) -> None:
        self._values, self.times_s = trace.values, trace.times_s
        self.check_interval(float(np.median(np.diff(self.times_s))), model)

    def sample(self, index: int) -> float:
        return float(self._values[index])


def fit_calibration(signal: Trace, depths: Trace) -> tuple[Array, float] | None:
    """The gain and offset that turn `signal` into `depths`, and the RMS residual. None unless they correlate well."""
    shared = (signal.times_s >= depths.times_s[0]) & (signal.times_s <= depths.times_s[-1])
    values, wanted = signal.values[shared], np.interp(signal.times_s[shared], depths.times_s, depths.values)
    if len(values) < len(signal.values) / 2 or not np.ptp(values):
        return None
    correlation = np.corrcoef(values, wanted)[0, 1]
    gain = np.copysign(wanted.std() / values.std(), correlation)
    line = np.array([gain, wanted.mean() - gain * values.mean()])
    return (line, float(np.std(gain * values - wanted))) if abs(correlation) >= _LEAST_CORRELATION else None


def calibration_by_range(trace: Trace, phase_depths_mm: Array, progress: Progress) -> Array:
    """The gain and offset with which the trace's average breath spans the phases, as a 4D scan shows the average."""
    from scipy.signal import find_peaks  # slow to import

    prominence = 0.3 * np.ptp(np.percentile(trace.values, (5, 95)))
    ends = [trace.values[find_peaks(sign * trace.values, prominence=prominence)[0]] for sign in (-1, 1)]
    if not all(map(len, ends)):
        raise InputError("The trace shows no whole breath. Give free breathing.")
    ends_of_breath = [end.mean() for end in ends]
    progress.warn("Without a cine, the set-up is not corrected, and the usual breath is taken to be the 4D scan's.")
    if np.median(trace.values) > np.average(ends_of_breath, weights=(0.45, 0.55)):
        progress.warn("The trace stays longest at its top, as breathing does at exhale. Check that inhale is upward.")
    return np.polyfit(ends_of_breath, [phase_depths_mm.min(), phase_depths_mm.max()], 1)
