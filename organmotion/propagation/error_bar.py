"""The radius that holds a registration's error 95 times in 100, from the patient's own scans.

Four tests each show a kind of error at every voxel: two twins with known DVFs, the registration the other way round,
and the registration with other settings. Their sum of squares is raised where the registered images still disagree,
and lowered where they agree. To that comes an error that no test on the images shows, measured at experts' landmarks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from organmotion.anatomy.masks import eroded
from organmotion.core.arrays import Array, Mask, bounding_box
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.shrink import blur, shrink
from organmotion.propagation.twins import Appearance, DailyTwins, near_change

HIDDEN_MM = 2.7
"""The one constant that is fitted, so that the radius holds 95% of the errors at real landmarks."""
RADIUS_PER_RMS = 1.614
"""The 95th percentile of the length of a 3D Gaussian error, over its RMS."""
_POOLED_MM, _WINDOW_MM, _CONTRAST_FLOOR = 5, 4, 0.01
_MOST_RAISED = 2
_WORKING_VOXELS, _MARGIN_MM = 1_000_000, 15


class Registrar(NamedTuple):
    """The registration under test. Each function takes the reference and a scan."""

    on_twin: Callable[[Image, Image, Field], Field]
    """The forward DVF. It also gets the twin's true backward DVF, to move any guiding contours."""
    reverse: Callable[[Image, Image], Field]
    """The backward DVF, by a registration with the scan as the fixed image."""
    otherwise: Callable[[Image, Image], Field]
    """The forward DVF, with other settings."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """On the grid of the forward DVF."""

    inconsistency_mm: Array
    """How far a point is from its start after the forward and the backward DVF."""
    rms_mm: Array
    """The RMS error that the tests show."""


def gather_evidence(
    reference: Image,
    scan: Image,
    view: Image | None,
    forward: Field,
    seen: Mask,
    method: Registrar,
    daily: DailyTwins | None = None,
) -> Evidence:
    """Run the tests on coarse copies of both scans. `view` is the scan's field of view, and `seen` the body in it."""
    grid = forward.grid
    near_mm = grid.crop(bounding_box(seen) or ()).corners_mm
    fixed = reference.crop(reference.grid.box_around(near_mm, 2 * _MARGIN_MM))
    voxel_mm = (fixed.grid.n_voxels * fixed.grid.voxel_volume_mm3 / _WORKING_VOXELS) ** (1 / 3)
    arrived_mm = (grid.points_mm(seen) + forward.vectors_mm[seen])[:: 1 + int(seen.sum()) // 50_000]
    moving, in_view = _coarse(scan.crop(scan.grid.box_around(arrived_mm, _MARGIN_MM)), view, voxel_mm)
    fixed = _coarse(fixed, None, voxel_mm)[0]

    backward = method.reverse(fixed, moving)
    appearance, truths = Appearance(fixed, moving, in_view, backward), [near_change(backward)]
    rms_mm = float(np.sqrt(np.square(forward.vectors_mm[seen]).sum(axis=1).mean()))
    if daily and (change := daily.change(rms_mm)):
        truths.append(change.zero_padded().on(moving.grid))
    inconsistency_mm = _round_trip_mm(forward, backward)
    errors_mm = [
        inconsistency_mm,
        *(_round_trip_mm(method.on_twin(fixed, appearance.twin(truth), truth).on(grid), truth) for truth in truths),
        Field(method.otherwise(fixed, moving).on(grid).vectors_mm - forward.vectors_mm, grid).magnitude().array,
    ]
    weights = (seen & fixed.grid.contains(grid.points_mm())).astype(np.float32)
    mismatch = _mismatch(fixed, forward.warp_with_edge(moving, fixed.grid)).on(grid, outside=1).array
    mismatch = np.minimum(mismatch / max(float(np.median(mismatch[seen])), 1e-3), _MOST_RAISED)
    return Evidence(inconsistency_mm, np.sqrt(_pooled(errors_mm, weights, grid) * mismatch))


def radius_mm(rms_mm: Array, forward: Field, seen: Mask, body: Mask) -> Array:
    """Where the scan shows nothing the DVF is a guess, and may be as wrong as the largest deformation that is seen."""
    largest_mm = np.percentile(forward.magnitude().array[seen & body], 95)
    unseen = np.clip(1 - 3 * blur(seen, forward.grid, _POOLED_MM), 0, 1)
    return np.sqrt(HIDDEN_MM**2 + np.square(RADIUS_PER_RMS * rms_mm) + np.square(unseen * largest_mm), dtype=np.float32)


def _coarse(image: Image, view: Image | None, voxel_mm: float) -> tuple[Image, Mask]:
    """The image in larger voxels, and its field of view. The padding around that keeps its one value."""
    small = shrink(image, voxel_mm)
    if view is None:
        return small, np.ones(small.grid.shape, bool)
    inside = view.on(image.grid, nearest=True).array
    in_view = shrink(Image(inside, image.grid), voxel_mm).array > 0.99
    if not inside.all():
        small = Image(np.where(in_view, small.array, np.float32(image.array.flat[inside.argmin()])), small.grid)
    return small, eroded(in_view, 1)


def _round_trip_mm(forward: Field, backward: Field) -> Array:
    """With the true backward DVF, this is the error of the forward one."""
    return Field(forward.vectors_mm, forward.grid).compose(backward.zero_padded()).magnitude().array


def _pooled(errors_mm: Sequence[Array], weights: Array, grid: Grid) -> Array:
    """The tests' sum of squares, averaged around each voxel."""
    squares, total = blur(np.stack([weights * np.sum(np.square(errors_mm), axis=0), weights]), grid, _POOLED_MM)
    return squares / (total + np.float32(1e-3))


def _mismatch(fixed: Image, registered: Image) -> Image:
    """1 minus the squared local correlation. It is 1 in uniform tissue too, where the images say nothing."""
    a, b = ((own.array - own.array.mean()) / max(np.ptp(own.array), 1e-20) for own in (fixed, registered))
    mean_a, mean_b, aa, bb, ab = blur(np.stack([a, b, a * a, b * b, a * b]), fixed.grid, _WINDOW_MM)
    variances = (aa - mean_a**2 + _CONTRAST_FLOOR**2) * (bb - mean_b**2 + _CONTRAST_FLOOR**2)
    return Image(np.clip(1 - (ab - mean_a * mean_b) ** 2 / variances, 0, 1), fixed.grid)
