"""The settings of a twin, and their presets. Those of an organ's wave are in `waves.py`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from organmotion.core.checks import check_choice, check_count
from organmotion.core.errors import SettingError
from organmotion.core.settings import Settings, setting
from organmotion.twin.fractions import Daily
from organmotion.twin.waves import Wave

S = TypeVar("S", bound=Settings)
BAG = "bowel bag"
MAX_POINTS = 50
MAX_PHASES, MAX_FRACTIONS = 1000, 50

_PAPER_STOMACH = Wave(amplitude_mm=16 / math.sqrt(3), wavelength_mm=55.0, speed_mm_s=5.0, contraction_only=False)
PRESETS = {
    "physiological": {
        "stomach": Wave(amplitude_mm=9.0, wavelength_mm=60.0, speed_mm_s=3.0, quiet_share=0.25),
        "duodenum": Wave(amplitude_mm=4.0, wavelength_mm=60.0, speed_mm_s=12.0, period_s=5.0),
        "colon": Wave("segmentation", amplitude_mm=5.0, wavelength_mm=50.0, period_s=20.0),
    },
    "paper": {
        "stomach": _PAPER_STOMACH,
        "duodenum": _PAPER_STOMACH,  # the paper gives none, but twice has the duodenum in the stomach's mask
        "colon": replace(_PAPER_STOMACH, wavelength_mm=40.0, speed_mm_s=8.0),
    },
}
# The same depth of contraction, but about the resting wall, so that an organ's volume is its filling alone.
PRESETS["daily"] = {
    kind: replace(wave, amplitude_mm=wave.amplitude_mm / 2, contraction_only=False)
    for kind, wave in PRESETS["physiological"].items()
}


@dataclass(frozen=True)
class Organ(Settings):
    """One moving organ: its `kind` (stomach, duodenum or colon), its segment's name or label, and its wave."""

    kind: str
    segment: str
    wave: Wave
    points_mm: tuple[tuple[float, ...], ...] = ()
    """The oral end, any via-points and the anal end, in LPS. Without them, the ends are proposed."""
    sections: int = setting(0, "the number of cross-sections in the surface; by default one every 3 mm", (4, 2000))
    smoothness_mm: float = setting(10.0, "the length over which the centerline and the sections are smoothed", (0, 40))
    centerline: str = setting("ridge", "what the centerline follows between the points", choices=("ridge", "skeleton"))

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("organ", self.kind, PRESETS["paper"])
        points = np.asarray(self.points_mm, float)
        if points.size and not (points.shape[1:] == (3,) and 2 <= len(points) <= MAX_POINTS):
            raise SettingError(
                f"The {self.kind} needs 2 to {MAX_POINTS} points, oral to anal, or none to propose them."
            )
        if not np.isfinite(points).all():
            raise SettingError(f"A point of the {self.kind} is not a number. Place it again.")
        object.__setattr__(self, "points_mm", tuple(map(tuple, points.tolist())))


@dataclass(frozen=True)
class Breathing(Settings):
    """Breathing on top of the gut's motion. The scan is taken to be at exhale. A run's motion keeps its own size."""

    source: str = "regular"
    """Or "trace" or "run", as the argument `breathing` of `build_twin` decides."""
    amplitude_mm: float = setting(10.0, "how far the diaphragm descends in a usual breath", (0.1, 40))
    period_s: float = setting(4.0, "the time from one regular breath to the next", (1, 60))
    start_s: float = setting(0.0, "the time in the trace or run at which phase 0 falls", (0, 100_000))
    inhale_is_up: bool = setting(True, "the trace rises at inhale")


@dataclass(frozen=True)
class Bag(Settings):
    """A bowel bag: a segment around loops of small bowel, which a smooth random DVF moves."""

    segment: str
    amplitude_mm: float = setting(5.0, "95% of the bag moves by this or less", (0.1, 20))
    size_mm: float = setting(40.0, "about the width of a patch that moves together", (15, 150))
    period_s: float = setting(10.0, "the time after which the bag's motion repeats", (0.5, 600))


@dataclass(frozen=True)
class Scanner(Settings):
    """The scanner that a twin's `appearance` imitates."""

    diameter_mm: float = setting(250.0, "the width of a CBCT's field of view", (100, 500))
    length_mm: float = setting(175.0, "the length of a CBCT's field of view", (50, 400))
    artefacts: float = setting(1.0, "a factor on the shading, streaks, bias field and noise", (0, 3))


PARTS: dict[str, type[Settings]] = {"breathing": Breathing, "bag": Bag, "daily": Daily, "scanner": Scanner}
"""The fields of `TwinSettings` that have settings of their own, which are changed as in "bag.size_mm"."""


