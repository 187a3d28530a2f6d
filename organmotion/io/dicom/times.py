"""When each frame was taken, and in which order."""

from collections.abc import Sequence

import numpy as np
from pydicom.valuerep import DT, TM

from organmotion.core.arrays import Array
from organmotion.core.cine import past_midnight
from organmotion.io.dicom.frames import Frame
from organmotion.io.dicom.scan import reading

MILLISECOND_TAGS = ("TriggerTime", "NominalCardiacTriggerDelayTime", "FrameTimeVector", "FrameTime")
_ACQUISITION_TAGS = ("FrameAcquisitionDateTime", "FrameReferenceDateTime", "AcquisitionDateTime", "AcquisitionTime")
_DOUBTFUL_TAGS = ("ContentTime", "SeriesTime")
_FASTEST_CINE_S = 0.05


def stamps_s(frames: Sequence[Frame]) -> list[dict[str, float]]:
    """What the time tags of each frame of one slice say, the most trusted first. The frames come in `order_of`.

    A converter writes its own clock into some tags, and those are left out.
    """
    times_s = {tag: _times_s(frames, tag) for tag in (*_ACQUISITION_TAGS, *MILLISECOND_TAGS, *_DOUBTFUL_TAGS)}
    times_s = {tag: own for tag, own in times_s.items() if not np.isnan(own).all()}
    if len(frames) > 1:
        study_s = _times_s(frames, "StudyTime")
        for tag in times_s.keys() & _ACQUISITION_TAGS if np.ptp(study_s) > 0 else ():
            if np.allclose(times_s[tag], study_s, rtol=0, atol=1):
                del times_s[tag]
        for tag in times_s.keys() & _DOUBTFUL_TAGS:
            if _is_time_of_writing(times_s[tag], study_s, frames):
                del times_s[tag]
    return [{tag: float(own[number]) for tag, own in times_s.items()} for number in range(len(frames))]


def acquired_s(frames: Sequence[Frame]) -> Array:
    """The times of day by the first tag of acquisition that all of them have, or NaN."""
    each = (_times_s(frames, tag) for tag in _ACQUISITION_TAGS)
    return past_midnight(next((own for own in each if not np.isnan(own).any()), np.full(len(frames), np.nan)))


def order_of(frames: Sequence[Frame]) -> list[tuple[float, ...]]:
    """A sort key for each frame, for when no time tag is fine enough: the clock, then the scanner's counters."""
    keys = []
    for frame, time_s in zip(frames, np.nan_to_num(acquired_s(frames)), strict=True):
        # In a file of many frames, the temporal index may start anew.
        is_alone = int(frame.dataset.get("NumberOfFrames") or 1) == 1
        tags = ["SeriesNumber", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber"]
        tags.insert(1 if is_alone else 4, "TemporalPositionIndex")
        with reading(frame.path):
            keys.append((float(time_s), *(float(frame.get(tag, 0)) for tag in tags), frame.index))
    return keys


def _is_time_of_writing(times_s: Array, study_s: Array, frames: Sequence[Frame]) -> bool:
    """Whether the times are those at which the files were written, and not those of acquisition."""
    clocks_s = study_s, _times_s(frames, "InstanceCreationTime")
    if any(np.ptp(clock_s) > 0 and np.allclose(times_s, clock_s, rtol=0, atol=1) for clock_s in clocks_s):
        return True
    times_s, is_counted = past_midnight(times_s), len(set(order_of(frames))) == len(frames)
    return bool(np.median(np.diff(np.sort(times_s))) < _FASTEST_CINE_S or (is_counted and (np.diff(times_s) < 0).any()))


def _times_s(frames: Sequence[Frame], tag: str) -> Array:
    with reading(frames[0].path.parent):
        return np.array([_seconds(tag, frame.get(tag), frame.index) for frame in frames])


def _seconds(tag: str, value: str | None, index: int) -> float:
    """A time tag's value in seconds. Dates are left out: scanners do not always advance them at midnight."""
    if value is None:
        return np.nan
    if tag == "FrameTimeVector":
        return float(np.sum(np.array(value, float, ndmin=1)[: index + 1])) / 1000
    if tag in MILLISECOND_TAGS:
        return float(value) * (index if tag == "FrameTime" else 1) / 1000
    try:
        moment = DT(value) if tag.endswith("DateTime") else TM(str(value).replace(":", ""))
    except ValueError:  # an anonymiser's placeholder; another tag may serve
        return np.nan
    return 3600 * moment.hour + 60 * moment.minute + moment.second + moment.microsecond / 1e6
