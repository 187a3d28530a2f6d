"""The DIR of images from few spokes, and of the images that show baseline drift."""

from functools import partial

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array, Mask, bounding_box
from organmotion.core.errors import RegistrationError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.prediction.breathing import coarse_box
from organmotion.prediction.model import REGISTRATION_BIAS, MotionModel
from organmotion.registration.bspline.engine import BSplineResult, BSplineSeries
from organmotion.registration.bspline.settings import BSplineSettings

LEAST_SIMILARITY = 0.5
_SOFTENING_VOXELS = 0.8
_MASK_MARGIN_MM = 10
_FADES_BETWEEN_MM = (6, 26)


def checked_field(result: BSplineResult, what: str) -> Field:
    """The DVF of a registration, unless its similarity shows that it failed."""
    if result.similarity < LEAST_SIMILARITY:
        raise RegistrationError(
            f"The registration of {what} failed: its similarity is {result.similarity:.2f}, below {LEAST_SIMILARITY}. "
            "Reconstruct the scan and look at its images, and check the spokes' angles."
        )
    return result.field()


def softened(image: Image) -> Image:
    """A slightly blurred image. Else a DIR is drawn to half-voxel shifts, where interpolation blurs noise most."""
    return Image(ndimage.gaussian_filter(image.array, _SOFTENING_VOXELS), image.grid)


def stiff_settings(grid: Grid) -> BSplineSettings:
    """A coarse, smooth B-spline, for images of few spokes, which have streaks."""
    spacing_mm = float(np.clip(7.5 * grid.spacing_mm[0], 14, 24))
    return BSplineSettings("lncc", spacing_mm, levels=3, bending_weight=3, prealign="none")


def fine_settings(grid: Grid, metric: str = "lncc") -> BSplineSettings:
    return BSplineSettings(metric, float(np.clip(5 * grid.spacing_mm[0], 10, 16)), levels=3, prealign="none")


class DriftRegistration:
    """Measures baseline drift by DIR of the reference with later images at exhale, each from the previous DVF.

    The DIR looks at the structures that drift and their surroundings, except any `excluded` part of those surroundings.
    A target often does not drift at all, and extrapolating the DIR's noise would add to its error. So unless it is also
    a `gi` organ, its DVF is shrunk: to 0 while it is within the error of a DIR, and hardly at all well beyond that.
    """

    def __init__(self, model: MotionModel, settings: BSplineSettings, excluded: Mask | None = None) -> None:
        grid, masks = model.reference.grid, [model.structures.mask(name).array for name in model.settings.drifting]
        organs, n_gi = np.any(masks, axis=0), len(model.settings.gi)
        coarse, margin = coarse_box(grid), np.ceil(_FADES_BETWEEN_MM[1] / np.array(grid.spacing_mm[::-1])).astype(int)
        around = bounding_box(organs, margin) or ()
        self._box = tuple(slice(a.start - a.start % c.step, a.stop) for a, c in zip(around, coarse, strict=True))
        distance_to = partial(ndimage.distance_transform_edt, sampling=grid.spacing_mm[::-1])
        distance_mm, self._coarse = distance_to(~organs[self._box]), coarse
        self._gi_weights = _fading(distance_to(~np.any(masks[:n_gi], axis=0)[self._box])[coarse]) if n_gi else 0
        self._target_weights = _fading(distance_mm[coarse]) - self._gi_weights
        self._target_mm = model.points.points_mm[model.points.span(model.settings.drifting[-1])]
        self._error_mm = REGISTRATION_BIAS * np.cbrt(grid.voxel_volume_mm3)
        reference, mask = softened(model.reference.crop(self._box)), distance_mm <= _MASK_MARGIN_MM
        if excluded is not None:
            mask &= organs[self._box] | ~excluded[self._box]
        self._series = BSplineSeries(reference, settings, reference_is="fixed", mask=Image(mask, reference.grid))
        self._start: Array | None = None
        self.similarity = 1.0
        """Of the last image measured."""

    def measure(self, image: Image) -> Field:
        """The forward DVF, on the part of the breathing model's grid around the structures. It fades to 0 outside."""
        result = self._series.register(softened(image.crop(self._box)), self._start)
        field = checked_field(result, "the organs' drift").crop(self._coarse)
        self._start, self.similarity = result.control_points_mm, result.similarity
        square_mm2 = np.square(field.held_at(self._target_mm)).sum(axis=1).mean()
        share = float(1 - self._error_mm**2 / max(square_mm2, self._error_mm**2))
        return Field(field.vectors_mm * (self._gi_weights + share * self._target_weights), field.grid)


def _fading(distance_mm: Array) -> Array:
    """Weights [z, y, x, 1] that fall smoothly from 1 near the structures to 0."""
    ramp = np.interp(distance_mm, _FADES_BETWEEN_MM, (1, 0)).astype(np.float32)[..., None]
    return ramp**2 * (3 - 2 * ramp)
