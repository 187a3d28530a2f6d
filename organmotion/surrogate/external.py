"""Signals from other devices, at the surrogate frames' times."""

import re
from collections.abc import Mapping

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Trace
from organmotion.core.errors import InputError, SettingError
from organmotion.signals.names import CONTROL_POINTS, INTENSITY, RATE, WINDOWS_MM
from organmotion.signals.timing import newest_sample
from organmotion.surrogate.models import NO_MODEL

_TAKEN = (*WINDOWS_MM, *CONTROL_POINTS, *INTENSITY, NO_MODEL, "frame", "time_s")
_LONGEST_GAP_S = 1.0


def external_values(traces: Mapping[str, Trace], times_s: Array) -> dict[str, Array]:
    """The newest sample at each time, as a live reading would be."""
    values = {}
    for name, trace in traces.items():
        if name in _TAKEN or name.endswith(RATE) or not re.fullmatch(r"\w[\w -]{0,39}", name):
            raise SettingError(f"{name!r} cannot name an external signal. Choose another plain word, such as belt.")
        newest = newest_sample(trace.times_s, times_s).clip(min=0)
        if (gaps := np.flatnonzero(abs(times_s - trace.times_s[newest]) > _LONGEST_GAP_S)).size:
            raise InputError(
                f"The signal {name!r} has no sample near {times_s[gaps[0]]:.1f} s of the cine, which lasts until "
                f"{times_s[-1]:.1f} s; the signal runs from {trace.times_s[0]:.1f} to {trace.times_s[-1]:.1f} s. "
                "Line them up with `signal_offset_s`, or give a signal that covers the cine."
            )
        values[name] = trace.values[newest]
    return values
