"""Tolerances, and the verdict on a measure. A result that is no better than no registration never passes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from organmotion.core.settings import Settings, setting

PASS, FAIL, INCOMPLETE, NOT_DISCRIMINATING = "pass", "fail", "incomplete", "not discriminating"
NOT_JUDGED = "not judged"
"""Of what decides no verdict, but must be said beside a pass."""
HIGHER_IS_BETTER = ("dice", "jacobian_min", "covered_percent")


@dataclass(frozen=True)
class Tolerances(Settings):
    """Each is named as the measure that it limits. There are no agreed values: these are starting points."""

    tre_mean_mm: float = setting(2.0, "AAPM TG-132: about a voxel, 2 to 3 mm", (0, 100))
    tre_max_mm: float = setting(5.0, "AAPM TG-132: 5 mm at most", (0, 100))
    mean_distance_mm: float = setting(2.0, "AAPM TG-132: the contouring uncertainty, 2 to 3 mm", (0, 100))
    dice: float = setting(0.8, "AAPM TG-132: 0.8 to 0.9", (0, 1))
    jacobian_min: float = setting(0.0, "AAPM TG-132: no folding", (0, 1))
    inverse_consistency_mm: float = setting(2.0, "AAPM TG-132: about a voxel, 2 to 3 mm", (0, 100))
    dwe_mean_percent: float = setting(3.0, "OrganMotion's default; TG-132 gives none", (0, 100))
    tre_p95_mm: float = setting(3.0, "AAPM TG-132: about a voxel, 2 to 3 mm", (0, 100))
    dose_limit_error_percent: float = setting(3.0, "OrganMotion's default; TG-132 gives none", (0, 100))
    dwe_global_percent: float = setting(3.0, "OrganMotion's default; TG-132 gives none", (0, 100))

    def verdict(self, metric: str, value: float, no_registration: float) -> str:
        if not self._met(metric, value):
            return FAIL
        is_no_better = self._met(metric, no_registration) or np.isclose(value, no_registration, rtol=1e-3)
        return NOT_DISCRIMINATING if is_no_better else PASS

    def _met(self, metric: str, value: float) -> bool:
        limit = getattr(self, metric)
        return bool(value >= limit and value > 0 if metric in HIGHER_IS_BETTER else value <= limit)


def worst(metric: str, values: Sequence[float]) -> float:
    return float(np.min(values) if metric in HIGHER_IS_BETTER else np.max(values))
