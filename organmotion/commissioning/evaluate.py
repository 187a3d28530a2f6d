"""Scoring registrations against a twin, into a run folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.commissioning import scoring
from organmotion.commissioning.dose import DoseScoring, with_dose_levels
from organmotion.commissioning.result import (
    ALL_ORGANS,
    HIGH_DOSE,
    KIND,
    NO_REGISTRATION,
    SURROUNDINGS,
    TRUTH,
    Verdict,
    map_path,
)
from organmotion.commissioning.scoring import Estimate, Estimator, ScoredOrgan, Scores, Truth
from organmotion.commissioning.settings import EvaluationSettings
from organmotion.core.arrays import Mask
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.evaluation.dose import mapped_dose
from organmotion.evaluation.errors import BinnedRmse, RmseMap, field_error
from organmotion.evaluation.tolerances import SOURCES, worst
from organmotion.fields.warp import warp_image
from organmotion.io.images import write_image
from organmotion.runs.record import RunRecord
from organmotion.runs.tables import write_table
from organmotion.twin.result import TwinRun

_MOTION_BINS_MM = np.arange(0.0, 101)
_BIN_COLUMNS = ("voxels", "rmse_mm")
_COLUMNS = ("method", "structure", "metric", "value")
# How a method is told from no registration, by the first of these that it has.
_TELLING = ("tre_volume_mean_mm", "mean_distance_mm", "dose_error_mean_gy", "image_rmse")


def evaluate_into(
    folder: Path,
    twin: TwinRun,
    estimators: Mapping[str, Estimator],
    phases: Sequence[int],
    dose: Image | None,
    settings: EvaluationSettings,
    progress: Progress,
) -> RunRecord:
    estimators = {NO_REGISTRATION: lambda truth: Estimate(Field.zero(twin.reference.grid)), **estimators}
    settings = settings if dose is None else with_dose_levels(settings, dose)
    sheet = _Scoresheet(folder, twin, list(estimators), phases, dose, settings)
    done, total = 0, len(phases) * len(estimators)
    for phase in phases:
        truth = Truth(twin.motion, phase)
        true_dose = sheet.add_truth(truth)
        for name, estimator in estimators.items():
            done += 1
            with progress.stage(f"Registering: {name}", until=0.9 * (done - 0.2) / total):
                estimate = estimator(truth)
            with progress.stage("Scoring", until=0.9 * done / total):
                sheet.add(name, estimate, truth, true_dose)
    with progress.stage("Saving", until=0.93):
        pooled = sheet.pooled()
        results = sheet.save(pooled)
    _flag_failures(pooled, list(sheet.organs), progress)
    everything = {**asdict(settings), "phases": list(phases), "twin": twin.record.settings}
    return RunRecord(KIND, everything, dict(twin.record.inputs), results, progress.warnings, progress.timings_s)


class _Scoresheet:
    """Gathers the scores and maps of every method, one phase at a time."""

    def __init__(
        self,
        folder: Path,
        twin: TwinRun,
        methods: list[str],
        phases: Sequence[int],
        dose: Image | None,
        settings: EvaluationSettings,
    ) -> None:
        self._folder, self._reference, self._methods, self._phases = folder, twin.reference, methods, list(phases)
        self._tolerances, self._shown = settings.tolerances, max(phases, key=lambda phase: phase == twin.worst_phase)
        grid, peaks = twin.reference.grid, [peak for peak in (twin.peak, twin.breathing_peak) if peak]
        travel_mm = sum(float(peak.array.max()) for peak in peaks)
        self.organs = {
            kind: ScoredOrgan(twin.structures.mask(segment), twin.shell_points_mm(kind), travel_mm)
            for kind, segment in twin.organ_segments.items()
        }
        masks = {kind: organ.mask.array for kind, organ in self.organs.items()}
        together = np.logical_or.reduce(list(masks.values()))
        self._moving = np.logical_or.reduce([together, *(peak.on(grid).array > 0 for peak in peaks)])
        self._dose = None if dose is None else DoseScoring(twin, dose, masks, phases, settings)
        regions = {**masks, ALL_ORGANS: together, SURROUNDINGS: self._moving & ~together}
        regions |= self._dose.regions(self._moving) if self._dose else {}
        self._regions = {name: where for name, where in regions.items() if where.any()}

        self._scores: dict[tuple[str, str], list[Scores]] = defaultdict(list)
        self._maps: dict[str, RmseMap] = defaultdict(lambda: RmseMap(grid))
        self._by_motion: dict[str, BinnedRmse] = defaultdict(lambda: BinnedRmse(_MOTION_BINS_MM))
        self._by_dose: dict[str, BinnedRmse] = {}

    def add_truth(self, truth: Truth) -> Image | None:
        """Returns the phase's true dose."""
        if not self._dose:
            return None
        self._dose.add(TRUTH, truth.phase, mapped := mapped_dose(self._dose.dose, truth.forward))
        return mapped

    def add(self, name: str, estimate: Estimate, truth: Truth, true_dose: Image | None) -> None:
        scores: dict[str, Scores] = {structure: {} for structure in self._regions}
        image, dose = estimate.image, estimate.dose
        if estimate.forward:
            forward = estimate.forward.zero_padded().on(self._reference.grid)
            self._add_field(name, forward, estimate.forward.known_on(forward.grid), estimate, truth, scores)
            image = image or warp_image(truth.image, forward)
            dose = dose or (mapped_dose(self._dose.dose, estimate.forward, forward.grid) if self._dose else None)
        for kind, contour in estimate.contours.items():
            backward = truth.backward if estimate.contours_on_phase else None
            scores[kind] |= self.organs[kind].given_contour_scores(contour, backward)
        if image:
            self._show("registered", name, truth, image)
            for structure, where in self._regions.items():
                scores[structure] |= scoring.image_scores(image, self._reference, where)
        if self._dose and dose and true_dose:
            self._dose.add(name, truth.phase, dose)
            for structure, where in self._regions.items():
                scores[structure] |= self._dose.errors(dose.array, true_dose.array, where)
        if estimate.time_s is not None:
            scores[ALL_ORGANS]["time_s"] = estimate.time_s
        for structure, score in scores.items():
            self._scores[name, structure].append(score)

    def _add_field(
        self, name: str, forward: Field, known: Mask, estimate: Estimate, truth: Truth, scores: dict[str, Scores]
    ) -> None:
        error, jacobian = field_error(forward, truth.forward, forward.grid), forward.jacobian()
        error.array[~known & self._moving] = np.nan
        self._show("jacobian", name, truth, jacobian)
        self._maps[name].add(error)
        sizes_mm = np.linalg.norm(truth.forward.vectors_mm[self._moving], axis=1)
        self._by_motion[name].add(sizes_mm, error.array[self._moving])
        if self._dose:
            dosed = self._regions[ALL_ORGANS] & np.isfinite(self._dose.planned.array)
            bins = self._by_dose.setdefault(name, BinnedRmse(self._dose.bin_edges_gy()))
            bins.add(self._dose.planned.array[dosed], error.array[dosed])
        for structure, region in self._regions.items():
            if not (where := region & known).any():
                continue
            scores[structure] |= scoring.voxel_scores(error, jacobian, where)
            if estimate.backward:
                scores[structure] |= scoring.consistency_scores(forward, estimate.backward, where)
        for kind, organ in self.organs.items():
            scores[kind] |= organ.point_scores(estimate.forward or forward, truth.forward) | organ.contour_scores(
                forward, truth.backward
            )

    def _show(self, content: str, name: str, truth: Truth, image: Image) -> None:
        if truth.phase == self._shown:
            write_image(image, map_path(self._folder, content, self._methods.index(name)))

    def pooled(self) -> dict[tuple[str, str], Scores]:
        """Over the phases. Dose is accumulated first and scored after, so the worst single phase is given too."""
        pooled = {key: scoring.over_phases(each_phase) for key, each_phase in self._scores.items()}
        for (name, structure), score in pooled.items():
            if self._dose:
                percents = self._each_phase(name, structure, "dwe_mean_percent")
                for metric in ("dwe_mean_percent", "dwe_bias_percent"):  # the sum may stay under the threshold
                    score.pop(metric, None)
                score |= self._dose.accumulated_scores(name, self._regions[structure])
                score |= {"dwe_worst_phase_percent": max(percents)} if percents and len(self._phases) > 1 else {}
        return pooled

    def _each_phase(self, name: str, structure: str, metric: str) -> list[float]:
        return [score[metric] for score in self._scores[name, structure] if metric in score]

    def _verdicts(self) -> list[Verdict]:
        """For each moving organ and the high-dose region, in the worst phase: a mean over phases would flatter."""
        rows = []
        for name, structure in self._scores:
            for metric in SOURCES if structure in (*self.organs, HIGH_DOSE) else ():
                if values := self._each_phase(name, structure, metric):
                    value = worst(metric, values)
                    do_nothing = worst(metric, self._each_phase(NO_REGISTRATION, structure, metric) or [0])
                    limit, verdict = (
                        getattr(self._tolerances, metric),
                        self._tolerances.verdict(metric, value, do_nothing),
                    )
                    rows.append(Verdict(name, structure, metric, value, do_nothing, limit, verdict))
        return rows

    def save(self, pooled: Mapping[tuple[str, str], Scores]) -> dict[str, Any]:
        """Write the maps and tables, and return the results for run.json."""
        folder, scale_mm = self._folder, 0.0
        for name, rmse in self._maps.items():
            write_image(result := rmse.result(), map_path(folder, "rmse", self._methods.index(name)))
            scale_mm = max(scale_mm, float(np.nanpercentile(result.array[self._regions[ALL_ORGANS]], 99)))
        write_table(folder / "metrics.csv", _COLUMNS, ((*key, *item) for key in pooled for item in pooled[key].items()))
        by_phase = (
            (phase, *key, *item)
            for key, each_phase in self._scores.items()
            for phase, score in zip(self._phases, each_phase, strict=True)
            for item in score.items()
        )
        write_table(folder / "metrics_by_phase.csv", ("phase", *_COLUMNS), by_phase)
        write_table(folder / "verdicts.csv", Verdict._fields, self._verdicts())
        for key, unit, bins in (("motion", "mm", self._by_motion), ("dose", "gy", self._by_dose)):
            if bins:
                rows = ((name, *row) for name in bins for row in bins[name].rows())
                write_table(
                    folder / f"rmse_by_{key}.csv", ("method", f"from_{unit}", f"to_{unit}", *_BIN_COLUMNS), rows
                )
        return {
            "methods": self._methods,
            "organs": list(self.organs),
            "phases": self._phases,
            "shown_phase": self._shown,
            "rmse_scale_mm": max(float(np.ceil(2 * scale_mm) / 2), 0.5),
            "dose_scale_gy": self._dose.save(folder, self._methods, self._moving) if self._dose else None,
        }


