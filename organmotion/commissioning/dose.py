"""Dose accumulated in tissue that moves through a static dose cloud, by the true DVFs and by each method's."""

from collections import defaultdict
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from matplotlib.ticker import MaxNLocator

from organmotion.commissioning.regions import Anatomy, Region
from organmotion.commissioning.result import HIGH_DOSE, LOW_DOSE, TRUTH, DoseBin, DvhVolume, LimitRow, MethodDvhPoint
from organmotion.commissioning.scoring import Scores, Truth, over_phases, values_of
from organmotion.commissioning.settings import CommissioningSettings
from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import SettingError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.evaluation.dose import (
    dose_volume_histogram,
    index_changes,
    mapped_dose,
    warping_errors,
    whole_cycle_weights,
)
from organmotion.evaluation.dose_limits import DoseLimit
from organmotion.evaluation.errors import BinnedRmse
from organmotion.twin.result import Twin

S = TypeVar("S", bound=CommissioningSettings)
_LEAST_KNOWN = 0.99


def with_dose_levels(settings: S, dose: Image | None) -> S:
    """The settings, with each automatic dose level set from the greatest planned dose."""
    if dose is None:
        if settings.limits:
            raise SettingError("A dose limit needs the planned dose. Give `dose`.")
        return settings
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

    def __init__(self, twin: Twin, anatomy: Anatomy, dose: Image, n_phases: int, settings: CommissioningSettings):
        self.dose, self.planned = dose, mapped_dose(dose, Field.zero(twin.reference.grid))
        self._anatomy, self._n_phases, self._top_gy = anatomy, n_phases, float(np.nanmax(dose.array))
        self._threshold_gy, self._high_gy = settings.dose_threshold_gy, settings.high_dose_gy
        self._voxel_mm3 = twin.reference.grid.voxel_volume_mm3
        self._limits = [replace(limit, structure=anatomy.find(limit.structure)) for limit in settings.dose_limits]
        self._sums: dict[str, Array] = {}
        cycling = anatomy.organs if n_phases > 1 and not twin.fractions else ()  # fractions count equally
        self._organ_weights = {kind: whole_cycle_weights(twin.times_s, twin.cycles_s[kind]) for kind in cycling}
        edges_gy = np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, self._top_gy), float)
        self._bins: dict[str, BinnedRmse] = defaultdict(lambda: BinnedRmse(edges_gy))

    def regions(self, moving: Mask, body: Mask) -> dict[str, Mask]:
        high = self.planned.array >= self._high_gy
        return {LOW_DOSE: moving & ~high & (self.planned.array >= self._threshold_gy), HIGH_DOSE: high & body}

    def start_phase(self, truth: Truth) -> None:
        """The true dose is unknown where the phase's image does not show the tissue, so no method is judged there."""
        self._phase_dose = mapped_dose(self.dose, truth.forward)
        if truth.seen is not None:
            self._phase_dose.array[~truth.seen] = np.nan
        self.accumulate(TRUTH, truth.phase, self._phase_dose)

    def accumulate(self, name: str, phase: int, mapped: Image) -> None:
        if self._n_phases == 1:
            self._sums[name] = mapped.array
            return
        share = mapped.array / np.float32(self._n_phases)
        for kind, weights in self._organ_weights.items():
            region = self._anatomy.structures[kind].region
            share[region.box][region.mask] = weights[phase] * region.values(mapped.array)
        self._sums[name] = self._sums.get(name, 0) + share

    def bin_errors(self, name: str, error: Image, region: Region) -> None:
        """Bin a DVF's errors by the planned dose."""
        self._bins[name].add(region.values(self.planned.array), region.values(error.array))

    def phase_scores(self, mapped: Image, region: Region) -> Scores:
        return self._scores(mapped.array, self._phase_dose.array, region)

    def pooled(self, name: str, region: Region, by_phase: Sequence[Scores]) -> Scores:
        """The scores over all phases. Dose is accumulated first and scored after, so the worst phase is given too."""
        if self._n_phases == 1 or name not in self._sums or not values_of(by_phase, "dose_unknown_percent"):
            return over_phases(by_phase)
        scores = {key: value for key, value in over_phases(by_phase).items() if not key.startswith("dwe")}
        scores |= self._scores(self._sums[name], self._sums[TRUTH], region)
        percents = values_of(by_phase, "dwe_mean_percent")
        return scores | ({"dwe_worst_phase_percent": max(percents)} if percents else {})

    def _scores(self, estimate_gy: Array, true_gy: Array, region: Region) -> Scores:
        doses_gy = region.values(estimate_gy), region.values(true_gy)
        return warping_errors(*doses_gy, self._threshold_gy, self._top_gy) | index_changes(*doses_gy, self._voxel_mm3)

    def limit_rows(self) -> Iterator[LimitRow]:
        for limit in self._limits:
            yield from (self._limit_row(name, limit) for name in self._sums if name != TRUTH)

    def _limit_row(self, name: str, limit: DoseLimit) -> LimitRow:
        """Both values are of the voxels whose true dose is known. The error is NaN if the method lacks some."""
        region, as_dose, voxel_mm3 = self._anatomy.structures[limit.structure].region, limit.as_dose(), self._voxel_mm3
        true_gy = region.values(self._sums[TRUTH])
        own_gy = np.where(known := np.isfinite(true_gy), region.values(self._sums[name]), np.nan)
        error_gy = as_dose.measure.of(own_gy, voxel_mm3) - as_dose.measure.of(true_gy, voxel_mm3)
        is_whole = np.isfinite(own_gy).sum() >= _LEAST_KNOWN * known.sum()
        true, own = (limit.measure.of(doses_gy, voxel_mm3) for doses_gy in (true_gy, own_gy))
        text = str(limit).removeprefix(f"{limit.structure} ")
        error_percent = 100 * abs(error_gy) / max(as_dose.bound, self._threshold_gy) if is_whole else np.nan
        hides = limit.is_met_by(own) and not limit.is_met_by(true)
        return LimitRow(name, limit.structure, text, true, own, error_percent, int(hides), 100 * float(known.mean()))

    def fields(self, methods: Sequence[str], moving: Region, maps: MutableMapping[int, Image]) -> dict[str, Any]:
        """Of an `Evaluation`: the true dose and the DVHs. Each method's dose error is put in `maps`."""
        grid, true_gy, scale_gy = self.planned.grid, self._sums[TRUTH], 0.01
        for number, name in enumerate(methods):
            if name in self._sums:
                maps[number] = errors = Image(self._sums[name] - true_gy, grid)
                sizes_gy = np.abs(errors.array[tuple(moving.indices(200_000).T)])
                scale_gy = max(scale_gy, float(np.percentile(np.nan_to_num(sizes_gy), 99.9)))
        curves = {}
        for structure, one in self._anatomy.structures.items():
            known = np.isfinite(own_gy := one.region.values(true_gy))
            is_dosed = (own_gy >= self._threshold_gy).any() or structure in (*self._anatomy.organs, *self._limited)
            for name, doses_gy in self._sums.items() if is_dosed else ():
                own_gy = one.region.values(doses_gy)[known]
                curves[name, structure] = dose_volume_histogram(own_gy, self._top_gy, self._voxel_mm3)
        return {
            "true_dose": Image(true_gy, grid),
            "dose_scale_gy": float(f"{scale_gy:.2g}"),
            "rmse_by_dose": [DoseBin(name, *row) for name, bins in self._bins.items() for row in bins.rows()],
            "dvh_cm3": [DvhVolume(*key, *point) for key, own in curves.items() for point in _to_its_end(own)],
            "dvh": [
                MethodDvhPoint(*key, gy, 100 * cm3 / own[0][1])
                for key, own in curves.items()
                for gy, cm3 in (own if key[1] in self._anatomy.organs else _to_its_end(own))
            ],
        }

    @property
    def _limited(self) -> list[str]:
        return [limit.structure for limit in self._limits]


def _to_its_end(curve: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """A DVH up to the first dose that nothing receives."""
    return curve[: 1 + sum(volume > 0 for _, volume in curve)]
