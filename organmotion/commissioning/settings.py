"""What an evaluation is run with, beside its twin and its methods."""

from dataclasses import dataclass, field

from organmotion.core.checks import check_range
from organmotion.core.errors import SettingError
from organmotion.evaluation.tolerances import Tolerances

SIDES = ("reference", "phase")
_LONGEST_LABEL = 200


@dataclass(frozen=True)
class EvaluationSettings:
    """`case`, `system` and `system_version` head the report.

    Percentages of dose count from `dose_threshold_gy` up, and the high-dose region starts at `high_dose_gy`.
    At 0 they are a tenth and a half of the greatest planned dose.
    """

    case: str = ""
    system: str = ""
    system_version: str = ""
    tolerances: Tolerances = field(default_factory=Tolerances)
    dose_threshold_gy: float = 0.0
    high_dose_gy: float = 0.0

    def __post_init__(self) -> None:
        for name in ("case", "system", "system_version"):
            check_label(name, getattr(self, name))
        for name in ("dose_threshold_gy", "high_dose_gy"):
            check_range(name, getattr(self, name), 0, 500)


def check_label(name: str, text: str) -> None:
    if not isinstance(text, str) or len(text) > _LONGEST_LABEL or not " ".join(text.split()).isprintable():
        raise SettingError(f"The {name} must be printable text of at most {_LONGEST_LABEL} characters.")
