"""Two scans prepared for any method: in standard orientation, with their fields of view, and rigidly aligned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from organmotion.anatomy.field_of_view import field_of_view
from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, RegistrationError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.shrink import shrink_through
from organmotion.registration.bspline.edges import resampled
from organmotion.registration.bspline.lattice import FADING_MM, extended
from organmotion.registration.bspline.metrics import LocalCorrelation, Target
from organmotion.registration.bspline.prealign import Aligner, Alignment
from organmotion.registration.bspline.shading import corrected_hu, in_hounsfield_units, more_shaded, shading_hu
from organmotion.registration.orientation import oriented
from organmotion.registration.scan import WorkingImage, placed

_SIGMA_VOXELS = 0.44
_ONE_SCALE = 0.15
_ONE_SIGN = 25
"""Two scans have the same contrast if their positive local correlations outweigh the negative ones by this."""


@dataclass(frozen=True, eq=False)
class Cropped:
    """An image in standard orientation, cropped to its field of view."""

    image: Image
    view: Image | None
    is_ct: bool
    stored: Grid

    @classmethod
    def of(cls, image: Image, centre_mm: Array) -> Cropped:
        whole = oriented(image, centre_mm)
        view = field_of_view(whole)
        box = view and whole.grid.box_of(view.grid)
        view = None if view is None or view.array.all() else view
        return cls(whole.crop(box) if box else whole, view, whole.is_ct, image.grid)

    def pyramid(self, voxels_mm: Sequence[float], role: str) -> Sequence[WorkingImage]:
        return WorkingImage.of(self.image, voxels_mm[0], role, self.view, self.is_ct, _SIGMA_VOXELS).pyramid(voxels_mm)


@dataclass(frozen=True, eq=False)
class ScanPair:
    """Two aligned scans, with positions counted from `centre_mm`. Each list has an entry for each of `voxels_mm`."""

    centre_mm: Array
    voxels_mm: Sequence[float]
    fixed: Sequence[WorkingImage]
    moving: Sequence[WorkingImage]
    """The moving scan, moved onto the fixed one by `alignment`."""
    masks: Sequence[Image | None]
    """The user's mask, on the fixed scan."""
    alignment: Alignment
    aligner: Aligner
    uncorrected: tuple[WorkingImage, WorkingImage]
    """Both scans at the second level, before shading is removed and bright values are compressed."""
    contrast_sign: int
    """1 if what is brighter in one scan is brighter in the other, −1 if it is darker, and 0 if it may be either."""
    one_frame_of_reference: bool
    """Whether the scans share a DICOM frame of reference, and so are already close."""
    unaligned: Array
    """The 4 × 4 matrix that takes `fixed` to `moving` as the files placed them."""
    shaded: int | None = None
    """Which of two CT scans had shading, which is now removed: 0 for the fixed one, and 1 for the moving one."""

    @property
    def second(self) -> int:
        """The level at which the scans are aligned and judged: the second finest, if there is one."""
        return min(1, len(self.fixed) - 1)

    def exchanged(self) -> ScanPair:
        """The pair with fixed and moving exchanged. Their positions and `alignment` do not change."""
        return replace(
            self,
            fixed=self.moving,
            moving=self.fixed,
            masks=[mask and mask.on(scan.grid) for mask, scan in zip(self.masks, self.moving, strict=True)],
            uncorrected=self.uncorrected[::-1],
            unaligned=np.linalg.inv(self.unaligned),
        )

    @property
    def to_moving(self) -> Array:
        """The rigid alignment, as a 4 × 4 matrix in patient space."""
        matrix = self.alignment.to_moving.copy()
        matrix[:3, 3] += self.centre_mm - matrix[:3, :3] @ self.centre_mm
        return matrix

    def with_moving(self, image: Image) -> Image:
        """An image that belongs to the moving scan, such as a mask, with the same rigid alignment."""
        return placed(oriented(image, self.centre_mm), self.alignment.to_moving)


