"""Breathing from a 2D cine in one plane or several. The live source needs no numba."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, Trace, upright
from organmotion.core.errors import InputError, RegistrationError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.prediction.breathing import LaggedDepth
from organmotion.prediction.drift import interpolation_weights
from organmotion.prediction.model import MotionModel
from organmotion.prediction.motion import MotionTerms
from organmotion.prediction.plane import PlaneMatcher
from organmotion.prediction.result import METHODS
from organmotion.prediction.sources.base import BreathingSource, Measurement, Recording, ReplayLog
from organmotion.prediction.sources.trace import fit_calibration

_EVEN_GAPS = 1.5
_LEAST_FRAME_SHARE = 0.02


@dataclass(eq=False)
class CineSource(BreathingSource):
    """The depth of breath in each frame, by matching its plane's template."""

    matchers: Sequence[PlaneMatcher]
    lagged: LaggedDepth
    range_mm: Array
    systematic_error_mm: float

    def matcher_for(self, upright_grid: Grid) -> PlaneMatcher | None:
        return next((each for each in self.matchers if each.template.grid.matches(upright_grid)), None)

    def measure(self, sample: Image, time_s: float) -> Measurement:
        if not isinstance(sample, Image):
            raise InputError("This model follows a cine. Give a frame, or train one with a trace.")
        frame = upright(sample)
        if (matcher := self.matcher_for(frame.grid)) is None:
            raise InputError("The model was not trained on a cine with this frame's plane and pixels. Train it again.")
        depth_mm, residual_ratio = matcher.measure(frame.array[0])
        return Measurement(time_s, self.lagged.weights(time_s, depth_mm), ("unfamiliar",) if residual_ratio > 1 else ())


def follow_planes(
    matchers: Sequence[PlaneMatcher], cines: Sequence[Cine], progress: Progress
) -> tuple[dict[int, PlaneMatcher], Trace]:
    """The planes that give the depth, by their number, and the depths that they gave in training.

    A plane after the first is used if its depth agrees with the first's, and their frames are evenly spaced together.
    """
    seen = [
        Trace(cine.times_s, np.array([matcher.measure(frame[0])[0] for frame in cine.frames]))
        for matcher, cine in zip(matchers, cines, strict=True)
    ]
    kept = {0: matchers[0]}
    for number in range(1, len(cines)):
        if fitted := fit_calibration(seen[number], seen[0]):
            kept[number] = replace(matchers[number], calibration=fitted[0])
    times_s = np.concatenate([seen[number].times_s for number in kept])
    depths_mm = np.concatenate([np.polyval(each.calibration, seen[number].values) for number, each in kept.items()])
    order, gaps_s = np.argsort(times_s), np.diff(np.sort(times_s))
    is_even = gaps_s.min() > 0 and np.divide(*np.percentile(gaps_s, (90, 10))) <= _EVEN_GAPS
    kept, depths = (kept, Trace(times_s[order], depths_mm[order])) if is_even else ({0: matchers[0]}, seen[0])
    if len(kept) < len(cines):
        progress.warn(
            f"All {len(cines)} planes give the set-up, and {len(kept)} the breath. "
            "The others do not follow it, or do not take turns evenly with the first."
        )
    return kept, depths


