"""All the surrogate signals of a frame, measured in the same way in a recorded cine and in a live one.

The edges are the "Local surrogate signals" of Tran et al., and the two PCAs their "Global surrogate signals".
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array, Mask
from organmotion.core.cine import Cine
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.registration.bspline.settings import BSplineSettings
from organmotion.signals.batches import in_batches, spread_over
from organmotion.signals.depth import DepthEstimator
from organmotion.signals.edges import LEAST_MATCH, Edge
from organmotion.signals.guided import GuidedRegistration, succeeded
from organmotion.signals.intensities import coarse_pixels
from organmotion.signals.names import CONTROL_POINTS, INTENSITY
from organmotion.signals.pca import PCA, fit_pca


@dataclass(frozen=True, eq=False)
class SignalValues:
    """Each signal in each frame. `lost` gives, for each signal that can fail, the frames in which it did."""

    values: dict[str, Array]
    lost: dict[str, Mask]
    novelty: Array

    def range_of(self, edge: str, frames: Array) -> float:
        """The range of an edge's signal over those of the `frames` in which the edge was found."""
        return float(np.ptp(self.values[edge][frames[~self.lost[edge][frames]]]))


@dataclass(frozen=True, eq=False)
class SignalExtractor:
    depth: DepthEstimator
    edges: dict[str, Edge]
    raw_intensities: PCA | None
    """Of every pixel as it is. Without it, the PCA of blurred and normalised frames in `depth` is used."""
    registration: GuidedRegistration
    in_body: Mask
    """The control points that enter the PCA."""
    control_points: PCA

    @property
    def names(self) -> list[str]:
        return [*self.edges, *INTENSITY, *CONTROL_POINTS]

    @property
    def intensities(self) -> PCA:
        return self.raw_intensities or self.depth.appearance

    @property
    def explained_variance(self) -> dict[str, float]:
        shares = [*self.intensities.explained[:3].tolist(), *self.control_points.explained.tolist()]
        return dict(zip((*INTENSITY, *CONTROL_POINTS), shares, strict=True))

    def read(self, frames: Array, wanted: Collection[str]) -> SignalValues:
        """The signals of upright [frame, row, column]. Those that are not `wanted` may be left out, to save time."""
        registered = None
        if set(CONTROL_POINTS) & set(wanted):
            points, similarities = zip(
                *map(self.registration.register, frames, self.depth.depths_mm(frames)), strict=True
            )
            registered = np.stack(points), np.array(similarities)
        return self._read(frames, wanted, registered)

    def _read(self, frames: Array, wanted: Collection[str], registered: tuple[Array, Array] | None) -> SignalValues:
        values, lost = {}, {}
        for name, edge in self.edges.items():
            if name in wanted:
                values[name], matches = edge.measure(frames)
                lost[name] = matches < LEAST_MATCH
        if set(INTENSITY) & set(wanted):
            values |= zip(INTENSITY, in_batches(self._intensity_scores, frames).T, strict=False)
        if registered is not None:
            points, similarities = registered
            scores = self.control_points.scores(_within(points, self.in_body))
            values |= zip(CONTROL_POINTS, scores.T / np.sqrt(self.in_body.sum()), strict=True)  # RMS, in mm
            lost |= dict.fromkeys(CONTROL_POINTS, similarities == 0)
        return SignalValues(values, lost, in_batches(self.depth.novelty, frames))

    def _intensity_scores(self, frames: Array) -> Array:
        if self.raw_intensities:
            return self.raw_intensities.scores(frames.reshape(len(frames), -1))
        return self.depth.appearance.scores(coarse_pixels(frames, self.depth.pixel_mm))


def learn_extractor(
    cine: Cine,
    basis: Array,
    reference_frame: int,
    depth: DepthEstimator,
    edges: Mapping[str, Edge],
    settings: BSplineSettings,
    raw_intensities: bool,
    progress: Progress,
) -> tuple[SignalExtractor, SignalValues]:
    """Fit the PCAs on the frames `basis` of an upright cine. Returns the extractor, and the signals of all frames."""
    frames, basis, reference = cine.frames[:, 0], spread_over(basis), cine.frame(reference_frame)
    depths_mm = in_batches(depth.depths_mm, frames)
    registration = GuidedRegistration.learn(
        reference, float(depths_mm[reference_frame]), frames[basis], depths_mm[basis], settings
    )
    points, similarities = registration.register_all(frames, depths_mm, progress)
    basis = basis[succeeded(similarities, basis)[basis]]
    in_body = Image(body_mask(reference), reference.grid).at(registration.space.lattice.points_mm()) > 0.5
    in_body |= not in_body.any()

    def components(samples: Array) -> PCA:
        return fit_pca(samples, 3).rising_with(samples, depths_mm[basis])

    raw = components(frames[basis].reshape(len(basis), -1).astype(np.float32)) if raw_intensities else None
    extractor = SignalExtractor(
        depth, dict(edges), raw, registration, in_body, components(_within(points[basis], in_body))
    )
    return extractor, extractor._read(frames, extractor.names, (points, similarities))


def _within(points: Array, in_body: Mask) -> Array:
    return points[:, 0][:, in_body].reshape(len(points), -1)
