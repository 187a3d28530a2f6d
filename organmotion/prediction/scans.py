"""The results that come before a predictor: a simulated scan and a reconstruction."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.io.images import read_image
from organmotion.prediction.runs import SEGMENTATION, ReferenceRun
from organmotion.runs.record import Run
from organmotion.runs.tables import read_table


class SimulationRun(Run):
    """A simulated scan: `raw`, the anatomy at rest and its structures, and truth.csv."""

    @property
    def raw(self) -> Path:
        return self.folder / "scan.h5"

    @property
    def segmentation(self) -> Path:
        return self.folder / SEGMENTATION

    @cached_property
    def true_centroids_mm(self) -> dict[str, Array]:
        """[spoke, 3] for each structure."""
        tracks: dict[str, list[list[float]]] = {}
        for row in read_table(self.folder / "truth.csv"):
            tracks.setdefault(row["structure"], []).append([float(row[f"{axis}_mm"]) for axis in "xyz"])
        return {name: np.array(track) for name, track in tracks.items()}


class ReconstructionRun(ReferenceRun):
    """A scan without breathing has the reference alone."""

    @property
    def state_depths_mm(self) -> list[float]:
        return self.record.results["state_depths_mm"]

    @property
    def slow_times_s(self) -> list[float]:
        return self.record.results["slow_times_s"]

    def breathing_state(self, number: int) -> Image:
        """From exhale, 0, to inhale, 10."""
        return read_image(state_path(self.folder, number))

    def slow_state(self, number: int) -> Image:
        return read_image(slow_path(self.folder, number))

    @cached_property
    def signal(self) -> Array:
        """[spoke, (time in s, depth in mm)]."""
        rows = read_table(self.folder / "signal.csv") if self.slow_times_s else []
        return np.array([[float(row["time_s"]), float(row["depth_mm"])] for row in rows]).reshape(-1, 2)


def state_path(folder: Path, number: int) -> Path:
    return folder / "breathing" / f"state_{number:02}.nrrd"


def slow_path(folder: Path, number: int) -> Path:
    return folder / "slow" / f"slow_{number:03}.nrrd"
