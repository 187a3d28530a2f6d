"""What callers may pass as a cine, as volumes over time or as an external signal. It needs no numba."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk
from numpy.typing import ArrayLike

from organmotion.core.checks import check_range
from organmotion.core.cine import DAY_S, Cine, ImageSeries, Trace
from organmotion.core.errors import InputError, NoTimingError, SettingError, warn_user
from organmotion.core.progress import Progress
from organmotion.io.cine.frames import LONGEST_INTERVAL_S, SHORTEST_INTERVAL_S, timed, timed_volumes
from organmotion.io.cine.read import are_volumes, choose_plane, cine_from_sitk, read_cines, read_volumes
from organmotion.io.images import PathLike, series_from_sitk
from organmotion.io.notes import Warn
from organmotion.io.traces import read_times, read_trace
from organmotion.surrogate.settings import SurrogateSettings

CineLike: TypeAlias = PathLike | sitk.Image | Cine
SeriesLike: TypeAlias = PathLike | sitk.Image | ImageSeries
TimesLike: TypeAlias = PathLike | ArrayLike
TraceLike: TypeAlias = PathLike | Trace


def as_cines(
    cine: CineLike, frame_interval_s: float | None = None, times: TimesLike | None = None, *, warn: Warn = warn_user
) -> list[Cine]:
    """A cine for each plane. Times that cannot show breathing, such as milliseconds taken for seconds, are refused."""
    cines = _as_timed(cine, frame_interval_s, times, warn)
    for one in cines:
        if len(one) > 2 and not SHORTEST_INTERVAL_S <= round(one.interval_s, 6) <= LONGEST_INTERVAL_S:
            raise NoTimingError(
                f"By {one.time_source}, the frames are {one.interval_s:.4g} s apart, which cannot show breathing. "
                "Give `frame_interval_s`, or `times` in seconds."
            )
    return cines


def _as_timed(cine: CineLike, frame_interval_s: float | None, times: TimesLike | None, warn: Warn) -> list[Cine]:
    times_s = read_times(times) if isinstance(times, str | Path) else times
    if isinstance(cine, str | Path):
        return read_cines(cine, frame_interval_s, times_s, warn=warn)
    if not isinstance(cine, Cine):
        return [cine_from_sitk(cine, frame_interval_s, times_s)]
    again = timed(cine.frames, cine.grid, cine.times_s, cine.time_source, frame_interval_s, times_s)
    return [cine if frame_interval_s is None and times_s is None else again]


def surrogate_and_motion(
    cine: CineLike,
    motion: SeriesLike | None,
    settings: SurrogateSettings,
    progress: Progress,
    times: TimesLike | None = None,
) -> tuple[Cine, ImageSeries]:
    """The surrogate cine and the series to model, on one clock.

    Of interleaved planes, the sagittal one gives the signals and another the motion, unless the settings choose.
    """
    interval_s, delay_s, motion_plane = settings.frame_interval_s, settings.motion_delay_s, settings.motion_plane
    cines = as_cines(cine, interval_s, times, warn=progress.warn)
    surrogate, moving = choose_plane(cines, settings.plane), None
    if motion is not None and motion_plane is None:
        moving = _as_volumes(motion, settings.volume_interval_s, progress)
    if moving is None and settings.volume_interval_s is not None:
        raise SettingError("`volume_interval_s` is for a series of volumes, given as `motion`.")
    is_same_path = isinstance(motion, str | Path) and isinstance(cine, str | Path) and Path(motion) == Path(cine)
    if moving is None and isinstance(motion, str | Path | sitk.Image | Cine) and not is_same_path:
        moving = choose_plane(as_cines(motion, interval_s, times, warn=progress.warn), motion_plane)
    if moving is None:
        moving = _modelled_plane(cines, surrogate, settings, progress)
    elif delay_s is None and surrogate.clock_s is not None and moving.clock_s is not None:
        delay_s = (moving.clock_s - surrogate.clock_s + DAY_S / 2) % DAY_S - DAY_S / 2
    elif delay_s is None and (moving.times_s[0] == surrogate.times_s[0] or moving.clock_s is not None):
        progress.warn("The motion is taken to start with the cine. If it started later, give `motion_delay_s`.")
    if delay_s and moving is surrogate:
        raise SettingError("`motion_delay_s` is for another slice, or volumes. Give `motion`, or leave it out.")
    return surrogate, replace(moving, times_s=moving.times_s + delay_s) if delay_s else moving


def _as_volumes(motion: SeriesLike, interval_s: float | None, progress: Progress) -> ImageSeries | None:
    if isinstance(motion, str | Path):
        return read_volumes(motion, interval_s, warn=progress.warn)
    if isinstance(motion, sitk.Image):
        array, grid = series_from_sitk(motion)
        return timed_volumes(array, grid, None, "", interval_s) if are_volumes(array) else None
    if isinstance(motion, Cine):
        return None
    if not are_volumes(motion.frames):
        raise InputError("An ImageSeries given as the motion holds several volumes. For one slice, give a Cine.")
    again = timed_volumes(motion.frames, motion.grid, motion.times_s, motion.time_source, interval_s)
    return motion if interval_s is None else again


def _modelled_plane(cines: list[Cine], surrogate: Cine, settings: SurrogateSettings, progress: Progress) -> Cine:
    if settings.motion_plane is not None:
        return choose_plane(cines, settings.motion_plane)
    if settings.plane is not None or len(cines) == 1:
        return surrogate
    moving = choose_plane([other for other in cines if other is not surrogate], None)
    progress.warn(
        f"The cine has {len(cines)} planes. The signals come from plane {cines.index(surrogate)} "
        f"({surrogate.plane}) and the motion from plane {cines.index(moving)} ({moving.plane}). "
        "Choose others with `plane` and `motion_plane`."
    )
    return moving


def as_traces(signals: Mapping[str, TraceLike] | None, offset_s: float, progress: Progress) -> dict[str, Trace]:
    """A path may end in `#COLUMN`. `offset_s` is the cine's time at the signals' time 0."""
    check_range("signal_offset_s", offset_s, -1e10, 1e10)
    traces = {}
    for name, trace in (signals or {}).items():
        notes: list[str] = []
        if not isinstance(trace, Trace):
            trace = read_trace(trace, warn=notes.append)
        for note in notes:
            progress.warn(f"The signal {name!r}: {note}")
        traces[name] = replace(trace, times_s=trace.times_s + offset_s)
    return traces
