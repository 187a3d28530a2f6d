"""Signals from other devices: a table of times and values, or a Varian .vxp file."""

import re
import unicodedata
from bisect import bisect_left
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.cine import Trace
from organmotion.core.errors import InputError, naming, warn_user
from organmotion.io.columns import Columns, number, read_lines, split_columns
from organmotion.io.images import PathLike
from organmotion.io.notes import Warn
from organmotion.io.text import split_choice
from organmotion.io.time_column import TimeColumn, column_names, find_time_column

_FEWEST_ROWS = 10
_MARKER_LOST = -1  # a .vxp's validflag. At -2 the breathing is irregular, and the marker is still tracked
_FASTEST_SIGNAL_S, _FASTEST_BREATH_S = 0.2, 1.5


def read_trace(path: PathLike, column: str | int | None = None, *, warn: Warn = warn_user) -> Trace:
    """A signal in time, from a table or a .vxp file. A warning says how many rows were dropped, and why.

    `column` is a name, or a number from 0, and may follow the path after a `#`. It may be left out if only one column
    could be the signal. Time is in the unit that its heading states. Without one it is in seconds, or in milliseconds
    if rows are a whole unit or more apart.
    """
    if column is None:
        path, column = split_choice(path)
    lines = read_lines(Path(path))
    with naming(path):
        start = next((row for row, line in enumerate(lines) if line.lstrip('"').lower().startswith("[data]")), None)
        times_s, values, faults, inhale = (
            (*_table(split_columns(lines), column), None) if start is None else _vxp(lines, start)
        )
        faults |= {"no time": ~np.isfinite(times_s), "no value": ~np.isfinite(values)}
        kept, reasons = _usable_rows(times_s, faults)
        n_dropped = len(times_s) - len(kept)
        dropped = f"{n_dropped:,} of {len(times_s):,} rows of the trace were dropped: {reasons}." if reasons else ""
        if len(kept) < max(_FEWEST_ROWS, len(times_s) / 2):
            raise InputError(
                f"Only {len(kept)} rows can be used. {dropped and dropped + ' '}Give at least {_FEWEST_ROWS} rows, "
                "each with a value and a later time than the row before."
            )
    if dropped:
        warn(dropped)
    return Trace(times_s[kept], values[kept], n_dropped, inhale)


def read_times(path: PathLike) -> Array:
    """Times in seconds, from a file with one on each line. An optional heading may state another unit."""
    lines = [line.rstrip(",;\t") for line in read_lines(Path(path))]
    with naming(path):
        columns = split_columns(lines, ";" if _is_one_column(lines) else None)
        time = find_time_column(columns)
        if (bad := np.flatnonzero(~np.isfinite(time.values))).size:
            raise InputError(f"It must hold one time on each line, and {columns.cells[time.place][bad[0]]!r} is none.")
    return time.values * (time.unit_s or 1)


def _is_one_column(lines: list[str]) -> bool:
    """Whether the lines hold one number each. With a decimal comma that looks like two, but for the heading."""
    is_number = [not np.isnan(number(line.strip('"'))) for line in lines]
    has_two_names = any("," in line for line in lines[: np.argmax(is_number)][-1:]) if any(is_number) else False
    return any(is_number) and 2 * sum(is_number) >= len(lines) - 2 and not has_two_names


def _usable_rows(times_s: Array, faults: dict[str, Mask]) -> tuple[Array, str]:
    """The rows to keep, and in words why the others go. A row counts under its first fault."""
    usable, counts = np.ones(len(times_s), bool), {}
    for fault, rows in faults.items():
        counts[fault] = np.count_nonzero(rows & usable)
        usable &= ~rows
    kept = np.flatnonzero(usable)[_longest_increasing(times_s[usable])]
    usable[kept] = False
    counts["another row's time"] = n_repeated = np.count_nonzero(np.isin(times_s[usable], times_s[kept]))
    counts["a time out of order"] = np.count_nonzero(usable) - n_repeated
    return kept, ", ".join(f"{count:,} with {fault}" for fault, count in counts.items() if count)


