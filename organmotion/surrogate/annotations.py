"""What the user has clicked or drawn. Points and masks that are left out are proposed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.core.structures import Structures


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
