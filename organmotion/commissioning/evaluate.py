"""Scoring registration methods against a twin's true motion, one phase at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from organmotion.commissioning import scoring
from organmotion.commissioning.dose import DoseScoring, with_dose_levels
from organmotion.commissioning.result import ALL_ORGANS, NO_REGISTRATION, SURROUNDINGS, Backdrop, Evaluation, MotionBin
from organmotion.commissioning.scoring import MethodOutput, ScoredOrgan, Scores, Truth
from organmotion.commissioning.settings import EvaluationSettings
from organmotion.commissioning.verdicts import failure_warnings, verdicts_on
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.metrics import Metrics
from organmotion.core.progress import Progress
from organmotion.evaluation.dose import mapped_dose
from organmotion.evaluation.errors import BinnedRmse, RmseMap, field_error
from organmotion.fields.warp import warp_image
from organmotion.runs.formats import IMAGE
from organmotion.runs.scratch import OnDisk
from organmotion.twin.result import Twin

_MOTION_BINS_MM = np.arange(0.0, 101)
_COLUMNS = ("method", "structure", "metric")


def score_methods(
    twin: Twin,
    methods: Mapping[str, Callable[[Truth], MethodOutput]],
    phases: Sequence[int],
    dose: Image | None,
    settings: EvaluationSettings,
    progress: Progress,
) -> Evaluation:
    """Run each method on each phase, and score it beside no registration."""
    methods = {NO_REGISTRATION: lambda truth: MethodOutput(Field.zero(twin.reference.grid)), **methods}
    sheet = _Scoresheet(twin, list(methods), list(phases), dose, with_dose_levels(settings, dose) if dose else settings)
    done, total = 0, len(phases) * len(methods)
    for phase in phases:
        truth = Truth(twin.motion, phase)
        if sheet.dose:
            sheet.dose.start_phase(truth)
        for name, method in methods.items():
            done += 1
            with progress.stage(f"Registering: {name}", until=0.9 * (done - 0.2) / total):
                output = method(truth)
            with progress.stage("Scoring", until=0.9 * done / total):
                sheet.add(name, output, truth)
    return sheet.result(progress)


class _Scoresheet:
    """Gathers the scores and maps of every method."""

    def __init__(
        self, twin: Twin, methods: list[str], phases: list[int], dose: Image | None, settings: EvaluationSettings
    ) -> None:
        self._twin, self._methods, self._phases, self._settings = twin, methods, phases, settings
        self._shown = twin.worst_phase if twin.worst_phase in phases else phases[0]
        grid, peaks = twin.reference.grid, [peak for peak in (twin.peak, twin.breathing_peak) if peak]
        travel_mm = sum(float(peak.array.max()) for peak in peaks)
        self._organs = {
            kind: ScoredOrgan(twin.structures.mask(segment), twin.shells_mm[kind], travel_mm)
            for kind, segment in twin.organ_segments.items()
        }
        masks = {kind: organ.mask.array for kind, organ in self._organs.items()}
        together = np.logical_or.reduce(list(masks.values()))
        self._moving = np.logical_or.reduce([together, *(peak.on(grid).array > 0 for peak in peaks)])
        self.dose = DoseScoring(twin, dose, masks, len(phases), settings) if dose else None
        regions = {**masks, ALL_ORGANS: together, SURROUNDINGS: self._moving & ~together}
        regions |= self.dose.regions(self._moving) if self.dose else {}
        self._regions = {name: where for name, where in regions.items() if where.any()}

        self._scores: dict[tuple[str, str], list[Scores]] = defaultdict(list)
        self._rmse: dict[str, RmseMap] = defaultdict(lambda: RmseMap(grid))
        self._by_motion: dict[str, BinnedRmse] = defaultdict(lambda: BinnedRmse(_MOTION_BINS_MM))
        self._maps = {content: OnDisk[int, Image](IMAGE) for content in ("rmse", "registered", "jacobian")}

    def add(self, name: str, output: MethodOutput, truth: Truth) -> None:
        scores: dict[str, Scores] = {structure: {} for structure in self._regions}
        reference, image, dose = self._twin.reference, output.image, output.dose
        if output.forward:
            forward = self._add_field(name, output.forward, output.backward, truth, scores)
            image = image or warp_image(truth.image, forward)
            dose = dose or (mapped_dose(self.dose.dose, output.forward, forward.grid) if self.dose else None)
        for kind, contour in output.contours.items():
            backward = truth.backward if output.contours_on_phase else None
            scores[kind] |= self._organs[kind].given_contour_scores(contour, backward)
        if image and truth.phase == self._shown:
            self._maps["registered"][self._methods.index(name)] = image
        if self.dose and dose:
            self.dose.accumulate(name, truth.phase, dose)
        for structure, where in self._regions.items():
            score = scores[structure] | (scoring.image_scores(image, reference, where) if image else {})
            score |= self.dose.phase_scores(dose, where) if self.dose and dose else {}
            score |= {"time_s": output.time_s} if structure == ALL_ORGANS and output.time_s is not None else {}
            self._scores[name, structure].append(score)

    def _add_field(
        self, name: str, given: Field, backward: Field | None, truth: Truth, scores: dict[str, Scores]
    ) -> Field:
        """Add the scores of a forward DVF, and return it on the reference's grid."""
        forward = given.zero_padded().on(self._twin.reference.grid)
        known = given.known_on(forward.grid)
        error, jacobian = field_error(forward, truth.forward, forward.grid), forward.jacobian()
        error.array[~known & self._moving] = np.nan
        if truth.phase == self._shown:
            self._maps["jacobian"][self._methods.index(name)] = jacobian
        self._rmse[name].add(error)
        sizes_mm = np.linalg.norm(truth.forward.vectors_mm[self._moving], axis=1)
        self._by_motion[name].add(sizes_mm, error.array[self._moving])
        if self.dose:
            self.dose.bin_errors(name, error, self._regions[ALL_ORGANS])
        for structure, region in self._regions.items():
            if (where := region & known).any():
                scores[structure] |= scoring.voxel_scores(error, jacobian, where)
                scores[structure] |= scoring.consistency_scores(forward, backward, where) if backward else {}
        for kind, organ in self._organs.items():
            scores[kind] |= organ.point_scores(given, truth.forward) | organ.contour_scores(forward, truth.backward)
        return forward

    def result(self, progress: Progress) -> Evaluation:
        twin, organs, pooled, scale_mm = self._twin, list(self._organs), {}, 0.5
        for (name, structure), scores in self._scores.items():
            pooled[name, structure] = (
                self.dose.pooled(name, self._regions[structure], scores) if self.dose else scoring.over_phases(scores)
            )
        for message in failure_warnings(pooled, organs):
            progress.warn(message)
        for name, squares in self._rmse.items():
            self._maps["rmse"][self._methods.index(name)] = rmse = squares.result()
            scale_mm = max(scale_mm, float(np.nanpercentile(rmse.array[self._regions[ALL_ORGANS]], 99)))
        by_phase = {
            (str(phase), *key, metric): value
            for key, scores in self._scores.items()
            for phase, score in zip(self._phases, scores, strict=True)
            for metric, value in score.items()
        }
        result = Evaluation(
            settings=self._settings,
            twin_settings=twin.record.settings,
            methods=self._methods,
            organs=organs,
            phases=self._phases,
            shown_phase=self._shown,
            rmse_scale_mm=float(np.ceil(2 * scale_mm) / 2),
            metrics=Metrics(_COLUMNS, {(*key, name): value for key in pooled for name, value in pooled[key].items()}),
            metrics_by_phase=Metrics(("phase", *_COLUMNS), by_phase),
            verdicts=list(verdicts_on(self._scores, organs, self._settings.tolerances)),
            rmse_by_motion=[MotionBin(name, *row) for name, bins in self._by_motion.items() for row in bins.rows()],
            rmse_maps=self._maps["rmse"],
            registered_maps=self._maps["registered"],
            jacobian_maps=self._maps["jacobian"],
            dose_error_maps={},
            backdrop=Backdrop(twin.reference, [organ.mask for organ in self._organs.values()], twin.peak),
        )
        return self.dose.added_to(result, self._moving) if self.dose else result
