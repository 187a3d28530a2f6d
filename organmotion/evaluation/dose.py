"""Direct dose mapping, and the measures of its error. NaN is dose that is unknown, which is not 0 Gy."""

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Dose, Image
from organmotion.evaluation.dose_limits import DoseMeasure
from organmotion.fields.warp import warp_image

_INDICES = {name.lower(): DoseMeasure.parse(name) for name in ("Dmax", "D0.5cc", "Dmean")}
_DVH_STEPS = 200


def mapped_dose(dose: Image, forward: Field, grid: Grid | None = None) -> Image:
    """What the tissue of each voxel of `grid`, or the field, receives once displaced: dose(x + forward(x))."""
    return warp_image(Dose(dose.array.astype(np.float32, copy=False), dose.grid), forward, grid)


def whole_cycle_weights(times_s: Array, cycle_s: float) -> Array:
    """Time weights of evenly spaced states, over the whole cycles that they span. A part would bias the dose."""
    step_s = times_s[1] - times_s[0]
    span_s = max(np.floor(step_s * len(times_s) / cycle_s + 1e-6), 1) * cycle_s
    shares = np.clip(span_s - (times_s - times_s[0]), 0, step_s)
    return shares / shares.sum()


def warping_errors(estimate_gy: Array, truth_gy: Array, threshold_gy: float) -> dict[str, float]:
    """Dose-warping error (DWE) where both are known: in Gy, and in % of the local true dose above the threshold."""
    known = np.isfinite(estimate_gy) & np.isfinite(truth_gy)
    scores: dict[str, float] = {}
    truth_gy = truth_gy[known].astype(float)
    errors_gy = estimate_gy[known] - truth_gy
    if (counted := truth_gy >= threshold_gy).any():
        percents = 100 * errors_gy[counted] / truth_gy[counted]
        scores |= {"dwe_mean_percent": float(np.abs(percents).mean()), "dwe_bias_percent": float(percents.mean())}
    if known.any():
        sizes_gy = np.abs(errors_gy)
        scores |= {"dose_error_mean_gy": float(sizes_gy.mean()), "dose_error_max_gy": float(sizes_gy.max())}
    return scores | {"dose_unknown_percent": float(100 * np.mean(~known))}


def index_changes(estimate_gy: Array, truth_gy: Array, voxel_mm3: float) -> dict[str, float]:
    """The estimate's Dmax, D0.5cc and mean dose, and by how much each exceeds the true one, where both are known."""
    known = np.isfinite(estimate_gy) & np.isfinite(truth_gy)
    if not known.any():
        return {}
    scores = {}
    for name, measure in _INDICES.items():
        estimated, true = (measure.of(doses_gy[known], voxel_mm3) for doses_gy in (estimate_gy, truth_gy))
        scores |= {f"{name}_gy": estimated, f"{name}_change_gy": estimated - true}
    return scores


def dose_volume_histogram(doses_gy: Array, top_gy: float, voxel_mm3: float | None = None) -> list[tuple[float, float]]:
    """Cumulative DVH: doses from 0 to the top, each with the volume that is known to receive at least that.

    The volume is in cm³ if `voxel_mm3` is given, and else in % of the voxels whose dose is known.
    """
    levels_gy, known = np.linspace(0, top_gy, _DVH_STEPS + 1), np.sort(doses_gy[np.isfinite(doses_gy)])
    if not known.size:
        return []
    counts = known.size - np.searchsorted(known, levels_gy)
    volumes = counts * voxel_mm3 / 1000 if voxel_mm3 else 100 * counts / known.size
    return list(zip(levels_gy.tolist(), volumes.tolist(), strict=True))
