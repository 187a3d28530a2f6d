"""Which column of a table holds the time, and in which unit."""

import re
from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import DAY_S
from organmotion.core.errors import InputError
from organmotion.io.columns import CLOCK, Columns, number

_SECONDS_IN = {
    r"s|secs?|seconds?|sek|sekunden?|secondes?": 1.0,
    r"ms|msecs?|millis|milli ?se[ck]\w*": 1e-3,
    r"[uμ]s|[uμ]secs?|micros|mi[ck]ro ?se[ck]\w*": 1e-6,
    r"ns|nsecs?|nano ?se[ck]\w*": 1e-9,
    r"mins?|minutes?|minuten|minutos?": 60.0,
    r"h|hrs?|hours?": 3600.0,
}
_TIME = re.compile(r"time|clock|elapsed|zeit|temps|tempo|tiempo|tijd|^(t|tid)\b")
_COUNTER = re.compile(r"^#$|\b(sample|frame|index|idx|row|count|counter|tick|number|no|nr|n|i)s?\b(?! time)")
_NO_UNIT = re.compile(r"\b(rel|abs|elapsed|since|from|utc|gmt|local|unix|epoch|hz\b)")
_BRACKETED = re.compile(r"[(\[]\s*([^)\]]+?)\s*[)\]]")
_HOUR_S = 3600


@dataclass(frozen=True, eq=False)
class TimeColumn:
    place: int
    values: Array
    """The times as written, except that a clock counts on past midnight or the full hour."""
    unit_s: float | None
    """None if the file does not state it."""
    name: str


def column_names(columns: Columns) -> list[str]:
    """The columns' names: from the last heading that names a time, or else the last without numbers or units."""
    rows = [row for row in columns.headings[::-1] if any(row[1:]) or len(row) == 1]
    rows.sort(
        key=lambda row: (
            not any(_TIME.search(_words(name)) for name in row),
            not np.isnan([number(name) for name in row]).all(),
            any(map(_is_unit, row)),
        )
    )
    return [name or str(place) for place, name in enumerate(rows[0] if rows else [""] * len(columns.cells))]


def find_time_column(columns: Columns) -> TimeColumn:
    """The time column: a rising one with a time's unit or name, or else the first that does not count rows."""
    names, steps = column_names(columns), [np.diff(own[np.isfinite(own)]) for own in columns.values]
    units_s = [_stated_unit_s(columns, place, name) for place, name in enumerate(names)]
    is_named = [bool(_TIME.search(_words(name))) for name in names]

    def rank(place: int) -> tuple[bool, ...]:
        own = steps[place]
        rises = (own > 0).sum() > 9 * (own < 0).sum()
        counts = bool(_COUNTER.search(_words(names[place]))) and not units_s[place]
        is_fine = (own > 0).sum() > len(columns.values[place]) / 2
        return rises, not counts, is_fine, bool(units_s[place]), is_named[place], bool((own != 1).any())

    place = max(range(len(names)), key=rank)
    name, values, unit_s = names[place], columns.values[place], units_s[place]
    for suspect in [place] if rank(place)[0] else range(len(names)):
        columns.check(suspect)
    if unit_s is None and (not rank(place)[1] or (_BRACKETED.search(name) and not _NO_UNIT.search(_words(name)))):
        raise InputError(
            f"Its column {name!r} is in no known unit of time, and no other holds the time. Add a column of times, "
            "with a heading such as time (s) or time (ms)."
        )
    first = values[np.isfinite(values)][:3]
    clock = _clock(columns.cells[place])
    known = np.isfinite(values)
    is_before_midnight = unit_s in (None, 1) and (first > DAY_S - _HOUR_S).all() and (values[known] < DAY_S).all()
    if clock or is_before_midnight:
        values = values.copy()
        values[known] = np.unwrap(values[known], period=_HOUR_S if clock and clock[1] is None else DAY_S)
    return TimeColumn(place, values, unit_s, name)


def _stated_unit_s(columns: Columns, place: int, name: str) -> float | None:
    """The column's unit in seconds, if its cells, its name or a row of units state it."""
    if _clock(columns.cells[place]):
        return 1.0
    texts = [*_BRACKETED.findall(name), name, *(row[place] for row in columns.headings[-2:] if _is_unit(row[place]))]
    for words in map(_words, texts):
        for spellings, unit_s in _SECONDS_IN.items():
            if re.search(rf"\b(time)?({spellings})\b", words) and words != "times":
                return unit_s
    return None


def _clock(texts: list[str]) -> re.Match[str] | None:
    return next(filter(None, map(CLOCK.search, texts[len(texts) // 2 :][:3])), None)


def _is_unit(text: str) -> bool:
    return any(re.fullmatch(spellings, _words(text)) for spellings in _SECONDS_IN)


def _words(name: str) -> str:
    """TimeMs, time_ms and Time [ms] all become `time ms`."""
    return re.sub(r"[^\w#]+|_", " ", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)).strip().casefold()
