"""A file's imaging lines, gathered into spokes, each with its time and its angle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import DAY_S
from organmotion.core.errors import InputError
from organmotion.io.kspace.options import ANGLE_SCHEMES, RawOptions, angle_step_rad
from organmotion.io.kspace.scan import TIME_DIGITS

SIEMENS_TICK_MS = 2.5
SIEMENS_NOTE = (
    "A Siemens scan does not say where the first spoke points. It was taken along the readout axis, turning toward "
    "the phase axis: check left, front and head against the scanner's own images."
)
_COMPARED_SPOKES = 16


@dataclass(frozen=True, eq=False)
class Stacks:
    lines: Array
    """[spoke, acquired partition]: which line that is. Only whole spokes are kept."""
    acquired: tuple[int, ...]
    views: Array
    """Each spoke's number in the file's counter, which may restart."""
    places: Array
    """Each spoke's index among all spokes, incomplete ones included."""
    notes: list[str]

    def times_s(self, ticks: Array, tick_ms: float, options: RawOptions) -> Array:
        """The time of each spoke's first line, from the first imaging line. `ticks` has a stamp for each line."""
        if options.spoke_interval_s:
            return np.round(options.spoke_interval_s * self.places, TIME_DIGITS)
        stamps = np.unwrap(ticks[np.r_[0, self.lines.min(axis=1)]].astype(float), period=2**32)
        times_s = np.unwrap((stamps - stamps[0]) * tick_ms / 1000, period=DAY_S)[1:]
        if (np.diff(times_s) < 0).any():
            raise InputError("Its time stamps run backward. Convert it again, or give `spoke_interval_s`.")
        return np.round(times_s, TIME_DIGITS)


def gather_stacks(counters: Array, spares: Array, partitions: Array) -> Stacks:
    """Group the lines into spokes: consecutive lines with the same `counters` [line, counter] make up one.

    The first counter numbers the spokes. In a file that leaves it at 0, another of them or of the `spares` does, or
    else the order of the lines.
    """
    present, columns = np.unique(partitions, return_inverse=True)
    is_first = np.r_[True, (counters[1:] != counters[:-1]).any(axis=1)]
    if not np.ptp(counters[:, 0]) and is_first.sum() < np.count_nonzero(partitions == partitions[0]):
        is_first |= partitions == partitions[0]
    starts, spokes = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    usual = np.bincount(columns) > len(starts) / 2
    if not usual.any():
        raise InputError(
            "Its spokes do not hold the same partitions. A stack of stars acquires all of them before the next angle."
        )
    table = np.full((len(starts), len(present)), -1, np.int32)
    table[spokes, columns] = np.arange(len(partitions))
    if np.count_nonzero(table >= 0) < len(partitions):
        raise InputError("A spoke holds a partition twice. Export one slab and one echo, with a counter for spokes.")
    notes = left_out_notes({"lie in partitions that most spokes lack": int(np.count_nonzero(~usual[columns]))})
    table = table[:, usual]
    whole = (table >= 0).all(axis=1)
    if not whole.any():
        raise InputError("It holds no whole spoke. Copy it again.")
    if not whole.all():
        notes.insert(0, f"{np.count_nonzero(~whole)} spokes lack some of their lines, and were left out.")
    views = _views(np.c_[counters[starts], spares[starts]].T.astype(int))
    return Stacks(table[whole], tuple(present[usual].tolist()), views[whole], np.flatnonzero(whole), notes)


def left_out_notes(n_lines: Mapping[str, int]) -> list[str]:
    """A note for each reason for which lines were left out."""
    return [f"{count:,} lines {reason}, and were left out." for reason, count in n_lines.items() if count]


def stated_angles_rad(scheme: str | None, views: Array, read_lines: Callable[[int], Array]) -> Array:
    """Each spoke's angle under `scheme`. It follows from the spoke's number, so a lost spoke shifts no other.

    If the numbers restart, an evenly spaced scheme restarts too. Any other may restart or go on: the data decide.
    """
    if scheme is None:
        raise InputError(
            "It stores no spoke angles, and may be Cartesian. If it is radial, state them with `angles`: "
            f"{', '.join(ANGLE_SCHEMES)}, or the step in degrees."
        )
    n_views, rounds = int(views.max()) + 1, np.r_[0, np.cumsum(np.diff(views) < 0)]
    step_rad = angle_step_rad(scheme, n_views)
    again_rad, onward_rad = views * step_rad, (views + n_views * rounds) * step_rad
    if scheme in ANGLE_SCHEMES[1:] or len(np.unique(views)) == len(views) or not rounds.any():
        return again_rad
    again, onward = (_mismatch(angles_rad, rounds, read_lines) for angles_rad in (again_rad, onward_rad))
    return again_rad if again < onward / 2 else onward_rad


def _views(counters: Array) -> Array:
    """Each spoke's number, from the one of `counters` [counter, spoke] that counts spokes."""
    if np.ptp(counters[0]):
        return counters[0]
    changes = np.count_nonzero(np.diff(counters), axis=1)
    return counters[changes.argmax()] if 2 * changes.max() > counters.shape[1] else np.arange(counters.shape[1])


def _mismatch(angles_rad: Array, rounds: Array, read_lines: Callable[[int], Array]) -> float:
    """The squared difference between the first spokes and the later ones that are parallel to them at these angles."""
    later, total = np.flatnonzero(rounds >= max(rounds[-1] // 2, 1)), 0.0
    for spoke in np.flatnonzero(rounds == 0)[:_COMPARED_SPOKES].tolist():
        parallel = int(later[np.cos(angles_rad[later] - angles_rad[spoke]).argmax()])
        first, second = (np.linalg.norm(np.fft.ifft(read_lines(index)), axis=0) for index in (spoke, parallel))
        total += float(np.square(first - second).sum())
    return total
