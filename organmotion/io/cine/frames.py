"""Loose frames, sorted into a cine for each plane and put on one clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from organmotion.core.arrays import Array
from organmotion.core.checks import check_range
from organmotion.core.cine import Cine, ImageSeries, past_midnight
from organmotion.core.errors import InputError, NoTimingError, SettingError, warn_user
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.io.notes import Warn

MAX_PLANES = 6
_SAME_PLANE_MM = 0.1
SHORTEST_INTERVAL_S = 0.01
LONGEST_INTERVAL_S = 10
LONGEST_VOLUME_INTERVAL_S = 600


@dataclass(frozen=True, eq=False)
class TimedFrame:
    image: Image
    stamps_s: Mapping[str, float]
    """What each of its time tags says, the most trusted first."""
    relative_tags: tuple[str, ...] = ()
    """The tags that do not give the time of day."""


def split_by_plane(
    frames: Sequence[TimedFrame], interval_s: float | None, times_s: ArrayLike | None, warn: Warn = warn_user
) -> list[Cine]:
    """A cine for each plane. If no time tag orders the frames, they keep the order given."""
    planes = usual_places([frame.image.grid for frame in frames], warn)
    if len(planes) > MAX_PLANES:
        raise InputError(
            f"The images lie in {len(planes)} different slices, so this is a 3D volume. Give one 2D slice over time."
        )
    tag, stamps_s = best_stamps_s([frame.stamps_s for frame in frames], planes)
    planes = sorted((plane[np.argsort(stamps_s[plane])] for plane in planes), key=lambda plane: stamps_s[plane[0]])
    start_s = stamps_s[planes[0][0]]
    is_clock = tag is not None and tag not in frames[planes[0][0]].relative_tags
    cines = []
    for number, plane in enumerate(planes):
        array = np.stack([frames[index].image.array for index in plane])
        recorded_s = None if tag is None else stamps_s[plane] - start_s
        cine = timed(array, frames[plane[0]].image.grid, recorded_s, tag or "", interval_s, times_s)
        if interval_s is not None:  # the planes take turns
            cine = replace(cine, times_s=cine.times_s + interval_s * number / len(planes))
        elif is_clock and times_s is None:
            cine = replace(cine, clock_s=float(start_s))
        cines.append(cine)
    return cines


def timed(
    frames: Array,
    grid: Grid,
    recorded_s: Array | None,
    source: str,
    interval_s: float | None,
    times_s: ArrayLike | None,
) -> Cine:
    """A cine with the times that the user gave, or else with those recorded."""
    _check_values(frames)
    if times_s is not None:
        if interval_s is not None:
            raise SettingError("Give the frame interval or the frames' times, not both.")
        return Cine(frames, grid, np.asarray(times_s), "the times given")
    if interval_s is not None:
        check_range("The frame interval, in seconds,", interval_s, SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S)
        return Cine(frames, grid, interval_s * np.arange(len(frames)), "the frame interval given")
    if recorded_s is not None:
        return Cine(frames, grid, recorded_s, source)
    cine = Cine(frames, grid, np.arange(len(frames)), "nothing")
    if len(cine) > 1:
        raise NoTimingError("The cine does not record when its frames were taken. Give `frame_interval_s`, or `times`.")
    return cine


def timed_volumes(
    volumes: Array, grid: Grid, recorded_s: Array | None, source: str, interval_s: float | None
) -> ImageSeries:
    """Volumes over time, with the interval that the user gave, or else with the times recorded."""
    _check_values(volumes)
    if interval_s is not None:
        check_range("The volume interval, in seconds,", interval_s, SHORTEST_INTERVAL_S, LONGEST_VOLUME_INTERVAL_S)
        return ImageSeries(volumes, grid, interval_s * np.arange(len(volumes)), "the volume interval given")
    if recorded_s is None:
        raise NoTimingError("The series does not record when its volumes were taken. Give `volume_interval_s`.")
    return ImageSeries(volumes, grid, recorded_s, source)


def by_place(grids: Sequence[Grid]) -> list[Array]:
    """The indices of the grids, grouped by slice position."""
    places, distinct = list[list[int]](), dict[Grid, list[int]]()
    for number, grid in enumerate(grids):
        distinct.setdefault(grid, []).append(number)
    known = np.empty((0, 9, 3))
    for grid, numbers in distinct.items():
        own = np.vstack([grid.corners_mm, grid.size])
        if (same := np.flatnonzero(abs(known - own).max(axis=(1, 2)) < _SAME_PLANE_MM)).size:
            places[same[0]] += numbers
        else:
            known = np.concatenate([known, own[None]])
            places.append(numbers)
    return [np.sort(numbers) for numbers in places]


def usual_places(grids: Sequence[Grid], warn: Warn) -> list[Array]:
    """As `by_place`, without the positions that have few images, such as a localiser's."""
    places = by_place(grids)
    longest = max(map(len, places), default=0)
    if strays := [len(place) for place in places if 2 * len(place) < longest]:
        warn(
            f"{sum(strays)} of the {len(grids)} images are left out: they lie in {len(strays)} other slice(s), with "
            f"at most {max(strays)} frame(s) each, where the cine has {longest}."
        )
    return [place for place in places if 2 * len(place) >= longest]


def best_stamps_s(stamps_s: Sequence[Mapping[str, float]], places: Sequence[Array]) -> tuple[str | None, Array]:
    """The first tag that tells the images at each place apart, and their times by it; or else their order."""
    for tag in stamps_s[places[0][0]]:
        times_s = past_midnight(np.array([own.get(tag, np.nan) for own in stamps_s]))
        steps_s = np.concatenate([np.diff(np.sort(times_s[place])) for place in places])
        if not steps_s.size:  # one frame in each plane
            steps_s = np.diff(np.sort(times_s[np.concatenate(places)]))
        # A tag that is milliseconds apart holds the time of reconstruction.
        if steps_s.size and (steps_s > 0).all() and np.median(steps_s) >= SHORTEST_INTERVAL_S:
            return tag, times_s
    return None, np.arange(len(stamps_s), dtype=float)


def _check_values(frames: Array) -> None:
    if frames.dtype.kind not in "iuf":
        raise InputError(f"The values are of type {frames.dtype}. Give the magnitude images.")
    if frames.dtype.kind == "f" and not all(np.isfinite(frame).all() for frame in frames):
        raise InputError("Some pixels are not numbers. Replace them with 0, or export the cine again.")


def check_no_gap(numbers: Array) -> None:
    """Refuse frame numbers with a gap. At an even interval, all frames after it would be too early."""
    if (steps := np.diff(numbers)).size and 0 < steps.min() == np.median(steps) and steps.max() >= 2 * steps.min():
        gap = steps.argmax()
        raise InputError(
            f"Files are missing between the numbers {numbers[gap]:.0f} and {numbers[gap + 1]:.0f}. Copy them all "
            "again, or for a cine give each frame's time with `times`."
        )
