"""Simulated gating, and the flags that close the gate. It drives no hardware."""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array, bounding_box
from organmotion.core.image import Image
from organmotion.prediction.model import MotionModel
from organmotion.prediction.settings import ForecastSettings, GateSettings
from organmotion.prediction.sources.base import BreathingSource, Measurement
from organmotion.signals.flags import raised_flags
from organmotion.signals.forecast import GAP_IN_INTERVALS

STALE_IN_INTERVALS = 2
"""A forecast governs the beam until the next, and for no more than this many sample intervals."""
POINT_STEP = 3
"""Every third of the target's sample points is tested against the boundary."""
RANGE_MARGIN = 0.1
"""A depth is flagged once it is beyond the known range by this share of a breath."""
_FLAG_LASTS_S = 1.0
_SUDDEN_IN_INTERVALS = 3.0
_HELD_S, _HELD_SHARE = 4.0, 0.15


class TargetForecast(NamedTuple):
    points_mm: Array
    """Every `POINT_STEP`th of the target's sample points, where it is forecast."""
    shift_mm: Array
    """Of its centroid, from the reference."""
    reach_mm: Array
    """From each point to one end of the 95% interval of the forecast breath. The other end lies opposite."""
    steady_mm: float
    """The 95% radius of the other errors, which have no known direction. Both are 0 if no interval is stated."""


class GateDecision(NamedTuple):
    flags: tuple[str, ...]
    outside_percent: float
    """Of the target, at the least favourable place in its interval. NaN without a target."""
    is_open: bool
    stale_after_s: float


class Gatekeeper:
    """Flags each forecast of one stream, and decides whether the gate is open."""

    def __init__(self, model: MotionModel, settings: ForecastSettings, source: BreathingSource) -> None:
        target = model.settings.target
        self._gate = None if target is None else Gate(model.structures.mask(target), settings)
        self._monitor, self._flags = FlagMonitor(model, source.range_mm), source.flags
        self._lasts_s = STALE_IN_INTERVALS * model.interval_s

    def decide(
        self, now_s: float, measurement: Measurement, surprise: float, target: TargetForecast | None
    ) -> GateDecision:
        """`measurement.unknown` has the drift source's reasons too. `surprise` is that of `SignalForecast`."""
        raised = self._monitor.update(now_s, measurement.depth_mm, unknown=measurement.unknown, miss_ratio=surprise)
        flags = tuple(flag for flag in raised if flag in self._flags)
        if not self._gate or not target:
            return GateDecision(flags, np.nan, False, now_s + self._lasts_s)
        ends_mm = np.stack([target.points_mm - target.reach_mm, target.points_mm + target.reach_mm])
        outside_percent = self._gate.outside_percent(ends_mm, target.steady_mm).max()
        is_open = not flags and not measurement.unknown and bool(self._gate.admits(outside_percent))
        return GateDecision(flags, float(outside_percent), is_open, now_s + self._lasts_s)


class Gate:
    """A boundary around the target as it lies in the reference."""

    def __init__(self, target: Image, settings: GateSettings) -> None:
        spacing_mm = np.array(target.grid.spacing_mm[::-1])
        near = target.crop(bounding_box(target.array, np.ceil(settings.margin_mm / spacing_mm).astype(int) + 3) or ())
        outside, inside = (ndimage.distance_transform_edt(mask, spacing_mm) for mask in (~near.array, near.array))
        half_voxel_mm = spacing_mm.min() / 2
        signed_mm = np.where(near.array, half_voxel_mm - inside, outside - half_voxel_mm)
        self.beyond_mm = Image((signed_mm - settings.margin_mm).astype(np.float32), near.grid)
        self._allowed_percent = settings.allowed_outside_percent

    def outside_percent(self, points_mm: Array, uncertainty_mm: float = 0.0) -> Array:
        """The share of points [..., point, 3] that lie outside the boundary, or within `uncertainty_mm` of it."""
        return 100 * (self.beyond_mm.at(points_mm, outside=1) > -uncertainty_mm).mean(axis=-1)

    def admits(self, outside_percent: Array) -> Array:
        return outside_percent <= self._allowed_percent


class FlagMonitor:
    """Raises the flags of each forecast. A flag stays up for a second after its cause.

    Depths outside `range_mm` are flagged. By default that is the range seen in training.
    """

    def __init__(self, model: MotionModel, range_mm: Array | None = None) -> None:
        margin_mm = RANGE_MARGIN * model.breath_mm
        trained_mm = model.depths_mm.min() - margin_mm, model.depths_mm.max() + margin_mm
        self._lowest_mm, self._highest_mm = trained_mm if range_mm is None else range_mm
        self._still_mm, self._gap_s = _HELD_SHARE * model.breath_mm, GAP_IN_INTERVALS * model.interval_s
        self._recent_mm: deque[float] = deque(maxlen=max(round(_HELD_S / model.interval_s), 2))
        self._last_s = -np.inf
        self._raised_s: dict[str, float] = {}

    def update(self, time_s: float, depth_mm: float, *, unknown: tuple[str, ...], miss_ratio: float) -> tuple[str, ...]:
        """`miss_ratio` is the depth's distance from its forecast, over that forecast's 95% interval."""
        self._recent_mm.append(depth_mm)
        is_full = len(self._recent_mm) == self._recent_mm.maxlen
        raised = raised_flags(
            starting=time_s - self._last_s > self._gap_s,
            sudden=miss_ratio > _SUDDEN_IN_INTERVALS,
            range=not self._lowest_mm <= depth_mm <= self._highest_mm,
            held=is_full and max(self._recent_mm) - min(self._recent_mm) < self._still_mm,
        )
        self._last_s = time_s
        self._raised_s |= dict.fromkeys(raised + unknown, time_s)
        return raised_flags(**{flag: time_s - last_s < _FLAG_LASTS_S for flag, last_s in self._raised_s.items()})


def gating_summary(times_s: Array, is_open: Array, should_be_open: Array, interval_s: float) -> dict[str, float]:
    """The duty cycle, and the time for which the beam is on while the target is outside."""
    spans_s = np.diff(times_s, append=times_s[-1] + interval_s)
    on_s = is_open * np.minimum(spans_s, STALE_IN_INTERVALS * interval_s)
    wrong_s = float(on_s[~should_be_open].sum())
    return {
        "duty_cycle_percent": float(100 * on_s.sum() / spans_s.sum()),
        "wrongly_on_s": wrong_s,
        "wrongly_on_percent": float(100 * wrong_s / on_s.sum()) if on_s.any() else 0.0,
    }
