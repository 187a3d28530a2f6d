"""The settings of `propagate`."""

from dataclasses import dataclass

from organmotion.core.errors import SettingError
from organmotion.core.field_formats import FIELD_FORMATS
from organmotion.core.settings import Settings, setting
from organmotion.evaluation.dose_limits import DoseLimit
from organmotion.registration.bspline.settings import BSplineSettings
from organmotion.registration.methods import METHODS

MOST_SCANS = 50


@dataclass(frozen=True)
class PropagationSettings(Settings):
    """`bspline` holds the settings of that method, if they are not its defaults."""

    method: str = setting("bspline", "the registration method", choices=tuple(METHODS))
    reference_phase: int | None = setting(
        None, "of a 4D scan, counted from 0; by default the one that the RTSTRUCT cites", (0, MOST_SCANS - 1)
    )
    target: str | None = setting(None, "the GTV or CTV; a 4D scan gives its ITV and margins")
    uncertainty: bool = setting(True, "estimate the registration's error, and carry it into the dose")
    limits: tuple[str, ...] = setting((), "a dose limit, such as 'Duodenum D0.5cc < 33Gy'")
    dose_weights: tuple[float, ...] | None = setting(
        None,
        "each state's share of the plan's dose (by default equal), or the factor on each scan's own dose",
        (0, 1e3),
    )
    fractions: int | None = setting(None, "the number of fractions in the plan, which EQD2 needs", (1, 200))
    alpha_beta_gy: float = setting(3.0, "α/β for EQD2, outside the target", (0.1, 100))
    target_alpha_beta_gy: float = setting(10.0, "α/β for EQD2, in the target", (0.1, 100))
    setup: str = setting(
        "auto",
        "how the patient was aligned with the plan's dose: none (as the files lie), rigid, or on the target; auto is "
        "none unless the scan lies in another frame of reference or over 30 mm away",
        choices=("auto", "none", "rigid", "target"),
    )
    guides: tuple[str, ...] = setting((), "a segment that is drawn on the scans too, and guides the registration")
    matches: tuple[str, ...] = setting((), "SEGMENT=NAME, for a segment that has another name on the scans")
    field_direction: str = setting(
        "forward",
        "of given DVFs; forward means that the reference was the fixed image",
        choices=("forward", "backward"),
    )
    field_format: str = setting("auto", "the convention of given DVFs' files", choices=FIELD_FORMATS)
    gating_phases: tuple[int, ...] = setting((), "the phases in which the beam is on", (0, MOST_SCANS - 1))
    systematic_mm: float = setting(2.0, "for margins: the SD of all systematic errors but breathing", (0, 30))
    random_mm: float = setting(2.0, "for margins: the SD of all random errors but breathing", (0, 30))
    penumbra_mm: float = setting(3.2, "for margins: the SD of the penumbra, which is wider in lung", (0.1, 30))
    bspline: BSplineSettings | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for text in self.limits:
            DoseLimit.parse(text)
        for text in self.matches:
            if not all(part.strip() for part in text.partition("=")):
                raise SettingError(f"`matches` takes SEGMENT=NAME, not {text!r}.")
        if self.dose_weights is not None and not sum(self.dose_weights):
            raise SettingError("`dose_weights` are all 0. Give at least one state a weight.")
        if self.setup == "target" and not self.target:
            raise SettingError("`setup='target'` needs `target`.")
        if self.bspline and self.method != "bspline":
            raise SettingError("Only the method bspline has these settings. Leave them out, or choose that method.")
