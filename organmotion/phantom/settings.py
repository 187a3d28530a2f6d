"""The settings of a simulated radial scan."""

from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.checks import check_range
from organmotion.core.settings import Settings, setting


@dataclass(frozen=True)
class SimulationSettings(Settings):
    """For `simulate_radial_scan`. The time of an event counts from the first spoke; at 0 it does not happen."""

    duration_s: float = setting(220.0, "the length of the scan", (1, 3600))
    descent_mm: float = setting(12.0, "the diaphragm's travel in a typical breath", (0, 40))
    drift_mm: float = setting(5.0, "the mean drift of the GI organs by the end of the scan", (0, 15))
    cough_s: float = setting(0.0, "when the patient coughs")
    shift_s: float = setting(0.0, "when the whole patient moves 5 mm to their left")
    hold_s: float = setting(0.0, "when a breath-hold begins")
    hold_for_s: float = setting(12.0, "the length of that breath-hold", (1, 120))
    matrix: int = setting(80, "the pixels across a slice", (16, 320))
    slices: int = setting(44, "the number of slices", (8, 128))
    coils: int = setting(4, "the number of receive coils", (1, 32))
    spoke_interval_s: float = setting(0.17, "the time from one spoke to the next", (0.05, 1))
    kz_share: float = setting(1.0, "the partial Fourier factor along z", (0.6, 1))
    noise: float = setting(0.015, "in one coil's fully sampled image, as a share of the brightest tissue", (0, 1))
    seed: int = setting(0, "of the random breaths, drift and noise", (0, 2**32))

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("cough_s", "shift_s", "hold_s"):
            check_range(f"`{name}`", getattr(self, name), 0, self.duration_s)

    @property
    def times_s(self) -> Array:
        """Of each spoke."""
        return np.round(np.arange(0, self.duration_s, self.spoke_interval_s), 6)
