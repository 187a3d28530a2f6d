"""What a twin is built from and with, and the presets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from organmotion.anatomy.gi_organs import KINDS
from organmotion.core.changes import changed
from organmotion.core.checks import check_choice, check_count, check_range
from organmotion.core.errors import SettingError
from organmotion.twin.extras import BAG, Bag, Breathing
from organmotion.twin.motion.waves import PATTERNS, Wave

PRESETS = ("physiological", "paper")
CENTERLINES = ("ridge", "skeleton")
MAX_POINTS = 50

_PAPER_STOMACH = Wave(amplitude_mm=16 / math.sqrt(3), wavelength_mm=55.0, speed_mm_s=5.0, contraction_only=False)
_WAVES = {
    "paper": {
        "stomach": _PAPER_STOMACH,
        "duodenum": _PAPER_STOMACH,  # the paper gives none, but twice has the duodenum in the stomach's mask
        "colon": replace(_PAPER_STOMACH, wavelength_mm=40.0, speed_mm_s=8.0),
    },
    "physiological": {
        "stomach": Wave(amplitude_mm=9.0, wavelength_mm=60.0, speed_mm_s=3.0, quiet_share=0.25),
        "duodenum": Wave(amplitude_mm=4.0, wavelength_mm=60.0, speed_mm_s=12.0, period_s=5.0),
        "colon": Wave("segmentation", amplitude_mm=5.0, wavelength_mm=50.0, period_s=20.0),
    },
}


@dataclass(frozen=True)
class Organ:
    """One moving organ.

    `points_mm` are the first point, any via-points and the last point (LPS); with none, they are proposed.
    With `sections` 0 there is one section every 3 mm.
    """

    kind: str
    segment: str
    wave: Wave
    points_mm: tuple[tuple[float, ...], ...] = ()
    sections: int = 0
    smoothness_mm: float = 10.0
    centerline: str = "ridge"

    def __post_init__(self) -> None:
        check_choice("organ", self.kind, KINDS)
        check_choice("centerline", self.centerline, CENTERLINES)
        check_range("smoothness_mm", self.smoothness_mm, 0, 40)
        if self.sections:
            check_count("sections", self.sections, 4, 2000)
        points = np.asarray(self.points_mm, float)
        if points.size and not (points.shape[1:] == (3,) and 2 <= len(points) <= MAX_POINTS):
            raise SettingError(
                f"The {self.kind} needs 2 to {MAX_POINTS} points, oral to anal, or none to propose them."
            )
        if not np.isfinite(points).all():
            raise SettingError(f"A point of the {self.kind} is not a number. Place it again.")
        object.__setattr__(self, "points_mm", tuple(map(tuple, points.tolist())))


@dataclass(frozen=True)
class TwinSettings:
    """Nothing moves farther than `reach_mm` from an organ. `still` names more segments to hold still."""

    organs: tuple[Organ, ...]
    preset: str = PRESETS[0]
    phases: int = 21
    reach_mm: float = 30.0
    hold_bone: bool = True
    hold_skin: bool = True
    still: tuple[str, ...] = ()
    noise_sd: float = 0.0
    """Of the fresh noise that each phase gets, in the scan's own units."""
    seed: int = 0
    """Of that noise, and of the bag's motion."""
    breathing: Breathing | None = None
    bag: Bag | None = None

    def __post_init__(self) -> None:
        kinds = [organ.kind for organ in self.organs]
        if not kinds or len(set(kinds)) < len(kinds):
            raise SettingError(f"Name at least one organ, and each once: {', '.join(KINDS)}.")
        check_choice("preset", self.preset, PRESETS)
        check_count("phases", self.phases, 2, 1000)
        check_range("reach_mm", self.reach_mm, 15, 60)
        check_range("noise_sd", self.noise_sd, 0, 1e6)
        check_count("seed", self.seed, 0, 2**32)

    @property
    def segments(self) -> dict[str, str]:
        """Of each organ, and of any bag."""
        return {organ.kind: organ.segment for organ in self.organs} | ({BAG: self.bag.segment} if self.bag else {})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> TwinSettings:
        organs = tuple(Organ(**{**organ, "wave": Wave(**organ["wave"])}) for organ in record["organs"])
        extras = {name: kind(**record[name]) for name, kind in (("breathing", Breathing), ("bag", Bag)) if record[name]}
        return cls(**{**record, "organs": organs, "still": tuple(record["still"]), **extras})


def preset_organ(kind: str, preset: str = PRESETS[0], segment: str = "") -> Organ:
    check_choice("organ", kind, KINDS)
    check_choice("preset", preset, PRESETS)
    return Organ(kind, segment, _WAVES[preset][kind], centerline="skeleton" if preset == "paper" else "ridge")


def twin_settings(
    organs: Mapping[str, str | int],
    *,
    points: Mapping[str, ArrayLike] | None = None,
    preset: str = PRESETS[0],
    phases: int = 21,
    still: Iterable[str | int] = (),
    changes: Mapping[str, Any] | None = None,
    breathing: str | None = None,
    bag: str | int | None = None,
) -> TwinSettings:
    """A preset for the organs {kind: segment}, with `changes` such as {"stomach.wavelength_mm": 50, "reach_mm": 25}."""
    points, by_owner = points or {}, dict[str, dict[str, Any]]()
    for key, value in (changes or {}).items():
        owner, _, name = key.rpartition(".")
        by_owner.setdefault(owner, {})[name] = value
    extras: dict[str, Any] = {
        "breathing": breathing and Breathing(breathing),
        "bag": None if bag is None else Bag(str(bag)),
    }
    for owner, extra in extras.items():
        if own := by_owner.pop(owner, None):
            if not extra:
                raise SettingError(f"There are settings for the {owner}, but the twin has none. Add --{owner}.")
            extras[owner] = changed(extra, own, allowed=[field.name for field in fields(extra)[1:]])
    for kind in (*points, *filter(None, by_owner)):
        if kind not in organs:
            raise SettingError(f"There are points or settings for {kind!r}, but the organs are: {', '.join(organs)}.")
    chosen = tuple(
        _changed_organ(preset_organ(kind, preset, str(segment)), points.get(kind, ()), by_owner.get(kind, {}))
        for kind, segment in organs.items()
    )
    held = preset != "paper"
    settings = TwinSettings(
        chosen, preset, phases, hold_bone=held, hold_skin=held, still=tuple(map(str, still)), **extras
    )
    return changed(settings, by_owner.get("", {}), allowed=("reach_mm", "hold_bone", "hold_skin", "noise_sd", "seed"))


def unused_changes(settings: TwinSettings, changes: Iterable[str]) -> list[str]:
    """The changes that their organ's pattern takes no notice of."""
    optional = {name for names in PATTERNS.values() for name in names}
    unused = {
        f"{organ.kind}.{name}" for organ in settings.organs for name in optional - {*PATTERNS[organ.wave.pattern]}
    }
    return [key for key in changes if key in unused]


def _changed_organ(organ: Organ, points_mm: Any, changes: Mapping[str, Any]) -> Organ:
    of_wave, of_shape = [field.name for field in fields(Wave)], ["sections", "smoothness_mm", "centerline"]
    try:
        for name in changes:
            check_choice("setting", name, of_wave + of_shape)
        wave = changed(organ.wave, {name: value for name, value in changes.items() if name in of_wave})
        organ = changed(organ, {name: value for name, value in changes.items() if name in of_shape})
    except SettingError as error:
        raise SettingError(f"{organ.kind}: {error}") from None
    return replace(organ, wave=wave, points_mm=points_mm)