@dataclass(frozen=True)
class TwinSettings(Settings):
    """All that a twin is built with. `build_twin` takes from the `preset` any organs and holds that are left out."""

    organs: tuple[Organ, ...] = ()
    preset: str = setting("physiological", "the organs' waves; daily makes treatment fractions", choices=PRESETS)
    phases: int = setting(21, "the number of phases in the longest cycle, or of fractions (then 5)", (1, MAX_PHASES))
    appearance: str = setting("scan", "what the states look like", choices=("scan", "cbct", "mr"))
    reach_mm: float = setting(30.0, "the gut moves nothing that is farther than this from an organ", (15, 60))
    hold_bone: bool | None = setting(None, "hold ribs and spine still, as all presets but the paper's do")
    hold_skin: bool | None = setting(None, "hold the body's outline still, as all presets but the paper's do")
    still: tuple[str, ...] = setting((), "another segment to hold still")
    noise_sd: float = setting(0.0, "the standard deviation of each phase's fresh noise, in the scan's units", (0, 1e6))
    seed: int = setting(0, "the same seed gives the same fractions, noise and motion of a bowel bag", (0, 2**32))
    breathing: Breathing | None = None
    bag: Bag | None = None
    daily: Daily | None = None
    scanner: Scanner = field(default_factory=Scanner)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len({organ.kind for organ in self.organs}) < len(self.organs):
            raise SettingError("An organ is given twice. Give each once.")
        if self.preset == "daily":
            check_count("`phases`", self.phases, 1, MAX_FRACTIONS)
        else:
            check_count("`phases`", self.phases, 2, MAX_PHASES)

    @property
    def segments(self) -> dict[str, str]:
        """The segment of each organ, and of any bowel bag."""
        return {organ.kind: organ.segment for organ in self.organs} | ({BAG: self.bag.segment} if self.bag else {})


def preset_phases(preset: str | None) -> int:
    return 5 if preset == "daily" else TwinSettings.phases


def preset_organ(kind: str, preset: str = TwinSettings.preset) -> Organ:
    check_choice("organ", kind, PRESETS[preset])
    return Organ(kind, "", PRESETS[preset][kind], centerline="skeleton" if preset == "paper" else "ridge")


def twin_settings(
    organs: Mapping[str, str | int],
    settings: TwinSettings | Mapping[str, Any] | None = None,
    *,
    points: Mapping[str, Any] | None = None,
    breathing: str | None = None,
    bag: str | int | None = None,
    **keywords: Any,
) -> TwinSettings:
    """The full settings for the `organs` {kind: segment}, from the arguments of `build_twin`."""
    points, changes = points or {}, dict[str, dict[str, Any]]()
    if isinstance(settings, Mapping):
        for key, value in settings.items():
            part, _, name = key.rpartition(".")
            changes.setdefault(part, {})[name] = value
        settings = None
    for name in changes.get("", ()):
        check_choice("setting", name, TwinSettings.described())
    own = {name: value for name, value in keywords.items() if value is not None} | changes.pop("", {})
    if not settings:
        own.setdefault("phases", preset_phases(own.get("preset")))
    given = TwinSettings.of(settings, **own)
    if settings and settings.organs and given.preset != settings.preset:
        raise SettingError("`preset` cannot replace the organs that `settings` holds. Give one of the two.")
    parts: dict[str, Any] = {
        "breathing": replace(given.breathing or Breathing(), source=breathing) if breathing else given.breathing,
        "bag": given.bag if bag is None else replace(given.bag or Bag(""), segment=str(bag)),
        "daily": given.daily or (Daily() if given.preset == "daily" else None),
        "scanner": given.scanner,
    }
    for name, part in parts.items():
        if name in changes and not part:
            what, keyword = ("daily change", "preset=daily") if name == "daily" else (name, name)
            raise SettingError(f"There are settings for the {what}, but the twin has none. Give `{keyword}`.")
        parts[name] = part and _changed(part, changes.pop(name, {}))
    for kind in (*points, *changes):
        if kind not in organs:
            raise SettingError(f"There are points or settings for {kind!r}, but the organs are: {', '.join(organs)}.")
    known, chosen = {organ.kind: organ for organ in given.organs}, []
    for kind, segment in organs.items():
        organ = _changed_organ(known.get(kind) or preset_organ(kind, given.preset), changes.get(kind, {}))
        chosen.append(replace(organ, segment=str(segment), points_mm=points.get(kind, organ.points_mm)))
    parts |= {name: given.preset != "paper" for name in ("hold_bone", "hold_skin") if getattr(given, name) is None}
    return replace(given, organs=tuple(chosen), **parts)


def unused_changes(settings: TwinSettings, changes: Iterable[str]) -> list[str]:
    """The changed settings that their organ's pattern does not use."""
    unused = {f"{organ.kind}.{name}" for organ in settings.organs for name in organ.wave.unused_settings}
    return [key for key in changes if key in unused]


def _changed(settings: S, changes: Mapping[str, Any]) -> S:
    for name in changes:
        check_choice("setting", name, settings.described())
    return settings.changed(changes)


def _changed_organ(organ: Organ, changes: Mapping[str, Any]) -> Organ:
    """`changes` may name settings of the organ's surface or of its wave."""
    of_surface = {name: value for name, value in changes.items() if name in Organ.described()}
    try:
        wave = organ.wave.changed({name: value for name, value in changes.items() if name not in of_surface})
        return replace(organ, wave=wave, **of_surface)
    except SettingError as error:
        raise SettingError(f"{organ.kind}: {error}") from None
