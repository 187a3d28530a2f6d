"""The measures of one method on one phase: TRE, Dice, surface distances, Jacobian and inverse consistency."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from organmotion.core.arrays import Array, Box, Mask, bounding_box
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.motion import Motion
from organmotion.evaluation.surfaces import Surface, dice, surface_distances, surface_of
from organmotion.fields.warp import warp_image

_ROOM_MM = 25  # around an organ, to hold its warped contour
Scores: TypeAlias = dict[str, float]


@dataclass(frozen=True, eq=False)
class Truth:
    """One phase of a twin."""

    motion: Motion
    phase: int

    @cached_property
    def backward(self) -> Field:
        return self.motion.backward(self.phase)

    @cached_property
    def forward(self) -> Field:
        """On the reference's whole grid."""
        return self.motion.forward(self.phase).zero_padded().on(self.motion.reference.grid)

    @cached_property
    def image(self) -> Image:
        return self.motion.image(self.phase, self.backward)


@dataclass(frozen=True, eq=False)
class MethodOutput:
    """What a method gives for one phase. If it gives a DVF, what it omits is computed from that."""

    forward: Field | None = None
    backward: Field | None = None
    """Only if the method made it too: it is for inverse consistency."""
    contours: Mapping[str, Image] = field(default_factory=dict)
    """A mask for each organ, on the reference's grid."""
    contours_on_phase: bool = True
    dose: Image | None = None
    """The phase's dose, mapped to the reference, on its grid."""
    image: Image | None = None
    """The phase's image, warped to the reference, on its grid."""
    time_s: float | None = None


@dataclass(frozen=True, eq=False)
class ScoredOrgan:
    """An organ on the reference, with its shell points as [point, shell, 3]. It moves by up to `travel_mm`."""

    mask: Image
    shells_mm: Array
    travel_mm: float = 0

    @cached_property
    def box(self) -> Box:
        room_mm = max(_ROOM_MM, 2 * self.travel_mm)
        box = bounding_box(self.mask.array, np.ceil(room_mm / np.array(self.mask.grid.spacing_mm[::-1])))
        assert box is not None
        return box

    @cached_property
    def occupancy(self) -> Image:
        return _occupancy(self.mask, self.box)

    @cached_property
    def surface(self) -> Surface | None:
        return surface_of(self.occupancy)

    def point_scores(self, estimate: Field, forward: Field) -> Scores:
        """TRE at the points of the organ's wall and inner shells, as in the twin's paper."""
        errors_mm = np.linalg.norm(estimate.at(self.shells_mm) - forward.at(self.shells_mm), axis=-1)
        in_scan = self.mask.grid.contains(self.shells_mm) & np.isfinite(errors_mm)
        return {
            "tre_mean_mm": float(errors_mm[in_scan].mean()),
            "tre_sd_mm": float(errors_mm[in_scan].std()),
            "tre_max_mm": float(errors_mm[in_scan].max()),
            "tre_surface_mean_mm": float(errors_mm[:, 0][in_scan[:, 0]].mean()),
        }

    def contour_scores(self, estimate: Field, backward: Field) -> Scores:
        """Dice and surface distances of the phase's contour, warped by the estimate, against the reference's.

        Both steps are composed before the mask is resampled, so a perfect estimate loses nothing to interpolation.
        """
        returned = warp_image(self.occupancy, estimate.crop(self.box).compose(backward.zero_padded()))
        return {"dice": dice(self.occupancy, returned), **surface_distances(self.surface, surface_of(returned))}

    def given_contour_scores(self, contour: Image, backward: Field | None) -> Scores:
        """A propagated contour against the phase's, which `backward` makes, or else against the reference's."""
        everything = bounding_box(contour.array, margin=3) or self.box  # a contour that went astray counts whole
        box = tuple(
            slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(self.box, everything, strict=True)
        )
        given, true = _occupancy(contour, box), _occupancy(self.mask, box)
        if backward is not None:
            true = warp_image(true, backward.zero_padded().on(true.grid))
        return {"dice": dice(true, given), **surface_distances(surface_of(true), surface_of(given))}


def voxel_scores(error: Image, jacobian: Image, where: Mask) -> Scores:
    errors_mm, jacobians = error.array[where], jacobian.array[where]
    return {
        "tre_mean_mm": float(errors_mm.mean(dtype=float)),
        "tre_max_mm": float(errors_mm.max()),
        "tre_volume_mean_mm": float(errors_mm.mean(dtype=float)),
        "rmse_mm": _rms(errors_mm),
        "jacobian_min": float(jacobians.min()),
        "jacobian_mean": float(jacobians.mean(dtype=float)),
        "jacobian_max": float(jacobians.max()),
        "folded_percent": float(100 * np.mean(jacobians <= 0)),
    }


def consistency_scores(forward: Field, backward: Field, where: Mask) -> Scores:
    """Inverse consistency error: |forward(x) + backward(x + forward(x))|."""
    there_mm = forward.vectors_mm[where]
    misses_mm = np.linalg.norm(there_mm + backward.at(forward.grid.points_mm(where) + there_mm), axis=1)
    if not (misses_mm := misses_mm[np.isfinite(misses_mm)]).size:  # `backward` is unknown outside its grid
        return {}
    return {"inverse_consistency_mm": float(misses_mm.mean()), "inverse_consistency_max_mm": float(misses_mm.max())}


def image_scores(registered: Image, reference: Image, where: Mask) -> Scores:
    return {"image_rmse": _rms(registered.array[where].astype(np.float32) - reference.array[where])}


def values_of(scores: Sequence[Scores], metric: str) -> list[float]:
    return [score[metric] for score in scores if metric in score]


def over_phases(scores: Sequence[Scores]) -> Scores:
    """Pool the phases: the extreme of minima and maxima, the root mean square of RMSEs and SDs, else the mean."""
    metrics = dict.fromkeys(metric for score in scores for metric in score)
    columns = {metric: np.array(values_of(scores, metric)) for metric in metrics}
    pooled = {}
    for metric, values in columns.items():
        words = metric.split("_")
        if "max" in words or "min" in words:
            pooled[metric] = float(values.max() if "max" in words else values.min())
        elif "rmse" in words or "sd" in words:
            between = columns["tre_mean_mm"].var() if metric == "tre_sd_mm" else 0
            pooled[metric] = float(np.sqrt(np.mean(values**2) + between))
        else:
            pooled[metric] = float(values.mean())
    return pooled


def _occupancy(mask: Image, box: Box) -> Image:
    return Image(mask.array[box].astype(np.float32), mask.grid.crop(box))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean(dtype=float)))
