"""Dose measures and limits as users write them: D0.5cc, D95%, V33Gy, Dmax, "Duodenum V33Gy < 1cc". Needs no numba.

Each function takes the dose in Gy of every voxel of one structure. NaN is dose that is unknown, which is not 0 Gy.
"""

import operator
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import SettingError

MET, NOT_MET, UNKNOWN = "met", "not met", "unknown"
GY, CM3, PERCENT = "Gy", "cm³", "%"

_LONGEST_TEXT, _MOST_GY = 200, 500
_UNITS = {"gy": (GY, 1), "cgy": (GY, 0.01), "%": (PERCENT, 1)} | dict.fromkeys(("cc", "cm3", "ml"), (CM3, 1))
_AMOUNT = rf"([0-9]+(?:[.,][0-9]+)?|\.[0-9]+) ?({'|'.join(_UNITS)})"
_MEASURE = rf"d ?(?:max|min|mean)|[dv] ?{_AMOUNT}"
_SIGNS = {"<": operator.lt, "≤": operator.le, ">": operator.gt, "≥": operator.ge}
_REDUCTIONS: dict[str, Callable[[Array], Any]] = {"Dmax": np.max, "Dmin": np.min, "Dmean": np.mean}
_EXAMPLES = "Dmax, Dmin, Dmean, D0.5cc, D95% or V33Gy"


@dataclass(frozen=True)
class DoseMeasure:
    """`kind` is Dmax, Dmin or Dmean; D, the least dose in the hottest `at`; or V, the volume that gets `at` or more."""

    kind: str
    at: float = 0
    at_unit: str = ""
    unit: str = GY
    """Of its value: Gy, or for a volume cm³ or % of the structure."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(_MEASURE, plain := _plain(text), re.IGNORECASE):
            raise SettingError(f"{text!r} is not a dose measure. Write one such as {_EXAMPLES}.")
        if (kind := plain.replace(" ", "").capitalize()) in _REDUCTIONS:
            return cls(kind)
        kind, (at, at_unit) = kind[0], _amount(plain[1:].strip())
        if (kind == "V") != (at_unit == GY):
            raise SettingError(f"In {text!r}, D takes a volume and V a dose in Gy, as in {_EXAMPLES}.")
        return cls(kind, at, at_unit, CM3 if kind == "V" else GY)

    def __str__(self) -> str:
        return self.kind + (f"{self.at:g}{self.at_unit.replace(CM3, 'cc')}" if self.at_unit else "")

    def of(self, doses_gy: Array, voxel_mm3: float) -> float:
        """Its value among the voxels whose dose is known, or NaN if there are none."""
        known_gy = doses_gy if (known := np.isfinite(doses_gy)).all() else doses_gy[known]
        if not known_gy.size:
            return np.nan
        if self.kind in _REDUCTIONS:
            return float(_REDUCTIONS[self.kind](known_gy))
        voxel = {CM3: voxel_mm3 / 1000, PERCENT: 100 / known_gy.size}
        if self.kind == "V":
            return float(np.count_nonzero(known_gy >= self.at) * voxel[self.unit])
        rank = np.clip(known_gy.size - 0.5 - self.at / voxel[self.at_unit], 0, known_gy.size - 1)
        hottest_gy = np.partition(known_gy, int(rank))[int(rank) :]  # the first is the least of them
        return float(np.interp(rank % 1, (0, 1), (hottest_gy[0], hottest_gy[1:].min(initial=hottest_gy.max()))))


@dataclass(frozen=True)
class DoseLimit:
    """`bound` is in the measure's unit."""

    structure: str
    measure: DoseMeasure
    sign: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        plain = _plain(text).replace("<=", "≤").replace(">=", "≥")
        pattern = rf"(?P<structure>.+?):? (?P<measure>{_MEASURE}) ?(?P<sign>[<≤>≥]) ?(?P<bound>{_AMOUNT})"
        if not (found := re.fullmatch(pattern, plain, re.IGNORECASE)):
            raise SettingError(
                f"{text!r} is not a dose limit. Write the structure, a measure ({_EXAMPLES}) and a bound with its "
                "unit, as in 'Duodenum V33Gy < 1cc'."
            )
        measure, (bound, unit) = DoseMeasure.parse(found["measure"]), _amount(found["bound"])
        if (measure.unit == GY) != (unit == GY):
            raise SettingError(f"In {text!r}, the bound must be in {'Gy' if measure.unit == GY else 'cc or %'}.")
        measure = DoseMeasure(measure.kind, measure.at, measure.at_unit, unit)
        return cls(found["structure"], measure, found["sign"], bound)

    def __str__(self) -> str:
        return f"{self.structure} {self.measure} {self.sign} {self.bound:g} {self.measure.unit}"

    def is_met_by(self, value: float) -> bool:
        return bool(_SIGNS[self.sign](value, self.bound))

    def outcome(self, doses_gy: Array, voxel_mm3: float) -> str:
        """MET or NOT_MET if that holds whatever the unknown doses are, and else UNKNOWN."""
        extremes = (self.measure.of(np.nan_to_num(doses_gy, nan=gy), voxel_mm3) for gy in (0, 1e9))
        outcomes = {MET if self.is_met_by(value) else NOT_MET for value in extremes}
        return outcomes.pop() if len(outcomes) == 1 and doses_gy.size else UNKNOWN

    def as_dose(self) -> Self:
        """The same point of the DVH as a limit on dose: V33Gy < 1cc is D1cc < 33 Gy."""
        if self.measure.kind != "V":
            return self
        return type(self)(self.structure, DoseMeasure("D", self.bound, self.measure.unit), self.sign, self.measure.at)


def _plain(text: str) -> str:
    if not isinstance(text, str) or len(text) > _LONGEST_TEXT or not " ".join(text.split()).isprintable():
        raise SettingError(f"A dose measure or limit must be printable text of at most {_LONGEST_TEXT} characters.")
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _amount(text: str) -> tuple[float, str]:
    found = re.fullmatch(_AMOUNT, text.lower())
    if not found or re.match(r"[1-9][0-9]{0,2}(,[0-9]{3}(?![0-9])|\.[0-9]{3} ?cgy)", found[0]):  # as in 3.300 cGy
        raise SettingError(f"{text!r} could be read in two ways. Leave out any thousands separator or third decimal.")
    unit, factor = _UNITS[found[2]]
    if (amount := float(found[1].replace(",", ".")) * factor) > 100 and unit == PERCENT:
        raise SettingError(f"{text!r} is more than the whole structure. Give a dose in Gy, and a volume in cc or %.")
    if unit == GY and amount > _MOST_GY:
        raise SettingError(f"{text!r} is over {_MOST_GY} Gy. If you mean cGy, write that.")
    return amount, unit
