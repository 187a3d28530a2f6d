"""Which state of breath the contours fit best, judged by the contrast across their surfaces."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from organmotion.core.arrays import Array, bounding_box
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.evaluation.surfaces import surface_of
from organmotion.signals.batches import spread_over

_NO_ANATOMY = re.compile(r"[cip]tv|prv|ring|opt|avoid|margin|bag|\d ?[cm]m|\+", re.IGNORECASE)
_MOST_STRUCTURES, _POINTS = 10, 3000
_PATCH_MM = 12
_SURE = 4.0
"""In standard errors, over patches of the surfaces."""
_DEPTHS_MM, _AGREED_MM, _THICK_MM = np.linspace(-6, 6, 49), 0.5, 5.0
_Sampler: TypeAlias = Callable[[Array, float], Array]
"""As `Image.at`."""


def better_phase(phases: Sequence[Image], structures: Structures, given: int, target: str | None) -> int | None:
    """The phase whose edges the contours follow best, if that is clearly better than the `given` one.

    The target decides alone if its edges tell the phases apart.
    """
    if not (parts := _contrasts_by_name([each.at for each in phases], structures, target)):
        return None
    contrasts = parts.get(target or "")
    if contrasts is None or not _is_beaten(contrasts, int(contrasts.sum(axis=1).argmin())):
        contrasts = np.hstack(list(parts.values()))
    return int(contrasts.sum(axis=1).argmax()) if _is_beaten(contrasts, given) else None


def better_depth_mm(reference: Image, mode: Field, structures: Structures) -> float:
    """The depth of breath at which most contours fit the image's edges best. 0 if they do not clearly agree.

    `mode` is the DVF of 1 mm. Exhale wanders by millimetres within minutes, so two exhales need not match.
    """

    def at_depth(depth_mm: float) -> _Sampler:
        return lambda points_mm, outside: reference.at(points_mm - depth_mm * mode.held_at(points_mm), outside)

    parts = list(_contrasts_by_name(list(map(at_depth, _DEPTHS_MM)), structures, None).values())
    if not parts or not _is_beaten(np.hstack(parts), len(_DEPTHS_MM) // 2):
        return 0.0
    best_mm, *each_mm = (_DEPTHS_MM[own.sum(axis=1).argmax()] for own in (np.hstack(parts), *parts))
    fewest = 2 if max(reference.grid.spacing_mm) <= _THICK_MM else 4  # thick slices blur nearby edges into one
    is_agreed = np.sum(abs(np.array(each_mm) - best_mm) <= _AGREED_MM) >= max(fewest, 2 / 3 * len(parts))
    return float(best_mm) if is_agreed and abs(best_mm) < _DEPTHS_MM[-1] else 0.0


def _contrasts_by_name(phases: Sequence[_Sampler], structures: Structures, target: str | None) -> dict[str, Array]:
    names = sorted((name for name in structures.names if not _NO_ANATOMY.search(name)), key=lambda name: name != target)
    found = {name: _contrasts(phases, structures.mask(name)) for name in names[:_MOST_STRUCTURES]}
    return {name: own for name, own in found.items() if own is not None}


def _is_beaten(contrasts: Array, phase: int) -> bool:
    gains = contrasts[contrasts.sum(axis=1).argmax()] - contrasts[phase]
    return bool(gains.sum() > _SURE * np.sqrt(len(gains)) * gains.std())


def _contrasts(phases: Sequence[_Sampler], mask: Image) -> Array | None:
    """[phase, patch of the surface]. Each is over its mean in all phases, so that faint edges count too."""
    if not (box := bounding_box(mask.array, 3)):
        return None
    near = mask.crop(box)
    if min(near.grid.size) < 2 or not (surface := surface_of(Image(near.array.astype(np.float32), near.grid))):
        return None
    few = spread_over(np.arange(len(surface.points_mm)), _POINTS)
    points_mm, steps_mm = surface.points_mm[few], 0.6 * max(mask.grid.spacing_mm) * surface.normals[few]
    patches = np.unique(points_mm // _PATCH_MM, axis=0, return_inverse=True)[1].ravel()
    rises = (np.nan_to_num(each(points_mm + steps_mm, np.nan) - each(points_mm - steps_mm, np.nan)) for each in phases)
    contrasts = np.array([np.bincount(patches, abs(rise)) for rise in rises])
    usual = contrasts.mean(axis=0)
    return contrasts / (usual + np.median(usual) + 1e-9)
