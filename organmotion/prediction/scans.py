"""The results that come before a predictor: a radial scan's 4D-MRI, and planning contours on its reference."""

from collections.abc import Mapping

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.core.metrics import Metrics
from organmotion.core.structures import Structures
from organmotion.io.kspace.options import ReconstructionSettings
from organmotion.prediction.registration_check import CHECK, RegistrationCheck
from organmotion.runs.formats import COLUMNS, IMAGE, Format
from organmotion.runs.motion_result import ReferenceResult
from organmotion.runs.parts import recorded, stored

_SIGNAL = Format[Array](
    lambda path: np.column_stack(list(COLUMNS.read(path).values())),
    lambda signal, path: COLUMNS.write({"time_s": signal[:, 0], "depth_mm": signal[:, 1]}, path),
)


class Reconstruction(ReferenceResult):
    """4D-MRI. The reference is at exhale, at the start of the scan. A scan without breathing has only that image."""

    kind = "reconstruction"
    settings: ReconstructionSettings = recorded("settings")
    encoding: str
    """The scan's geometry, in words."""
    n_spokes: int
    n_virtual_coils: int
    delay_samples: tuple[float, ...]
    """The gradient delay: x, y and their cross term."""
    signal: Array | None = stored("signal.csv", _SIGNAL, default=None)
    """The respiratory signal, as [spoke, (time in s, depth in mm)]."""
    state_depths_mm: list[float]
    slow_times_s: list[float]
    breathing_states: Mapping[int, Image] = stored("breathing/state_{:02}.nrrd", IMAGE)
    slow_states: Mapping[int, Image] = stored("slow/slow_{:03}.nrrd", IMAGE)

    def breathing_state(self, number: int) -> Image:
        """From exhale, 0, to inhale, 10."""
        return self.breathing_states[number]

    def slow_state(self, number: int) -> Image:
        """The anatomy at exhale, at `slow_times_s[number]`."""
        return self.slow_states[number]

    @property
    def metrics(self) -> Metrics:
        figures = {"n_spokes": self.n_spokes, "deepest_state_mm": max(self.state_depths_mm, default=0)}
        return Metrics(("metric",), {(name,): value for name, value in figures.items()})

    def summary(self) -> str:
        states = f"{len(self.state_depths_mm)} breathing states and {len(self.slow_times_s)} slow states."
        return states + (f"\nReference: {self.folder / 'reference.nrrd'}" if self.folder else "")


class CarriedContours(ReferenceResult):
    """Planning contours, propagated by DIR onto a reconstruction's reference."""

    kind = "carried-contours"
    check: RegistrationCheck = stored("check_field.nrrd", CHECK)

    @property
    def metrics(self) -> Metrics:
        return structure_volumes(self.structures)

    def summary(self) -> str:
        contours = self.folder / "segmentation.seg.nrrd" if self.folder else ", ".join(self.structures.names)
        return f"Check and edit: {contours}"


def structure_volumes(structures: Structures) -> Metrics:
    voxel_cm3 = structures.grid.voxel_volume_mm3 / 1000
    volumes = {(one.name, "volume_cm3"): voxel_cm3 * np.count_nonzero(structures.mask(one).array) for one in structures}
    return Metrics(("structure", "metric"), volumes)