def prepare(
    fixed: Cropped,
    moving: Cropped,
    centre_mm: Array,
    voxels_mm: Sequence[float],
    *,
    mask: Image | None = None,
    prealign: str = "auto",
) -> ScanPair:
    """Build both pyramids, align them rigidly and remove a CBCT's shading. `mask` lies on the whole fixed grid."""
    own, theirs = fixed.pyramid(voxels_mm, "fixed"), moving.pyramid(voxels_mm, "moving")
    masks: Sequence[Image | None] = [None] * len(voxels_mm)
    if mask is not None:
        masks = shrink_through(oriented(mask, centre_mm).on(fixed.image.grid, nearest=True), voxels_mm, 0)
        if not (masks[0] and (masks[0].array * own[0].weights).any()):
            raise InputError("The mask lies where the fixed image has no data. Draw it within the field of view.")
    one_frame_of_reference, second = fixed.stored.shares_frame(moving.stored), min(1, len(voxels_mm) - 1)
    aligner = Aligner(own[second], theirs[second], masks[second])
    alignment = aligner.align(prealign, one_frame_of_reference=one_frame_of_reference)
    theirs = [scan.placed(alignment.to_moving) for scan in theirs]
    if fixed.is_ct and not moving.is_ct:
        theirs = in_hounsfield_units(theirs, own[second])
    elif moving.is_ct and not fixed.is_ct:
        own = in_hounsfield_units(own, theirs[second])
    are_ct = own[0].is_ct and theirs[0].is_ct
    pair = ScanPair(
        centre_mm,
        voxels_mm,
        own,
        theirs,
        masks,
        alignment,
        aligner,
        (own[second], theirs[second]),
        int(are_ct) if fixed.is_ct or moving.is_ct else _contrast_sign(aligner, alignment),
        one_frame_of_reference,
        np.linalg.inv(alignment.to_moving),
    )
    return _without_shading(pair) if are_ct else pair


def _contrast_sign(aligner: Aligner, alignment: Alignment) -> int:
    fixed = aligner.fixed
    values, in_view = resampled(aligner.moving.placed(alignment.to_moving), fixed.grid)
    target = Target(fixed.image.array, in_view * fixed.weights)
    same, opposite = (-LocalCorrelation(target, sign)(values)[0] for sign in (1, -1))
    one_scale = abs(np.log(fixed.span / aligner.moving.span)) < _ONE_SCALE  # as two scans of one sequence have
    return 1 if same >= (2 if one_scale else _ONE_SIGN) * opposite else -1 if opposite > _ONE_SIGN * same else 0


def _without_shading(pair: ScanPair) -> ScanPair:
    scans = pair.uncorrected
    coarse = min(2, len(pair.fixed) - 1)
    shaded = more_shaded(pair.fixed[coarse], pair.moving[coarse])
    if (shading := shading_hu(scans[shaded], scans[1 - shaded])) is None:
        return pair
    fixed, moving = (
        corrected_hu(levels[0], shading if number == shaded else None).pyramid(pair.voxels_mm)
        for number, levels in enumerate((pair.fixed, pair.moving))
    )
    return replace(pair, fixed=fixed, moving=moving, shaded=shaded)


def faded_out(field: Field, within: Grid | None = None) -> Field:
    """The DVF on a wider grid, fading to zero at its faces. The grid grows no further than to cover `within`."""
    grid = field.grid
    margins = np.ceil(FADING_MM / np.array(grid.spacing_mm)) * (np.array(grid.size) > 1)
    first, last = -margins, np.array(grid.size) - 1 + margins
    if within is not None:
        reached = grid.to_index(within.corners_mm)
        first = np.clip(np.floor(reached.min(axis=0) + 1e-3), first, 0)
        last = np.clip(np.ceil(reached.max(axis=0) - 1e-3), np.array(grid.size) - 1, last)
    wide = Grid(last - first + 1, grid.spacing_mm, grid.to_mm(first), grid.axes)
    return Field(extended(field.vectors_mm, grid, wide, x_axis=-2), wide, is_zero_outside=True)


def with_alignment(field: Field, matrix: Array, centre_mm: Array, grid: Grid) -> Field:
    """The DVF on `grid` of `field` followed by the 4 × 4 `matrix`. The positions of `field` count from `centre_mm`."""
    vectors_mm = field.zero_padded().on(replace(grid, origin_mm=tuple(grid.origin_mm - centre_mm))).vectors_mm
    if not (matrix == np.eye(4)).all():
        turn, steps = matrix[:3, :3].T.astype(np.float32), (matrix - np.eye(4)) @ grid.affine
        plane_mm = (np.moveaxis(np.indices(grid.shape[1:])[::-1], 0, -1) @ steps[:3, :2].T).astype(np.float32)
        for z, plane in enumerate(vectors_mm):  # by slices, to keep memory small
            plane[...] = plane @ turn + plane_mm + (z * steps[:3, 2] + steps[:3, 3]).astype(np.float32)
    return Field(vectors_mm, grid)


def nothing_in_common() -> RegistrationError:
    return RegistrationError(
        "The images have nothing in common that the registration could find. "
        "Check that both show the same anatomy, and that any mask holds some of it."
    )
