"""What the user states about a raw radial file: what its header lacks, and how much of it to reconstruct."""

import math
from dataclasses import dataclass, field

from organmotion.core.errors import SettingError
from organmotion.core.settings import Settings, setting

GOLDEN_ANGLE_RAD = math.pi * (math.sqrt(5) - 1) / 2
ANGLE_SCHEMES = ("golden", "half-turn", "full-turn")


@dataclass(frozen=True)
class RawOptions(Settings):
    """What a raw radial file may not say about itself."""

    angles: str | None = setting(
        None, f"for a file without a trajectory: {', '.join(ANGLE_SCHEMES)}, or the step between spokes in degrees"
    )
    tick_ms: float | None = setting(
        None, "the unit of the file's time stamps (default: from its TR or its vendor)", (1e-6, 1000)
    )
    spoke_interval_s: float | None = setting(None, "for a file without time stamps: the time per spoke", (1e-4, 10))
    voxel_mm: tuple[float, ...] | None = setting(
        None, "for a BART array: the pixel size and the slice spacing", (0.01, 100)
    )

    def __post_init__(self) -> None:
        if self.angles is not None:
            object.__setattr__(self, "angles", str(self.angles))  # a step may be given as a number
            angle_step_rad(self.angles, 1)
        super().__post_init__()
        if self.voxel_mm is not None and len(self.voxel_mm) != 2:
            raise SettingError(f"`voxel_mm` is the pixel size and the slice spacing, not {self.voxel_mm!r}.")


@dataclass(frozen=True)
class ReconstructionSettings(Settings):
    """The settings of `reconstruct_radial`."""

    until_s: float | None = setting(None, "use the spokes before this time, as in training (default: all)", (0, 86_400))
    raw: RawOptions = field(default_factory=RawOptions)


def angle_step_rad(scheme: str, n_spokes: int) -> float:
    named = dict(zip(ANGLE_SCHEMES, (GOLDEN_ANGLE_RAD, math.pi / n_spokes, 2 * math.pi / n_spokes), strict=True))
    if scheme in named:
        return named[scheme]
    try:
        if 0 < abs(degrees := float(scheme)) < 360:
            return math.radians(degrees)
    except ValueError:
        pass
    raise SettingError(f"`angles` must be {', '.join(named)} or a step in degrees such as 23.63, not {scheme!r}.")
