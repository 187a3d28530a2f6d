"""Choosing the building set, the reference frames and the training folds, from the start of the cine alone."""

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, ImageSeries
from organmotion.core.errors import InputError, SettingError
from organmotion.core.progress import Progress
from organmotion.signals.intensities import count_breaths, first_score
from organmotion.surrogate.settings import (
    FEWEST_BUILDING,
    MOST_BUILDING,
    PAPER_BUILDING,
    SurrogateSettings,
    fewest_frames,
)

_LEAST_BUILDING_S = 30
_LEAST_BREATHS = 8
_BUILDING_SHARE_OF_VOLUMES = 0.6
_MOST_BEFORE_STEADY_STATE = 12


def usual_interval_s(cine: Cine) -> float:
    return cine[:FEWEST_BUILDING].interval_s


def check_enough(series: ImageSeries, count: int, what: str, remedy: str = "") -> None:
    if count < (needed := sum(fewest_frames(not isinstance(series, Cine)))):
        raise InputError(
            f"There are too few frames: {what} has {count}, and a model needs at least {needed}. "
            f"Give about a minute of free breathing{remedy}."
        )


def n_before_steady_state(cine: Cine) -> int:
    """How many first frames are brighter or slower than the rest, as the magnetisation or the scanner settles."""
    start = cine[:FEWEST_BUILDING]
    means = start.frames.reshape(len(start), -1).mean(axis=1, dtype=float)
    steady = means[_MOST_BEFORE_STEADY_STATE // 2 :]
    is_bright = means > steady.max() + 0.5 * np.ptp(steady) + 0.01 * abs(steady.mean())
    is_slow = np.r_[np.diff(start.times_s) > 1.3 * start.interval_s, False]
    return min(int(np.argmin(is_bright | is_slow)), _MOST_BEFORE_STEADY_STATE)


def n_building(cine: ImageSeries, kept: Array, settings: SurrogateSettings, progress: Progress) -> int:
    """How many of the `kept` frames of an upright cine, or volumes, make the building set. The rest are for testing."""
    for_building, for_testing = fewest_frames(not isinstance(cine, Cine))
    if settings.build_frames:
        if settings.build_frames < for_building:
            raise SettingError(f"A cine's building set has at least {for_building} frames. Raise `build_frames`.")
        if settings.build_frames > len(kept) - for_testing:
            raise SettingError(
                f"There are too few frames: of the {len(kept)} usable ones, {settings.build_frames} for building "
                f"would leave fewer than {for_testing} for testing. Lower `build_frames`, or give a longer cine."
            )
        return settings.build_frames
    if not isinstance(cine, Cine):
        return max(int(_BUILDING_SHARE_OF_VOLUMES * len(kept)), for_building)
    interval_s = usual_interval_s(cine)
    most = min(max(len(kept) - max(len(kept) // 5, for_testing), for_building), MOST_BUILDING)
    wanted = PAPER_BUILDING if settings.is_paper else max(int(np.ceil(_LEAST_BUILDING_S / interval_s)), FEWEST_BUILDING)
    while not settings.is_paper and wanted <= most:
        if n_breaths(cine, kept[:wanted]) >= _LEAST_BREATHS:
            break
        wanted += max(wanted // 10, 1)
    if wanted > most:
        aim = f"{PAPER_BUILDING} frames" if settings.is_paper else f"{_LEAST_BUILDING_S} s and {_LEAST_BREATHS} breaths"
        progress.warn(f"The building set has only {most} frames. It should hold {aim}: give a longer cine.")
    return min(wanted, most)


def n_breaths(cine: Cine, frames: Array) -> float:
    step = max(int(0.3 / usual_interval_s(cine)), 1)
    signal, _ = first_score(cine.frames[frames[::step], 0], cine.grid.spacing_mm[1])
    return count_breaths(signal, step * usual_interval_s(cine))


def exhale_frame(frames: Array, depths_mm: Array, *, by_stillness: bool) -> int:
    """A typical end-exhale frame, not the most extreme one. `by_stillness` prefers one in which the depth is steady."""
    off_mm = abs(depths_mm - np.percentile(depths_mm, 8)) + by_stillness * abs(np.gradient(depths_mm))
    return int(frames[off_mm.argmin()])


def mid_position_frame(frames: Array, depths_mm: Array) -> int:
    return int(frames[abs(depths_mm - depths_mm.mean()).argmin()])


def training_folds(n_building: int, size: int) -> list[Array]:
    """The paper's four training sets, as indices of building frames. Each has every fourth frame, at most `size`.

    A longer building set takes longer strides, and a few volumes take shorter ones.
    """
    stride = max(n_building // 20, min(n_building // 6, 4))
    return [np.arange(n_building - 1 - stride * fold // 4, -1, -stride)[:size][::-1] for fold in (3, 2, 1, 0)]
