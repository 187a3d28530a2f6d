"""Which phase of a 4D scan the contours fit best, judged by the contrast across their surfaces."""

import re
from collections.abc import Sequence

import numpy as np

from organmotion.core.arrays import Array, bounding_box
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.evaluation.surfaces import surface_of
from organmotion.signals.batches import spread_over

_NO_ANATOMY = re.compile(r"[cip]tv|prv|ring|opt|avoid|margin|bag|\d ?[cm]m|\+", re.IGNORECASE)
_MOST_STRUCTURES, _POINTS = 10, 3000
_PATCH_MM = 12
_SURE = 4.0
"""In standard errors, over patches of the surfaces."""


def better_phase(phases: Sequence[Image], structures: Structures, given: int, target: str | None) -> int | None:
    """The phase whose edges the contours follow best, if that is clearly better than the `given` one."""
    names = sorted((name for name in structures.names if not _NO_ANATOMY.search(name)), key=lambda name: name != target)
    parts = [own for name in names[:_MOST_STRUCTURES] if (own := _contrasts(phases, structures.mask(name))) is not None]
    if not parts:
        return None
    contrasts = np.hstack(parts)
    best = int(contrasts.sum(axis=1).argmax())
    gains = contrasts[best] - contrasts[given]
    return best if gains.sum() > _SURE * np.sqrt(len(gains)) * gains.std() else None


def _contrasts(phases: Sequence[Image], mask: Image) -> Array | None:
    """[phase, patch of the surface]. Each is over its mean in all phases, so that faint edges count too."""
    if not (box := bounding_box(mask.array, 3)):
        return None
    near = mask.crop(box)
    if min(near.grid.size) < 2 or not (surface := surface_of(Image(near.array.astype(np.float32), near.grid))):
        return None
    few = spread_over(np.arange(len(surface.points_mm)), _POINTS)
    points_mm, steps_mm = surface.points_mm[few], 0.6 * max(mask.grid.spacing_mm) * surface.normals[few]
    patches = np.unique(points_mm // _PATCH_MM, axis=0, return_inverse=True)[1].ravel()
    rises = (
        np.nan_to_num(each.at(points_mm + steps_mm, np.nan) - each.at(points_mm - steps_mm, np.nan)) for each in phases
    )
    contrasts = np.array([np.bincount(patches, abs(rise)) for rise in rises])
    usual = contrasts.mean(axis=0)
    return contrasts / (usual + np.median(usual) + 1e-9)
