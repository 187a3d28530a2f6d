"""A wave that was fitted to measured motion. Opening it needs no numba."""

from typing import Any

from organmotion.core.metrics import Metrics
from organmotion.runs.formats import METRICS, table
from organmotion.runs.parts import recorded, stored
from organmotion.runs.result import Result
from organmotion.twin.fitting.settings import WaveFitSettings
from organmotion.twin.result import MotionRow
from organmotion.twin.settings import TwinSettings
from organmotion.twin.waves import Wave

MEASURED, FITTED = "measured", "fitted"
SMOOTHING_MM = 2.0
"""Noise raises the maximum and lowers the log-Jacobian, so both DVFs are smoothed by this before they are compared."""
AGREEMENT = {"mean_difference_mm": 0.8, "max_difference_mm": 0.8, "log_jacobian_difference": 0.01}
"""The metrics of the largest difference in any phase, with the agreement that the paper reports."""
WAVE_SETTINGS = ("amplitude_mm", "wavelength_mm", "speed_mm_s", "contraction_only", "quiet_share", "decay_per_mm")


class WaveFit(Result):
    """The peristaltic wave that best explains an organ's measured motion."""

    kind = "twin-fit"
    organ: str = recorded("settings.organ")
    interval_s: float = recorded("settings.interval_s")
    per_phase: bool = recorded("settings.per_phase")
    method: str = recorded("settings.method")
    """The DIR method that measured the motion. It is empty if DVFs were given; the next two are if they were not."""
    field_direction: str = recorded("settings.direction", default="")
    field_format: str = recorded("settings.format", default="")
    twin: TwinSettings = recorded("settings.twin")
    """The settings of the twin that gave the organ's shape."""
    wave: Wave
    start_s: float
    """The time in the wave's cycle at which the first measured phase falls."""
    amplitudes_mm: list[float]
    """The wave's amplitude in each phase."""
    metrics: Metrics = stored("metrics.csv", METRICS)
    """By organ and name: the wave's numbers, those of `AGREEMENT`, `rmse_mm`, and `no_wave_rmse_mm` as its baseline."""
    statistics: list[MotionRow] = stored("motion.csv", table(MotionRow))
    """For each phase, a row whose structure is `measured` and one whose structure is `fitted`."""

    @property
    def settings(self) -> WaveFitSettings:
        """As they were used. Whether the DVFs were taken `as_given` is not recorded."""
        used = {name: getattr(self, name) or None for name in WaveFitSettings.described() if name != "as_given"}
        return WaveFitSettings.of(**used)

    @property
    def twin_settings(self) -> dict[str, Any]:
        """The fitted wave, as `build_twin` takes its `settings`."""
        values = {name: getattr(self.wave, name) for name in ("pattern", *WAVE_SETTINGS)}
        return {f"{self.organ}.{name}": round(v, 4) if isinstance(v, float) else v for name, v in values.items()}

    def summary(self) -> str:
        wave, (mean_mm, max_mm, log_jacobian) = self.wave, (self.metrics[self.organ, name] for name in AGREEMENT)
        return (
            f"{self.organ}: amplitude {wave.amplitude_mm:.1f} mm, wavelength {wave.wavelength_mm:.1f} mm, "
            f"{wave.speed_mm_s:.2f} mm/s\n"
            f"Largest differences: mean {mean_mm:.2f} mm, maximum {max_mm:.2f} mm, log-Jacobian {log_jacobian:.3f}"
        )
