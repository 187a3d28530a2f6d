"""A radial stack-of-stars scan, whatever file it came from. Spokes stay in the file until they are asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.checks import check_count
from organmotion.core.errors import InputError, SettingError
from organmotion.core.grid import Grid

TIME_DIGITS = 6


@dataclass(frozen=True)
class Encoding:
    """How k-space maps to the patient. Voxel size // 2 of `grid` is the centre of the field of view."""

    grid: Grid
    n_coils: int
    n_samples: int
    """The samples of a spoke start at −0.5 cycles a pixel, with n // 2 at the centre. A partial echo is zero-filled."""
    n_partitions: int
    """The encoded partitions, with n // 2 at the centre. With oversampling, there are more than the grid's slices."""
    acquired: tuple[int, ...]
    """The partitions that a spoke holds."""

    def __post_init__(self) -> None:
        try:
            check_count("The matrix", self.grid.size[0], 8, 1024)
            check_count("The number of samples", self.n_samples, self.grid.size[0], 8192)
            check_count("The number of partitions", self.n_partitions, self.grid.size[2], 512)
            check_count("The number of coils", self.n_coils, 1, 256)
        except SettingError as error:
            raise InputError(f"{error} Check the file's header.") from None
        if not 0 <= min(self.acquired) <= self.n_partitions // 2 <= max(self.acquired) < self.n_partitions:
            raise InputError("Its partitions do not lie around the centre that its header states. Convert it again.")

    def check_same(self, given: "Encoding", name: object) -> None:
        """Refuse spokes that a model which was trained on this encoding cannot read."""
        shapes = {(each.n_coils, each.n_samples, each.n_partitions, each.acquired) for each in (given, self)}
        if len(shapes) > 1 or not given.grid.matches(self.grid):
            raise InputError(
                f"The model was trained on another geometry: {self.describe()}. {name} has {given.describe()}. "
                "Train a model on this scan."
            )

    def describe(self) -> str:
        size, spacing = (" × ".join(f"{n:.3g}" for n in part) for part in (self.grid.size, self.grid.spacing_mm))
        centre = ", ".join(f"{n:.1f}" for n in self.grid.centre_mm)
        axes = " ".join(f"{n:z.2f}" for n in self.grid.axes.T.ravel())
        return (
            f"{size} voxels of {spacing} mm at ({centre}) with axes ({axes}), {self.n_coils} coils, "
            f"{self.n_samples} samples, {len(self.acquired)} of {self.n_partitions} partitions"
        )


@dataclass(frozen=True, eq=False)
class Spoke:
    """One stack of radial lines. Signal = Σ m(r) exp(−2πi k·r), and the angle runs from the grid's x toward its y."""

    time_s: float
    angle_rad: float
    lines: Array
    """complex64 [acquired partition, coil, sample]."""


@dataclass(frozen=True, eq=False)
class RawScan:
    path: Path
    encoding: Encoding
    times_s: Array
    """The time of each whole spoke's first line, from the first imaging line. All 0 if the file has no times."""
    read: Callable[[int], tuple[float, Array]]
    """A spoke's angle and lines."""
    noise: Array | None = None
    """[coil, sample], acquired without excitation."""
    notes: list[str] = field(default_factory=list)
    is_tick_assumed: bool = False
    """Whether neither the file nor the user gave the unit of its time stamps."""

    def __len__(self) -> int:
        return len(self.times_s)

    @property
    def interval_s(self) -> float:
        """The time from one spoke to the next, at the start of the scan and without its gaps."""
        steps_s = np.diff(self.times_s[:200])
        return float(steps_s[steps_s <= 1.5 * np.percentile(steps_s, 25)].mean()) if steps_s.size else 0.0

    def between(self, from_s: float | None = None, until_s: float | None = None) -> range:
        """The spokes in [from, until)."""
        start = 0 if from_s is None else int(np.searchsorted(self.times_s, round(from_s, TIME_DIGITS)))
        stop = len(self) if until_s is None else int(np.searchsorted(self.times_s, round(until_s, TIME_DIGITS)))
        return range(start, stop)

    def spoke(self, index: int) -> Spoke:
        time_s = float(self.times_s[index])
        try:
            angle_rad, lines = self.read(index)
            if not np.isfinite(lines.view(np.float32)).all():
                raise ValueError("some samples are not numbers")
        except (OSError, ValueError, LookupError, RuntimeError) as error:
            raise InputError(
                f"{self.path} is truncated or damaged at spoke {index}, {time_s:.1f} s ({error}). Copy it again."
            ) from error
        return Spoke(time_s, angle_rad, lines)

    def spokes(self, from_s: float | None = None, until_s: float | None = None) -> Iterator[Spoke]:
        return map(self.spoke, self.between(from_s, until_s))


def centred_grid(size: tuple[int, ...], spacing_mm: tuple[float, ...], centre_mm: Array, axes: Array) -> Grid:
    return Grid(size, spacing_mm, centre_mm - axes @ (np.array(size) // 2 * spacing_mm), axes)


def centred_echo(lines: Array, centre: int, n_samples: int) -> Array:
    """`lines` along their last axis, padded so that sample `centre` becomes `n_samples` // 2."""
    before = n_samples // 2 - centre
    if before == 0 and lines.shape[-1] == n_samples:
        return lines
    padded = np.zeros((*lines.shape[:-1], n_samples), np.complex64)
    kept = lines[..., max(-before, 0) : n_samples - before]
    padded[..., max(before, 0) :][..., : kept.shape[-1]] = kept
    return padded


def full_echo_length(n_stored: int, centre: int) -> int:
    return n_stored if abs(centre - n_stored // 2) <= 1 else 2 * max(centre, n_stored - centre)
