"""The run folder of a fitted wave. Opening it needs no numba."""

from functools import cached_property
from typing import Any

from organmotion.runs.record import Run
from organmotion.runs.tables import read_table
from organmotion.twin.motion.waves import Wave

KIND = "twin-fit"
MEASURED, FITTED = "measured", "fitted"
# How closely the paper's twins matched, and the metric that gives each largest difference over the phases.
AGREEMENT = {"mean_difference_mm": 0.8, "max_difference_mm": 0.8, "log_jacobian_difference": 0.01}
WAVE_SETTINGS = ("amplitude_mm", "wavelength_mm", "speed_mm_s", "contraction_only", "quiet_share", "decay_per_mm")


class FitRun(Run):
    @property
    def organ(self) -> str:
        return self.record.settings["organ"]

    @property
    def wave(self) -> Wave:
        return Wave(**self.record.results["wave"])

    @property
    def twin_settings(self) -> dict[str, Any]:
        """The fitted wave, as `build_twin` takes its `settings`."""
        values = {name: getattr(self.wave, name) for name in ("pattern", *WAVE_SETTINGS)}
        return {f"{self.organ}.{name}": round(v, 4) if isinstance(v, float) else v for name, v in values.items()}

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The wave's numbers, those of `AGREEMENT`, `rmse_mm`, and `no_wave_rmse_mm` to compare it with."""
        return {row["metric"]: float(row["value"]) for row in read_table(self.folder / "metrics.csv")}

    @cached_property
    def statistics(self) -> list[dict[str, str]]:
        """For each phase, a row whose structure is `measured` and one whose structure is `fitted`."""
        return read_table(self.folder / "motion.csv")
