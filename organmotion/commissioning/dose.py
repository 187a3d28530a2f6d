"""The dose that the tissue receives as it moves through a static dose cloud, by the truth and by each method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from organmotion.commissioning.result import HIGH_DOSE, LOW_DOSE, TRUTH, map_path
from organmotion.commissioning.scoring import Scores
from organmotion.commissioning.settings import EvaluationSettings
from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import SettingError
from organmotion.core.image import Image
from organmotion.evaluation.dose import dose_volume_histogram, index_changes, warping_errors, whole_cycle_weights
from organmotion.io.images import write_image
from organmotion.runs.tables import write_table
from organmotion.twin.result import TwinRun


def with_dose_levels(settings: EvaluationSettings, dose: Image) -> EvaluationSettings:
    """The settings, with the levels that were left to the dose filled in."""
    top_gy = float(np.nanmax(dose.array))
    threshold_gy = settings.dose_threshold_gy or min(top_gy / 10, settings.high_dose_gy / 2 or np.inf)
    high_gy = settings.high_dose_gy or max(top_gy / 2, (top_gy + threshold_gy) / 2 * (threshold_gy >= top_gy / 2))
    if not threshold_gy < min(high_gy, top_gy):
        raise SettingError(
            f"The dose threshold ({threshold_gy:g} Gy) must lie below the high dose ({high_gy:g} Gy) and the greatest "
            f"dose ({top_gy:.3g} Gy)."
        )
    return replace(settings, dose_threshold_gy=threshold_gy, high_dose_gy=high_gy)


class DoseScoring:
    """Sums D(x) = Σ wₖ·dose(x + forwardₖ(x)) over the scored phases, on the reference's grid."""

    def __init__(
        self,
        twin: TwinRun,
        dose: Image,
        organs: Mapping[str, Mask],
        phases: Sequence[int],
        settings: EvaluationSettings,
    ) -> None:
        self.dose, self.planned = dose, dose.on(twin.reference.grid, outside=np.nan)
        self._settings, self._organs, self._phases = settings, organs, list(phases)
        self._sums: dict[str, Array] = {}
        self._organ_weights = {
            kind: whole_cycle_weights(twin.times_s, twin.cycles_s[kind]) for kind in organs if len(phases) > 1
        }

    def regions(self, moving: Mask) -> dict[str, Mask]:
        high = self.planned.array >= self._settings.high_dose_gy
        return {LOW_DOSE: moving & ~high & (self.planned.array >= self._settings.dose_threshold_gy), HIGH_DOSE: high}

    def bin_edges_gy(self) -> Array:
        return np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, np.nanmax(self.dose.array)), float)

    def add(self, name: str, phase: int, mapped: Image) -> None:
        share = mapped.array / np.float32(len(self._phases))
        for kind, weights in self._organ_weights.items():
            share[self._organs[kind]] = weights[phase] * mapped.array[self._organs[kind]]
        self._sums[name] = self._sums.get(name, 0) + share

    def errors(self, mapped_gy: Array, true_gy: Array, where: Mask) -> Scores:
        return warping_errors(mapped_gy[where], true_gy[where], self._settings.dose_threshold_gy)

    def accumulated_scores(self, name: str, where: Mask) -> Scores:
        if name not in self._sums:
            return {}
        estimate_gy, true_gy = self._sums[name], self._sums[TRUTH]
        changes = index_changes(estimate_gy[where], true_gy[where], self.planned.grid.voxel_volume_mm3)
        return self.errors(estimate_gy, true_gy, where) | changes

    def save(self, folder: Path, methods: Sequence[str], moving: Mask) -> float:
        """Write the true dose, each method's error and the DVHs. Returns the top of the errors' colour scale."""
        grid, true_gy, scale_gy = self.planned.grid, self._sums[TRUTH], 0.01
        write_image(Image(true_gy, grid), folder / "dose_true.nrrd")
        for number, name in enumerate(methods):
            if name in self._sums:
                errors_gy = self._sums[name] - true_gy
                write_image(Image(errors_gy, grid), map_path(folder, "dose_error", number))
                scale_gy = max(scale_gy, float(np.percentile(np.nan_to_num(np.abs(errors_gy[moving])), 99.9)))
        top_gy = float(np.nanmax(self.dose.array))
        rows = (
            (name, kind, *point)
            for name, doses_gy in self._sums.items()
            for kind, where in self._organs.items()
            for point in dose_volume_histogram(doses_gy[where], top_gy)
        )
        write_table(folder / "dvh.csv", ("method", "structure", "dose_gy", "volume_percent"), rows)
        return float(f"{scale_gy:.2g}")
