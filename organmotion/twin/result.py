"""A twin's run folder. Opening it, and its preview, need no numba."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.modes import Modes
from organmotion.core.motion import Motion
from organmotion.core.structures import Segment, Structures
from organmotion.io.fields import read_preview_field
from organmotion.io.images import read_image
from organmotion.runs.modes import read_modes
from organmotion.runs.motion_run import MotionRun
from organmotion.runs.tables import read_table
from organmotion.twin.extras import BAG
from organmotion.twin.settings import TwinSettings

KIND = "twin"


class TwinRun(MotionRun):
    @cached_property
    def settings(self) -> TwinSettings:
        return TwinSettings.from_record(self.record.settings)

    @property
    def worst_phase(self) -> int:
        """The phase in which the organs are displaced most, on average."""
        return self.record.results["worst_phase"]

    @property
    def organs(self) -> dict[str, dict[str, Any]]:
        """For each organ: its size, the fit of its surface, and the amplitude achieved."""
        return self.record.results["organs"]

    @property
    def cycles_s(self) -> dict[str, float]:
        cycles_s, bag = {kind: organ["cycle_s"] for kind, organ in self.organs.items()}, self.settings.bag
        return cycles_s | ({BAG: bag.period_s} if bag else {})

    @property
    def organ_segments(self) -> dict[str, Segment]:
        """Of each organ, and of any bowel bag."""
        return {kind: self.structures.find(name) for kind, name in self.settings.segments.items()}

    @cached_property
    def statistics(self) -> list[dict[str, str]]:
        return read_table(self.folder / "motion.csv")

    @cached_property
    def amplitudes(self) -> list[dict[str, str]]:
        return read_table(self.folder / "amplitude.csv")

    @cached_property
    def peak(self) -> Image:
        """Each voxel's largest displacement over the phases, in mm, where the gut moves it."""
        return read_image(self.folder / "peak_displacement.nrrd")

    @cached_property
    def breathing_peak(self) -> Image | None:
        """The same for breathing alone, if the twin breathes."""
        return read_image(self.folder / "peak_breathing.nrrd") if self.settings.breathing else None

    def shell_points_mm(self, kind: str) -> Array:
        """[point, shell, 3]: points of the organ's NURBS wall (shell 0) and of the shells inside it."""
        return np.load(self.folder / "surfaces" / f"{kind}_shells.npy", allow_pickle=False)

    @cached_property
    def motion(self) -> Motion:
        from organmotion.twin.motion.phases import TwinMotion

        modes, settings = read_modes(self.folder / "modes"), self.settings
        breathing = read_modes(self.folder / "breathing") if settings.breathing else None
        return TwinMotion(
            self.reference, self.structures, self.times_s, modes, breathing, settings.noise_sd, settings.seed
        )

    @cached_property
    def preview(self) -> Motion:
        step = self.record.results["preview_step"]
        modes = None if self.settings.breathing else read_modes(self.folder / "modes").every(step)
        return _Preview(self.reference, self.structures, self.times_s, modes, self.folder)


@dataclass(frozen=True, eq=False)
class _Preview(Motion):
    reference: Image
    structures: Structures
    times_s: Array
    modes: Modes | None
    """None if the twin breathes: its forward fields are then stored too."""
    folder: Path

    def forward(self, state: int) -> Field:
        if self.modes is None:
            return read_preview_field(preview_path(self.folder, range(len(self))[state], "forward"))
        return replace(self.modes.field(state), is_zero_outside=True)

    def backward(self, state: int) -> Field:
        field = read_preview_field(preview_path(self.folder, range(len(self))[state]))
        return replace(field, is_zero_outside=self.modes is not None)


def preview_path(folder: Path, phase: int, direction: str = "backward") -> Path:
    return folder / "preview" / f"{direction}_{phase:03}.nrrd"
