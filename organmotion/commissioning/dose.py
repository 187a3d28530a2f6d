"""Dose accumulated in tissue that moves through a static dose cloud, by the true DVFs and by each method's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.ticker import MaxNLocator

from organmotion.commissioning.result import HIGH_DOSE, LOW_DOSE, TRUTH, DoseBin, Evaluation, MethodDvhPoint
from organmotion.commissioning.scoring import Scores, Truth, over_phases, values_of
from organmotion.commissioning.settings import EvaluationSettings
from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import SettingError
from organmotion.core.image import Image
from organmotion.evaluation.dose import (
    dose_volume_histogram,
    index_changes,
    mapped_dose,
    warping_errors,
    whole_cycle_weights,
)
from organmotion.evaluation.errors import BinnedRmse
from organmotion.runs.formats import IMAGE
from organmotion.runs.scratch import OnDisk
from organmotion.twin.result import Twin


def with_dose_levels(settings: EvaluationSettings, dose: Image) -> EvaluationSettings:
    """The settings, with each automatic dose level set from the greatest planned dose."""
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
        self, twin: Twin, dose: Image, organs: Mapping[str, Mask], n_phases: int, settings: EvaluationSettings
    ) -> None:
        self.dose, self._planned = dose, dose.on(twin.reference.grid, outside=np.nan)
        self._organs, self._n_phases, self._top_gy = organs, n_phases, float(np.nanmax(dose.array))
        self._threshold_gy, self._high_gy = settings.dose_threshold_gy, settings.high_dose_gy
        self._sums: dict[str, Array] = {}
        self._organ_weights = {
            kind: whole_cycle_weights(twin.times_s, twin.cycles_s[kind]) for kind in organs if n_phases > 1
        }
        edges_gy = np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, self._top_gy), float)
        self._bins: dict[str, BinnedRmse] = defaultdict(lambda: BinnedRmse(edges_gy))

    def regions(self, moving: Mask) -> dict[str, Mask]:
        high = self._planned.array >= self._high_gy
        return {LOW_DOSE: moving & ~high & (self._planned.array >= self._threshold_gy), HIGH_DOSE: high}

    def start_phase(self, truth: Truth) -> None:
        self._phase_dose = mapped_dose(self.dose, truth.forward)
        self.accumulate(TRUTH, truth.phase, self._phase_dose)

    def accumulate(self, name: str, phase: int, mapped: Image) -> None:
        share = mapped.array / np.float32(self._n_phases)
        for kind, weights in self._organ_weights.items():
            share[self._organs[kind]] = weights[phase] * mapped.array[self._organs[kind]]
        self._sums[name] = self._sums.get(name, 0) + share

    def bin_errors(self, name: str, error: Image, where: Mask) -> None:
        """Bin a DVF's errors by the planned dose."""
        dosed = where & np.isfinite(self._planned.array)
        self._bins[name].add(self._planned.array[dosed], error.array[dosed])

    def phase_scores(self, mapped: Image, where: Mask) -> Scores:
        return warping_errors(mapped.array[where], self._phase_dose.array[where], self._threshold_gy)

    def pooled(self, name: str, where: Mask, by_phase: Sequence[Scores]) -> Scores:
        """The scores over all phases. Dose is accumulated first and scored after, so the worst phase is given too."""
        # The accumulated dose may stay under the threshold, and then it has no percentage errors.
        scores = {metric: value for metric, value in over_phases(by_phase).items() if not metric.startswith("dwe")}
        if name in self._sums:
            estimate_gy, true_gy = self._sums[name][where], self._sums[TRUTH][where]
            scores |= warping_errors(estimate_gy, true_gy, self._threshold_gy)
            scores |= index_changes(estimate_gy, true_gy, self._planned.grid.voxel_volume_mm3)
        percents = values_of(by_phase, "dwe_mean_percent")
        return scores | ({"dwe_worst_phase_percent": max(percents)} if percents and self._n_phases > 1 else {})

    def added_to(self, result: Evaluation, moving: Mask) -> Evaluation:
        """The result with the true dose, each method's dose error and the DVHs."""
        grid, true_gy, scale_gy, maps = self._planned.grid, self._sums[TRUTH], 0.01, OnDisk[int, Image](IMAGE)
        for number, name in enumerate(result.methods):
            if name in self._sums:
                maps[number] = errors = Image(self._sums[name] - true_gy, grid)
                scale_gy = max(scale_gy, float(np.percentile(np.nan_to_num(np.abs(errors.array[moving])), 99.9)))
        return replace(
            result,
            true_dose=Image(true_gy, grid),
            dose_error_maps=maps,
            dose_scale_gy=float(f"{scale_gy:.2g}"),
            rmse_by_dose=[DoseBin(name, *row) for name, bins in self._bins.items() for row in bins.rows()],
            dvh=[
                MethodDvhPoint(name, kind, *point)
                for name, doses_gy in self._sums.items()
                for kind, where in self._organs.items()
                for point in dose_volume_histogram(doses_gy[where], self._top_gy)
            ],
        )
