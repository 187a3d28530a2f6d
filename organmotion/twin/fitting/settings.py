"""The settings of `fit_twin`."""

from dataclasses import dataclass

from organmotion.core.field_formats import FIELD_FORMATS
from organmotion.core.settings import Settings, setting


@dataclass(frozen=True)
class WaveFitSettings(Settings):
    interval_s: float = setting(0.0, "the time between two measured phases, which must be given", (0.01, 600))
    organ: str = setting("", "the organ whose wave is fitted; by default the twin's first")
    per_phase: bool = setting(False, "in the report, fit the wave's amplitude and position to each phase alone")
    field_direction: str | None = setting(
        None,
        "forward if the scan was the fixed image, and backward if each phase was; by default the DVFs must show it",
        choices=("forward", "backward"),
    )
    field_format: str = setting("auto", "the units and axes of the DVFs", choices=FIELD_FORMATS)
    as_given: bool = setting(False, "fit even DVFs that seem to be read the wrong way")
    method: str = setting("bspline", "the DIR method that registers the images")
