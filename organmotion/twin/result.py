"""A digital twin. Opening it, and its preview, need no numba."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.metrics import Metrics
from organmotion.core.modes import Modes
from organmotion.core.motion import Motion
from organmotion.core.structures import Segment, Structures
from organmotion.runs.formats import ARRAY, FIELD, IMAGE, MODES, PREVIEW_FIELD, Format, table
from organmotion.runs.motion_result import MotionResult
from organmotion.runs.parts import recorded, stored
from organmotion.twin.fractions import Fraction
from organmotion.twin.settings import BAG, TwinSettings

if TYPE_CHECKING:
    from organmotion.twin.motion.phases import TwinMotion

PREVIEW_STEP = 2
"""The preview has every nth voxel of the modes' grid."""


class MotionRow(NamedTuple):
    """The displacement and log-Jacobian within one structure, in one phase."""

    phase: int
    time_s: float
    structure: str
    mean_mm: float
    sd_mm: float
    max_mm: float
    log_jacobian_mean: float
    log_jacobian_sd: float


class ChangeRow(NamedTuple):
    """One organ in one fraction, against the scan: its volume, its mean displacement, and its Dice unregistered."""

    fraction: int
    structure: str
    volume_percent: float
    left_mm: float
    posterior_mm: float
    superior_mm: float
    dice: float


class AmplitudeRow(NamedTuple):
    """One ring of the wall. `achieved_mm` is the median around it of the largest displacement over the phases."""

    structure: str
    tube: int
    arc_mm: float
    requested_mm: float
    achieved_mm: float
    limited_by: str


_NURBS = Format[Any](  # geomdl is not bundled with Slicer, so it is imported on use
    lambda path: import_module("geomdl.exchange").import_json(str(path))[0],
    lambda surface, path: import_module("geomdl.exchange").export_json(surface, str(path)),
)


