"""The settings of `evaluate_twin`, `build_suite` and `commission`."""

from dataclasses import dataclass, field

from organmotion.core.errors import SettingError
from organmotion.core.field_formats import FIELD_FORMATS
from organmotion.core.settings import Settings, setting
from organmotion.evaluation.dose_limits import DoseLimit
from organmotion.evaluation.tolerances import Tolerances

LABELS = ("case", "system", "system_version", "system_settings")
_LONGEST_LABEL = 200


@dataclass(frozen=True)
class SuiteSettings(Settings):
    """All but the seed say how the blind images are written."""

    seed: int | None = setting(None, "the same seed gives the same cases; by default a new one", (0, 2**31 - 1))
    format: str = setting("dicom", "the format of the images to send", choices=("dicom", "nrrd", "nifti"))
    frames: str = setting("several", "one DICOM frame of reference, or one for each series", choices=("one", "several"))


@dataclass(frozen=True)
class CommissioningSettings(Settings):
    """`tolerances` may also be given as a dict, such as {"tre_mean_mm": 1.5}."""

    field_direction: str | None = setting(
        None, "of a given DVF; by default forward: the reference was the fixed image", choices=("forward", "backward")
    )
    field_format: str = setting("auto", "the convention of a given DVF's file", choices=FIELD_FORMATS)
    lies_on: str | None = setting(
        None, "the image on which given contours, doses and images are defined", choices=("reference", "phase")
    )
    as_given: bool = setting(False, "score a DVF or dose even if it fits clearly better when read another way")
    structures: tuple[str, ...] = setting((), "a segment to score beside the twin's organs; by default all")
    limits: tuple[str, ...] = setting((), "a limit of the plan, such as 'Duodenum V33Gy < 1cc'")
    dose_threshold_gy: float = setting(
        0.0, "percentage errors leave out lower doses; by default a tenth of the greatest planned dose", (0, 500)
    )
    high_dose_gy: float = setting(
        0.0, "where the high-dose region starts; by default half of the greatest planned dose", (0, 500)
    )
    case: str = setting("", "a label that heads the report, and should not name the patient")
    system: str = setting("", "the name of the tested system, for the report")
    system_version: str = setting("", "the version of the tested system, for the report")
    system_settings: str = setting("", "the tested system's algorithm and its settings, for the report")
    tolerances: Tolerances = field(default_factory=Tolerances)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "tolerances", Tolerances.of(self.tolerances))
        for name in LABELS:
            check_label(f"`{name}`", getattr(self, name))
        _ = self.dose_limits

    @property
    def dose_limits(self) -> list[DoseLimit]:
        return list(dict.fromkeys(map(DoseLimit.parse, self.limits)))


@dataclass(frozen=True)
class EvaluationSettings(CommissioningSettings):
    """Those of a suite, and the phases to score."""

    phase: int | None = setting(None, "the phase to score; by default the one that DICOM cites, or that moves most")
    all_phases: bool = setting(False, "score every phase, and accumulate the dose over them")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.all_phases and self.phase is not None:
            raise SettingError("Give `phase` or `all_phases`, not both.")


def check_label(name: str, text: str) -> None:
    if not isinstance(text, str) or len(text) > _LONGEST_LABEL or not " ".join(text.split()).isprintable():
        raise SettingError(f"{name} must be printable text of at most {_LONGEST_LABEL} characters.")