def _flag_failures(pooled: Mapping[tuple[str, str], Scores], organs: list[str], progress: Progress) -> None:
    useless_in: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (name, structure), score in pooled.items():
        baseline = pooled[NO_REGISTRATION, structure]
        if name == NO_REGISTRATION:
            if structure in organs and score.get("dose_unknown_percent", 0) > 1:
                unknown = score["dose_unknown_percent"]
                progress.warn(
                    f"{unknown:.0f}% of the {structure} lies outside the dose grid, and is left out of its dose."
                )
            continue
        if structure == ALL_ORGANS and score.get("folded_percent", 0) > 0:
            progress.warn(f"{name} folds in {score['folded_percent']:.2g}% of the organs' voxels.")
        if structure in organs and score.get("dose_unknown_percent", 0) > baseline.get("dose_unknown_percent", 0) + 5:
            progress.warn(f"{name} gives no dose for {score['dose_unknown_percent']:.0f}% of the {structure}.")
        metric = next((metric for metric in _TELLING if metric in score), None)
        if structure in organs and metric and not score[metric] < 0.99 * baseline[metric]:
            advice = "overlay and direction" if metric == "tre_volume_mean_mm" else "phase, and which image it lies on"
            useless_in[name, advice].append(structure)
    for (name, advice), kinds in useless_in.items():
        progress.warn(f"{name} is no better than no registration in the {', '.join(kinds)}. Check its {advice}.")
