"""What the user has clicked or drawn. Points and masks that are left out are proposed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.checks import check_choice
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.signals.names import WINDOWS_MM


@dataclass(frozen=True, eq=False)
class Annotations:
    points_mm: Mapping[str, Array] = field(default_factory=dict)
    """On the surrogate cine: "diaphragm" and "skin"."""
    sliding_region: Image | None = None
    evaluation_mask: Image | None = None
    structures: Structures | None = None
    """Drawn on the `planning_scan`, or else, like the masks, on the reference frame."""
    planning_scan: Image | None = None
    target: str | int | None = None


def one_point(kind: str, points_mm: Array) -> Array:
    """The point on the diaphragm or the skin, checked."""
    check_choice("point", kind, WINDOWS_MM)
    if points_mm.size != 3 or not np.isfinite(points_mm).all():
        raise InputError(f"The {kind} takes one point, as x, y and z in LPS mm.")
    return points_mm.ravel()
