"""The place where a method is worst."""

from collections.abc import Mapping

import numpy as np

from organmotion.commissioning.regions import Anatomy
from organmotion.commissioning.result import CloseUp
from organmotion.commissioning.scoring import Scores
from organmotion.core.image import Image
from organmotion.evaluation.errors import place_of_largest

_HALF_WIDTH_MM = 80


def close_up(
    anatomy: Anatomy, scores: Mapping[str, Scores], phase: int, error: Image, registered: Image
) -> CloseUp | None:
    """Around the largest error within the segment whose 95th percentile is the largest."""
    p95s_mm = {name: scores[name]["tre_p95_mm"] for name in anatomy.structures if "tre_p95_mm" in scores[name]}
    if not p95s_mm:
        return None
    name = max(p95s_mm, key=p95s_mm.__getitem__)
    structure = anatomy.structures[name]
    inside = error.crop(structure.region.box)
    errors_mm = np.where(structure.region.mask, np.nan_to_num(inside.array) + 1e-3, 0)
    place_mm = place_of_largest(Image(errors_mm, inside.grid))
    box = error.grid.box_around(place_mm, _HALF_WIDTH_MM)
    images = (Image(image.array[box].copy(), error.grid.crop(box)) for image in (registered, error))
    return CloseUp(name, phase, p95s_mm[name], float(errors_mm.max()), place_mm, structure.mask, *images)