class Twin(MotionResult):
    """A scan with known GI motion. `motion` gives each phase's image and its ground-truth DVFs."""

    kind = "twin"
    settings: TwinSettings = recorded("settings")
    times_s: Array
    worst_phase: int
    """The phase in which the organs are displaced most, on average."""
    least_jacobian: float
    organs: dict[str, dict[str, Any]]
    """For each organ: its size, the Dice of its tubes and its segment, the amplitude achieved, and its centerlines."""
    statistics: list[MotionRow] = stored("motion.csv", table(MotionRow))
    amplitudes: list[AmplitudeRow] = stored("amplitude.csv", table(AmplitudeRow))
    peak: Image = stored("peak_displacement.nrrd", IMAGE)
    """Each voxel's largest displacement by the gut over the phases, in mm."""
    breathing_peak: Image | None = stored("peak_breathing.nrrd", IMAGE, default=None)
    """The same for breathing alone, if the twin breathes."""
    fractions: tuple[Fraction, ...] = ()
    """What each fraction of a daily twin was asked to do, with its set-up."""
    changes: list[ChangeRow] | None = stored("fractions.csv", table(ChangeRow), default=None)
    """What it did to each organ."""
    daily_backward: Mapping[int, Field] = stored("daily/backward_{:03}.nrrd", FIELD)
    """The model of a daily twin: each fraction's coarse DVF, without the gut's waves."""
    daily_peak: Image | None = stored("peak_daily.nrrd", IMAGE, default=None)
    """Each voxel's largest displacement over the fractions, from all causes."""
    isocentre_mm: tuple[float, ...] = (0, 0, 0)
    """The centre of the set-up's rotation, and of a CBCT's field of view."""
    surfaces: Mapping[str, Any] = stored("surfaces/{}.json", _NURBS)
    """Each tube's wall as a geomdl surface in LPS mm, under a name such as "stomach_0"."""
    shells_mm: Mapping[str, Array] = stored("surfaces/{}_shells.npy", ARRAY)
    """For each organ, [point, shell, 3]: points of its wall (shell 0) and of the shells inside it."""
    gut_modes: Modes = stored("modes", MODES)
    breathing_modes: Modes | None = stored("breathing", MODES, default=None)
    preview_backward: Mapping[int, Field] = stored("preview/backward_{:03}.nrrd", PREVIEW_FIELD)
    preview_forward: Mapping[int, Field] = stored("preview/forward_{:03}.nrrd", PREVIEW_FIELD)
    """Empty unless the whole body moves, since the gut's modes give its forward DVF."""

    @property
    def metrics(self) -> Metrics:
        """The numbers of `organs`, as in metrics["stomach", "peak_mm"]."""
        numbers = {(kind, name): value for kind, organ in self.organs.items() for name, value in organ.items()}
        for kind in self.settings.segments if self.changes else ():
            rows = [row for row in self.changes or () if row.structure == kind]
            numbers[kind, "unregistered_dice"] = sum(row.dice for row in rows) / len(rows)
            numbers[kind, "least_volume_percent"] = min(row.volume_percent for row in rows)
            numbers[kind, "most_volume_percent"] = max(row.volume_percent for row in rows)
        return Metrics(("structure", "metric"), {key: numbers[key] for key in numbers if key[1] != "centerlines_mm"})

    @property
    def cycles_s(self) -> dict[str, float]:
        cycles_s, bag = {kind: organ["cycle_s"] for kind, organ in self.organs.items()}, self.settings.bag
        return cycles_s | ({BAG: bag.period_s} if bag else {})

    @property
    def organ_segments(self) -> dict[str, Segment]:
        """The segment of each organ, and of any bowel bag."""
        return {kind: self.structures.find(name) for kind, name in self.settings.segments.items()}

    @cached_property
    def motion(self) -> "TwinMotion":
        from organmotion.twin.motion.phases import TwinMotion

        model = self.gut_modes, self.breathing_modes, self.daily_backward
        return TwinMotion(self.reference, self.structures, self.times_s, *model, self.settings, self.isocentre_mm)

    @cached_property
    def preview(self) -> Motion:
        forward = self.preview_forward or self.gut_modes.every(PREVIEW_STEP)
        return _Preview(self.reference, self.structures, self.times_s, forward, self.preview_backward)

    def volume_range(self, kind: str) -> str:
        """Of an organ over the fractions, in words."""
        ends = (f"{self.metrics[kind, f'{end}_volume_percent']:.0f}" for end in ("least", "most"))
        return " to ".join(dict.fromkeys(ends)) + "%"

    def summary(self) -> str:
        if self.fractions:
            lines = [
                f"{kind}: {self.volume_range(kind)} of its volume in the scan, "
                f"mean Dice without registration {self.metrics[kind, 'unregistered_dice']:.2f}"
                for kind in self.settings.segments
            ]
            return "\n".join([*lines, f"Fraction {self.worst_phase} differs most."])
        lines = [
            f"{kind}: {organ['length_mm']:.0f} mm long, Dice of tube and segment {organ['dice']:.2f}, "
            f"wall moves {organ['wall_median_mm']:.1f} mm (median), peak {organ['peak_mm']:.1f} mm"
            for kind, organ in self.organs.items()
        ]
        return "\n".join([*lines, f"Phase {self.worst_phase} moves most."])


@dataclass(frozen=True, eq=False)
class _Preview(Motion):
    reference: Image
    structures: Structures
    times_s: Array
    forwards: Modes | Mapping[int, Field]
    backwards: Mapping[int, Field]

    def forward(self, state: int) -> Field:
        if isinstance(self.forwards, Modes):
            return replace(self.forwards.field(state), is_zero_outside=True)
        return self.forwards[range(len(self))[state]]

    def backward(self, state: int) -> Field:
        return replace(self.backwards[range(len(self))[state]], is_zero_outside=isinstance(self.forwards, Modes))