class CineRecording(Recording):
    """The frames of all the upright planes that the model follows, in their order in time."""

    kind, sample_name = "cine-prediction", "frame"

    def __init__(self, cines: Sequence[Cine], model: MotionModel, source: CineSource) -> None:
        self._planes = [(cine, matcher.template) for cine in cines if (matcher := source.matcher_for(cine.grid))]
        if len(self._planes) < len(source.matchers):
            raise InputError("The model was trained on a cine with other planes or pixels. Train one on this cine.")
        frames = ((t, plane, n) for plane, (cine, _) in enumerate(self._planes) for n, t in enumerate(cine.times_s))
        self._frames = sorted(frames)
        self.times_s = np.array([frame[0] for frame in self._frames])
        self.check_interval(float(np.median(np.diff(self.times_s))), model)

    def sample(self, index: int) -> Image:
        _, plane, number = self._frames[index]
        return self._planes[plane][0].frame(number)

    def details(
        self, log: ReplayLog, motions: Mapping[str, MotionTerms], states: Array, progress: Progress
    ) -> dict[str, Any]:
        """The errors in the cine's planes against a DIR of its frames, which is independent of the model's DVFs."""
        model, grid = log.model, log.model.reference.grid
        heats = {method: np.zeros(grid.shape, np.float32) for method in METHODS}
        body, in_plane_mm = Image(body_mask(model.reference), grid), dict[str, dict[str, float]]()
        for cine, template in self._planes:
            errors_mm = _errors_in_plane_mm(cine, template, log, motions, states, progress)
            # Thick enough to hold every voxel that a cut in the plane interpolates, however oblique.
            thickness_mm = 2 * abs(cine.grid.axes[:, 2] @ grid.affine[:3, :3]).sum()
            slab = replace(cine.grid, spacing_mm=(*cine.grid.spacing_mm[:2], thickness_mm))
            in_body, cut = body.on(cine.grid, nearest=True).array, model.structures.on(cine.grid)
            for method, own in errors_mm.items():
                heat = Image(np.sqrt(np.square(own).sum(axis=-1).mean(axis=0)) * in_body, slab)
                np.maximum(heats[method], heat.on(grid).array, out=heats[method])
                for segment in cut:
                    if (inside := cut.mask(segment).array).any():
                        error_mm = np.linalg.norm(own[:, inside].mean(axis=1), axis=-1).mean()
                        in_plane_mm.setdefault(segment.name, {}).setdefault(method, float(error_mm))
        first, (start_s, stop_s) = self._planes[0][0], self.times_s[[log.read[0], log.read[-1]]]
        shown = slice(np.searchsorted(first.times_s, start_s), np.searchsorted(first.times_s, stop_s, "right"))
        return {
            "heatmaps": {method: Image(heat, grid) for method, heat in heats.items()},
            "legend": "in the cine's plane, against our own registration",
            "in_plane_mm": in_plane_mm,
            "planes": [cine.grid for cine, _ in self._planes],
            "cine": _in_256_greys(first[shown]),
        }


def _errors_in_plane_mm(
    cine: Cine, template: Image, log: ReplayLog, motions: Mapping[str, MotionTerms], states: Array, progress: Progress
) -> dict[str, Array]:
    """Each method's error, as [state, 1, row, column, 2]."""
    from organmotion.registration.bspline.engine import BSplineSeries
    from organmotion.registration.bspline.settings import BSplineSettings

    series = BSplineSeries(template, BSplineSettings(prealign="none"), reference_is="fixed")
    points_mm = cine.grid.points_mm()
    modes_mm = log.model.breathing.at(points_mm)
    # The template was averaged in training, so it shows the drift of that time already.
    early = interpolation_weights(log.model.times_s.mean(keepdims=True), log.drift_times_s)[0]
    early_mm = sum(early[n] * log.drift_field(n).at(points_mm, outside=0) for n in np.flatnonzero(early).tolist())
    found: dict[str, list[Array]] = {}
    for state in states[log.forecast_times_s[states] <= cine.times_s[-1] + 1e-6].tolist():
        place = float(np.interp(log.forecast_times_s[state], cine.times_s, np.arange(len(cine))))
        shares = {n: share for n in (int(place), int(place) + 1) if (share := 1 - abs(place - n)) > _LEAST_FRAME_SHARE}
        try:
            fields_mm = [series.register(cine.frame(number)).field().vectors_mm for number in shares]
        except (RegistrationError, InputError):
            progress.warn("Some frames do not register with the template, and are left out of the heatmap.")
            continue
        measured_mm = early_mm + np.average(fields_mm, axis=0, weights=list(shares.values()))
        for method in METHODS:
            error_mm = -measured_mm
            if own := motions.get(method):
                drift = own.drift(state)
                error_mm += np.tensordot(own.breathing.weights[state], modes_mm, 1)
                error_mm += drift.at(points_mm, outside=0) if drift else 0
            found.setdefault(method, []).append((error_mm @ cine.grid.axes[:, :2]).astype(np.float32))
    return {method: np.array(each) for method, each in found.items()}


def _in_256_greys(cine: Cine) -> Cine:
    window = np.percentile(cine.frames[:: max(len(cine) // 20, 1)], (0.1, 99.9))
    frames = [np.interp(frame, window, (0, 255)).round().astype(np.uint8) for frame in cine.frames]
    return Cine(np.array(frames), cine.grid, cine.times_s)
