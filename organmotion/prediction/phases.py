"""A breathing model from the phases of a 4D scan."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.fields.shrink import shrink
from organmotion.prediction.breathing import BreathingModel, coarse_box, regress_fields
from organmotion.prediction.plane import PlaneMatcher
from organmotion.registration import volumes
from organmotion.registration.bspline.engine import BSplineSeries
from organmotion.registration.sliding_region import find_sliding_region
from organmotion.signals.pca import fit_pca

LAG_S = 0.3
_MOVING_PERCENTILE = 90
_ONE_SPLINE = replace(volumes.SETTINGS, bending_weight=2.5)
"""For a scan without sliding: the bending weight that the engine gives each side of a sliding border."""


def register_phases(
    phases: Sequence[Image], reference: int, sliding_region: Image | None, progress: Progress
) -> list[Field]:
    """The forward DVF to each phase, on a coarse grid. Each DIR starts from the DVF of its neighbour."""
    grid = phases[reference].grid.crop(coarse_box(phases[reference].grid))
    small = [shrink(phase, volumes.VOXEL_MM) for phase in phases]
    farthest = max(small, key=lambda phase: np.abs(phase.array - small[reference].array).mean())
    region = sliding_region or find_sliding_region(small[reference], [farthest], volumes.GRID_SPACING_MM)
    series = BSplineSeries(small[reference], volumes.SETTINGS if region else _ONE_SPLINE, sliding_region=region)
    fields, starts = {reference: Field.zero(grid)}, {reference: np.zeros(series.space.shape, np.float32)}
    steps = [way * step for step in range(1, len(phases)) for way in (1, -1)][: len(phases) - 1]
    for step in progress.steps(steps):
        number, before = (reference + step) % len(phases), (reference + step - np.sign(step)) % len(phases)
        starts[number] = volumes.registered(series, small, number, starts[before])
        fields[number] = volumes.forward_field(series.space, starts[number], grid)
    return [fields[number] for number in range(len(phases))]


def depths_of_fields(fields: Sequence[Field], reference: int, body: Mask) -> Array:
    """Each phase's depth, as its score on the DVFs' leading PCA mode, in mm of the tissue that moves most."""
    samples = np.stack([field.vectors_mm[body].ravel() for field in fields])
    leading = fit_pca(samples, 1)
    mode = leading.axes[0].reshape(-1, 3)
    sizes = np.linalg.norm(mode, axis=1)
    most = sizes >= np.percentile(sizes, _MOVING_PERCENTILE)
    depths_mm = leading.scores(samples)[:, 0] * np.copysign(sizes[most].mean(), -mode[most, 2].sum())  # inhale is down
    if np.ptp(depths_mm) < volumes.LEAST_TRAVEL_MM:
        raise InputError(volumes.NO_MOTION)
    return depths_mm - depths_mm[reference]


def depths_in_plane(phases: Sequence[Image], reference: int, plane: Grid, breathing: BreathingModel) -> Array:
    """Each phase's depth, measured in its cut in an upright `plane` in the same way as in a cine's frame."""
    air = float(phases[reference].array[::4, ::4, ::4].min())
    cuts = np.array([phase.on(plane, outside=air).array[0] for phase in phases])
    matcher = PlaneMatcher.learn(Image(cuts[reference][None], plane), np.zeros(2), cuts, breathing)
    depths_mm = np.array([matcher.measure(cut)[0] for cut in cuts])
    return depths_mm - depths_mm[reference]


def fit_phase_model(
    fields: Sequence[Field], reference: int, depths_mm: Array, period_s: float
) -> tuple[BreathingModel, Array, float]:
    """The regression of the DVFs on depth and hysteresis, each phase's weights, and the reference's own hysteresis.

    Phases have no clock times, so the depth a moment earlier is interpolated as if their cycle took `period_s`.
    """
    times_s = np.linspace(0, period_s, len(fields) + 1)
    loop = CubicSpline(times_s, np.r_[depths_mm, depths_mm[0]], bc_type="periodic")
    lags_mm = loop(times_s[:-1] - LAG_S) - depths_mm
    weights = np.column_stack([depths_mm, lags_mm - lags_mm[reference]])
    vectors_mm = regress_fields(fields, weights)[1:]
    return BreathingModel(fields[0].grid, vectors_mm), weights, float(lags_mm[reference])
