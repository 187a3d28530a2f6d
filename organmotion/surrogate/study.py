"""Fitting, ranking and testing the models, once the motion and the signals are measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array
from organmotion.signals.batches import spread_over
from organmotion.surrogate.frames import training_folds
from organmotion.surrogate.models import Model, design_matrix, name_of, ranked, regression
from organmotion.surrogate.result import Score, SweepRow
from organmotion.surrogate.scoring import Errors, Scorer
from organmotion.surrogate.settings import SurrogateSettings

_N_FOLDS = 4
_SWEEP_SIZES = range(6, 21)
_SWEEP_FRAMES = 100
_SWEEP_PIXEL_MM = 8


class Tested(NamedTuple):
    model: Model
    score: Score
    errors: Errors


@dataclass(frozen=True, eq=False)
class Study:
    """Signals have a value for every motion frame: one for training on, and the one that an estimate may use."""

    scorer: Scorer
    training_signals: Mapping[str, Array]
    signals: Mapping[str, Array]
    building: Array
    test: Array
    settings: SurrogateSettings

    def fit(self, signals: tuple[str, ...], places: Array) -> Model:
        """On these places in the building set. Both regions' control points are regressed, and merged later."""
        measured_mm = self.scorer.measured_mm[self.building[places]]
        if not signals:
            return Model((), np.zeros_like(measured_mm[:1]), np.zeros(2))
        design = design_matrix(self.training_signals, signals, self.building[places])
        solver = regression(design, None if self.settings.is_paper else self._gram[np.ix_(places, places)])
        seen = self.training_signals[signals[0]][self.building]
        return Model(
            signals, np.tensordot(solver.astype(np.float32), measured_mm, 1), np.array([seen.min(), seen.max()])
        )

    def cross_validate(self, candidates: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], float]:
        """The mean error on each quarter of the building set, of a model of the other three. No test frame is seen."""
        places = np.arange(len(self.building))
        folds = [
            self._score(
                [self.fit(signals, np.setdiff1d(places, held)) for signals in candidates], self.building[held], 2
            )
            for held in np.array_split(places, _N_FOLDS)
        ]
        means_mm = np.mean([[errors.mean_mm[0] for errors in fold] for fold in folds], axis=0)
        return dict(zip(candidates, means_mm.tolist(), strict=True))

    def rank_and_test(
        self, candidates: Sequence[tuple[str, ...]], deepest_frame: int, *, must_extrapolate: bool
    ) -> list[Tested]:
        """Best first, then no model. The paper preset's scores are the means of four folds, and it keeps the last."""
        building_mm = self.cross_validate([*candidates, ()])
        order = [
            *ranked({signals: building_mm[signals] for signals in candidates}, must_extrapolate=must_extrapolate),
            (),
        ]
        folds = [np.arange(len(self.building))]
        if self.settings.is_paper:
            folds = training_folds(len(self.building), self.settings.training_frames)
        models = [self.fit(signals, places) for signals in order for places in folds]
        errors, deepest = self._score(models, self.test), int(np.searchsorted(self.test, deepest_frame))
        tested = []
        for stop in range(len(folds), len(models) + 1, len(folds)):
            model, own = models[stop - 1], errors[stop - len(folds) : stop]
            figures = np.mean([(fold.mean_mm, fold.p95_mm, fold.by_frame_mm[deepest]) for fold in own], axis=0)
            score = Score(model.name, building_mm[model.signals], *figures.T.ravel().tolist())
            tested.append(Tested(model, score, own[-1]))
        return tested

    def sweep(self, candidates: Sequence[tuple[str, ...]]) -> list[SweepRow]:
        """The test error against the number of training frames, as the mean of four folds, on some pixels."""
        sizes = [size for size in _SWEEP_SIZES if size <= len(training_folds(len(self.building), size)[0])]
        cases = [(signals, size) for signals in candidates for size in sizes]
        models = [
            self.fit(signals, places) for signals, size in cases for places in training_folds(len(self.building), size)
        ]
        step = max(round(_SWEEP_PIXEL_MM / self.scorer.space.grid.spacing_mm[0]), 1)
        errors = self._score(models, spread_over(self.test, _SWEEP_FRAMES), step)
        figures = np.array([(one.mean_mm, one.p95_mm) for one in errors]).reshape(len(cases), -1, 2, 2).mean(axis=1)
        return [
            SweepRow(name_of(signals), size, *own.T.ravel().tolist())
            for (signals, size), own in zip(cases, figures, strict=True)
        ]

    def _score(self, models: Sequence[Model], frames: Array, step: int = 1) -> list[Errors]:
        pairs = [(model.coefficients_mm, design_matrix(self.signals, model.signals, frames)) for model in models]
        return self.scorer.score(frames, pairs, step)

    @cached_property
    def _gram(self) -> Array:
        """Of the control points that matter: each region's own, inside the evaluation mask."""
        space = self.scorer.space
        places = (
            np.rint(space.grid.to_index(space.lattice.points_mm())).astype(int).clip(0, np.subtract(space.grid.size, 1))
        )
        where = tuple(np.moveaxis(places, -1, 0)[::-1])
        counts = self.scorer.evaluation[where][None]
        if space.sliding_region is not None:
            counts = counts & (space.sliding_region.array[where] == np.array([True, False])[:, None, None, None])
        points = self.scorer.measured_mm[self.building][:, counts].reshape(len(self.building), -1).astype(float)
        return points @ points.T
