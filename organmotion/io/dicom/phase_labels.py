"""The phase that a description names, in each vendor's spelling: `Gated, 10.0%A`, `T=10%,PR=5% -> 14%`, `25% Ex`."""

import re
from collections import Counter
from collections.abc import Sequence

PHASE = "NominalPercentageOfRespiratoryPhase"
TEXTS = ("SeriesDescription", "ImageComments", "FrameComments")
_DECIMAL = r"\d+(?:\.\d+|,\d0?(?<!,[1-9]0)(?!\d))?"  # the comma of "B30,10%" is none
_NUMBER = re.compile(rf"(?<![\d.]){_DECIMAL}")
_DIRECTION = r"(?<![a-z])(in|ex)(?:h(?:ale|alation)?|[sp]+iration)?(?![a-z])"
_PERCENT = re.compile(rf"(?<![\d.])({_DECIMAL}) ?(?:%|pct|(?={_DIRECTION}))")
_RANGE = re.compile(r"\d ?%? ?(?:-|\N{EN DASH}|to) ?\d+(?:\.\d+)? ?%|% ?_ ?\d+ ?%")
_PROJECTION = re.compile(
    r"(?<![a-z])(t?-?(av[eg]|min|max|mean)-?ip|[at]?mip|aip|average[d]?|av[eg]|mean|locali[sz]er)(?![a-z])"
)


def is_projection(text: str) -> bool:
    """Whether it names an average or a projection of the phases, or a localiser."""
    return bool(_PROJECTION.search(text.lower()))


def percentages_in(text: str) -> tuple[float, ...]:
    return tuple(_value(match[1]) for match in _PERCENT.finditer(text.lower()))


def direction_in(text: str) -> str:
    """The direction of breathing, `in` or `ex`, that a phase sorted by amplitude names."""
    return match[1] if (match := re.search(_DIRECTION, text.lower())) else ""


def pattern_of(text: str) -> str:
    """A description without its numbers and its direction of breathing. The phases of one scan share it."""
    return re.sub(rf"{_DIRECTION}|\s", "", _NUMBER.sub("#", text.lower()))


def percentages(texts: Sequence[str]) -> dict[int, float]:
    """The phase of each text that names one, by its place in the list. That is the first percentage that varies.

    A text unlike the others may add a missing phase, as `50% (reference)` does, unless it names a range.
    """
    rows = {place: row for place, text in enumerate(texts) if (row := percentages_in(text))}
    usual = _most_alike(texts, rows)
    column = _varying([rows[place] for place in usual])
    found = {place: rows[place][column] for place in usual}
    held = set(found.values())
    for place, row in rows.items():
        if len(row) > column and row[column] not in held and not _RANGE.search(texts[place]):
            found[place] = row[column]
    return found


def counters(texts: Sequence[str]) -> dict[int, float]:
    """As `percentages`, for texts that differ only in a plain number: `T00`, `Phase 3`."""
    rows = {place: row for place, text in enumerate(texts) if (row := tuple(map(_value, _NUMBER.findall(text))))}
    usual = _most_alike(texts, rows)
    column = _varying([rows[place] for place in usual])
    return {place: rows[place][column] for place in usual}


def _most_alike(texts: Sequence[str], rows: dict[int, tuple[float, ...]]) -> list[int]:
    """The indices of the texts with the commonest pattern. In a tie, those of all the tied patterns."""
    patterns = {place: (pattern_of(texts[place]), len(row)) for place, row in rows.items()}
    counts = Counter(patterns.values())
    most = max(counts.values(), default=0)
    return [place for place, pattern in patterns.items() if counts[pattern] == most]


def _varying(rows: list[tuple[float, ...]]) -> int:
    return next((column for column, values in enumerate(zip(*rows, strict=False)) if len(set(values)) > 1), 0)


def _value(text: str) -> float:
    return float(text.replace(",", "."))
