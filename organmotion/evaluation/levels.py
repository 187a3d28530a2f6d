"""The levels by which AAPM TG-132 reports a registration's accuracy.

TG-132 describes them in words, and gives a distance, 1 mm, only for the first two. The other distances are ours.
"""

import math

LEVELS = (
    "whole scan aligned",
    "locally aligned",
    "usable with risk of deformation",
    "usable for diagnosis only",
    "alignment not acceptable",
)
_ALIGNED_MM, _USABLE_MM, _DIAGNOSIS_MM = 1.0, 3.0, 10.0


def accuracy_level(p95_mm: float, body_p95_mm: float = math.inf, *, folds: bool = False) -> int:
    """0 to 4, an index of `LEVELS`, for a structure in which 95% of the errors are within `p95_mm`.

    Level 0 needs the same percentile over the whole body. A DVF that `folds` in the structure is level 3 at best.
    """
    if not p95_mm <= _DIAGNOSIS_MM:
        return 4
    if folds or p95_mm > _USABLE_MM:
        return 3
    return 2 if p95_mm > _ALIGNED_MM else 0 if body_p95_mm <= _ALIGNED_MM else 1


LEVELS_EXPLAINED = (
    f"TG-132 levels: 0, {LEVELS[0]}, and 1, {LEVELS[1]} (95% within {_ALIGNED_MM:g} mm); 2, {LEVELS[2]} "
    f"({_USABLE_MM:g} mm); 3, {LEVELS[3]} ({_DIAGNOSIS_MM:g} mm, or folded); 4, {LEVELS[4]}. TG-132 gives the names "
    "and the first distance; the others are OrganMotion's."
)