def _vxp(lines: list[str], start: int) -> tuple[Array, Array, dict[str, Mask], str | None]:
    """The times from the first row, the values, the rows in which the marker was lost, and the way of inhale.

    The amplitude may fall at inhale. Phase 0 is the peak of inhale, so the values are turned to be highest there.
    """
    entries = (line.replace('"', "").rstrip(",;\t").partition("=") for line in lines[:start])
    header = {key.strip().lower(): value.strip() for key, _, value in entries}
    layout = re.split(r"\s*[,;\t]\s*", header.get("data_layout", "").lower())
    if not {"amplitude", "timestamp"} <= set(layout):
        raise InputError("Its Data_layout lacks amplitude and timestamp. Export it again.")
    table = split_columns(lines[start + 1 :])
    if len(table.cells) > len(layout) and np.isfinite(table.values[len(layout) :]).any():
        raise InputError("Its rows have more cells than its Data_layout. Export it again, with decimal points.")
    columns = dict.fromkeys(layout, np.full(len(table.cells[0]), np.nan))
    columns.update(zip(layout, table.values, strict=False))
    for place, name in enumerate(layout[: len(table.cells)]):
        if name in ("amplitude", "timestamp"):
            table.check(place)
    values, flags = columns["amplitude"] * number(header.get("scale_factor", "1")), columns.get("validflag", 0)
    is_lost = np.broadcast_to(flags == _MARKER_LOST, values.shape)
    nearness_to_inhale = np.cos(columns.get("phase", np.nan))
    is_phased = np.isfinite(values) & (flags >= 0 if np.any(flags >= 0) else ~is_lost)
    inhaled, exhaled = (values[is_phased & (sign * nearness_to_inhale > 0)] for sign in (1, -1))
    inhale = "up" if inhaled.size and exhaled.size else None
    if inhale and inhaled.mean() < exhaled.mean():
        values = -values
    stamps_ms = columns["timestamp"]
    return (stamps_ms - stamps_ms[np.isfinite(stamps_ms).argmax()]) / 1000, values, {"the marker lost": is_lost}, inhale


def _table(columns: Columns, wanted: str | int | None) -> tuple[Array, Array, dict[str, Mask]]:
    time = find_time_column(columns)
    chosen = _value_column(columns, time.place, wanted)
    columns.check(chosen)
    values, is_zeros = columns.values[chosen], ~np.nan_to_num(columns.values).any(axis=0)
    is_zeros &= (time.values == 0) & (np.arange(len(values)) > 0)
    return time.values * (time.unit_s or _likely_unit_s(time, values)), values, {"only zeros": is_zeros}


def _likely_unit_s(time: TimeColumn, values: Array) -> float:
    """The unit of time, guessed from the step between rows. It must give a plausible breathing rate."""
    known = np.isfinite(time.values) & np.isfinite(values)
    steps = np.diff(time.values[known])
    if len(steps := steps[steps > 0]) < _FEWEST_ROWS - 1:
        return 1.0
    step = float(np.median(steps))
    unit_s = 1e-3 if step >= 1 else 1.0
    power = np.square(np.abs(np.fft.rfft(values[known] - values[known].mean())))
    fastest_s = _FASTEST_BREATH_S if step == 1 else _FASTEST_SIGNAL_S  # steps of 1 may just count the rows
    is_too_fast = np.fft.rfftfreq(known.sum(), step * unit_s) > 1 / fastest_s
    if step * unit_s >= 1 or power[is_too_fast].sum() > 0.8 * power.sum():
        raise InputError(
            f"Its times are {step:g} apart and state no unit. Neither seconds nor milliseconds are likely. Put the "
            "unit in their heading, as in time (s), time (ms) or time (min)."
        )
    return unit_s


def _value_column(columns: Columns, clock: int, wanted: str | int | None) -> int:
    names = column_names(columns)
    if len(names) < 2:
        raise InputError("It has only one column. Give a column of times and a column of values.")
    if wanted is None:
        steps = [np.diff(own[np.isfinite(own)]) for own in columns.values]
        least = 0.02 * columns.values.shape[1]
        found = [place for place, own in enumerate(steps) if min((own > 0).sum(), (own < 0).sum()) > least]
    else:
        text = unicodedata.normalize("NFKC", str(wanted)).strip().casefold()
        found = [place for place, name in enumerate(names) if name.casefold() == text]
        found = found or [place for place in range(len(names)) if str(place) == text]
    if len(found := [place for place in found if place != clock]) != 1:
        others = [place for place in range(len(names)) if place != clock]
        if len(others) == 1:
            columns.check(others[0])
        raise InputError(
            "It is not clear which column is the breathing signal. Name one of: "
            f"{', '.join(names[place] for place in others)}. Put it after the file's name and a #."
        )
    return found[0]


def _longest_increasing(times: Array) -> list[int]:
    """The indices of the longest increasing subsequence, so that one wrong timestamp costs one row."""
    ends: list[float] = []
    lengths = []
    for time in times.tolist():
        lengths.append(place := bisect_left(ends, time))
        ends[place : place + 1] = [time]
    kept: list[int] = []
    for row in reversed(range(len(times))):
        if lengths[row] == len(ends) - 1 - len(kept):
            kept.append(row)
    return kept[::-1]
