"""The gate: open while the target, with its interval, is inside the boundary, and its position is known.

It drives no hardware.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array, bounding_box
from organmotion.core.image import Image
from organmotion.prediction.model import MotionModel
from organmotion.prediction.settings import ForecastSettings, GateSettings
from organmotion.signals.flags import closing_flags, raised_flags
from organmotion.signals.forecast import longest_gap_s

STALE_IN_INTERVALS = 2
"""A forecast governs the beam until the next, and for no more than this many sample intervals."""
POINT_STEP = 3
"""Every third of the target's sample points is tested against the boundary."""
RANGE_MARGIN = 0.25
"""A depth is noted as extrapolated once it is beyond the known range by this share of a breath."""
WIDEST_MARGIN_MM = 10.0
"""Margins up to this, or up to the gate's own, can be compared afterwards."""
_FAR_MM = 1000.0
_FLAG_LASTS_S = 1.0
_SUDDEN_IN_INTERVALS = 3.0
_HELD_SHARE, _STILL_HELD_SHARE = 0.12, 0.25
"""A hold begins once the depth stays within the first share of a breath, and ends when it leaves the second."""
_NOTED_HOLD_S = 4.0
"""In free breathing, a shorter hold is the usual pause at exhale."""


class TargetForecast(NamedTuple):
    points_mm: Array
    """Every `POINT_STEP`th of the target's sample points, where it is forecast."""
    shift_mm: Array
    """Of its centroid, from the reference."""
    radius_mm: float
    """Of its 95% interval. NaN if none is stated: then the forecast position alone is tested."""


class GateDecision(NamedTuple):
    flags: tuple[str, ...]
    outside_percent: float
    """Of the target, at the least favourable place in its interval. NaN without a target."""
    least_margin_mm: float
    """With this margin or a wider one, the gate would be open. Infinite if no margin would open it."""
    is_open: bool
    stale_after_s: float


class Gatekeeper:
    """Flags each forecast of one stream, and decides whether the gate is open."""

    def __init__(
        self, model: MotionModel, settings: ForecastSettings, flags: tuple[str, ...], range_mm: Array | None
    ) -> None:
        """`flags` and `range_mm` are those of the `BreathingSource`."""
        target, self._settings = model.settings.target, settings
        self._gate = None if target is None else Gate(model.structures.mask(target), settings)
        self._monitor = FlagMonitor(model, range_mm, settings.breath_hold_s or _NOTED_HOLD_S)
        self._flags, self._lasts_s = flags, STALE_IN_INTERVALS * model.interval_s
        # A beam that comes on sooner than the horizon would meet the target before it is inside, so the gate waits.
        self._margins_mm: deque[float] = deque(maxlen=1 + round(max(-settings.late_s[0], 0) / model.interval_s))

    def decide(
        self, now_s: float, depth_mm: float, unknown: tuple[str, ...], surprise: float, target: TargetForecast | None
    ) -> GateDecision:
        """`unknown` are the sources' reasons to doubt the position. `surprise` is that of `SignalForecast`."""
        raised = self._monitor.update(now_s, depth_mm, unknown=unknown, miss_ratio=surprise)
        flags = tuple(flag for flag in raised if flag in self._flags or flag in unknown)
        if not self._gate or not target:
            return GateDecision(flags, np.nan, np.inf, False, now_s + self._lasts_s)
        distances_mm = self._gate.distances_mm(self._gate.places_mm(target))
        awaits_hold = self._settings.breath_hold_s and "held" not in raised
        is_barred = closing_flags(flags) or awaits_hold
        self._margins_mm.append(np.inf if is_barred else float(self._gate.least_margin_mm(distances_mm).max()))
        least_mm, margin_mm = max(self._margins_mm), self._settings.margin_mm
        outside_percent = 100 * float((distances_mm > margin_mm).mean(axis=-1).max())
        return GateDecision(flags, outside_percent, least_mm, least_mm <= margin_mm, now_s + self._lasts_s)


class Gate:
    """A boundary around the target as it lies in the reference."""

    def __init__(self, target: Image, settings: GateSettings) -> None:
        grid, self._settings = target.grid, settings
        spacing_mm, is_thick = np.array(grid.spacing_mm[::-1]), np.array(grid.size) > 1
        reach = np.ceil(max(settings.margin_mm, WIDEST_MARGIN_MM) / spacing_mm).astype(int) + 3
        near = target.crop(bounding_box(target.array, reach) or ())
        outside, inside = (ndimage.distance_transform_edt(mask, spacing_mm) for mask in (~near.array, near.array))
        half_voxel_mm = spacing_mm[is_thick[::-1]].min() / 2
        signed_mm = np.where(near.array, half_voxel_mm - inside, outside - half_voxel_mm)
        self._signed_mm = Image(signed_mm.astype(np.float32), near.grid)
        # In one slice, the interval lies in the plane.
        seen = (grid.axes / np.linalg.norm(grid.axes, axis=0))[:, is_thick]
        points_mm = near.grid.points_mm(near.array) @ seen
        points_mm -= points_mm.mean(axis=0)
        self._principal_axes = (seen @ np.linalg.eigh(points_mm.T @ points_mm).eigenvectors).T

    @property
    def beyond_mm(self) -> Image:
        """The distance outside the boundary. It is negative inside."""
        return Image(self._signed_mm.array - np.float32(self._settings.margin_mm), self._signed_mm.grid)

    def places_mm(self, target: TargetForecast) -> Array:
        """The target at the edge of its interval, as [place, point, 3]: further out, and along each of its own axes."""
        if not target.radius_mm > 0:
            return target.points_mm[None]
        axes = self._principal_axes
        outward = axes.T @ axes @ target.shift_mm
        ways = np.vstack([axes, -axes, outward / max(float(np.linalg.norm(outward)), 1e-9)])
        return target.points_mm + min(target.radius_mm, _FAR_MM) * ways[:, None]

    def distances_mm(self, points_mm: Array) -> Array:
        """From each point [..., point, 3] to the target in the reference. They are negative inside it."""
        return self._signed_mm.at(points_mm, outside=np.inf)

    def least_margin_mm(self, distances_mm: Array) -> Array:
        """The margin that leaves no more than the allowed share of the points outside, from their `distances_mm`."""
        count = distances_mm.shape[-1]
        rank = count - 1 - int(count * self._settings.allowed_outside_percent / 100)
        return np.partition(distances_mm, rank)[..., rank]


class FlagMonitor:
    """Raises the flags of each forecast. A flag stays up for a second after its cause, but for that of a hold.

    Depths outside `range_mm` are flagged. By default that is the range seen in training.
    """

    def __init__(self, model: MotionModel, range_mm: Array | None = None, hold_s: float = _NOTED_HOLD_S) -> None:
        margin_mm, self._breath_mm = RANGE_MARGIN * model.breath_mm, model.breath_mm
        trained_mm = model.depths_mm.min() - margin_mm, model.depths_mm.max() + margin_mm
        self._lowest_mm, self._highest_mm = trained_mm if range_mm is None else range_mm
        self._gap_s = longest_gap_s(model.interval_s)
        self._recent_mm: deque[float] = deque(maxlen=max(round(hold_s / model.interval_s), 1) + 1)
        self._last_s, self._is_held = -np.inf, False
        self._raised_s: dict[str, float] = {}

    def update(self, time_s: float, depth_mm: float, *, unknown: tuple[str, ...], miss_ratio: float) -> tuple[str, ...]:
        """`miss_ratio` is the depth's distance from its forecast, over that forecast's 95% interval."""
        if is_starting := time_s - self._last_s > self._gap_s:
            self._recent_mm.clear()
        self._recent_mm.append(depth_mm)
        still_mm = self._breath_mm * (_STILL_HELD_SHARE if self._is_held else _HELD_SHARE)
        is_full = len(self._recent_mm) == self._recent_mm.maxlen
        self._last_s, self._is_held = time_s, is_full and max(self._recent_mm) - min(self._recent_mm) < still_mm
        raised = raised_flags(
            starting=is_starting,
            sudden=miss_ratio > _SUDDEN_IN_INTERVALS,
            range=not self._lowest_mm <= depth_mm <= self._highest_mm,
        )
        self._raised_s |= dict.fromkeys(raised + unknown, time_s)
        lasting = {flag: time_s - last_s < _FLAG_LASTS_S for flag, last_s in self._raised_s.items()}
        return raised_flags(**lasting | {"held": self._is_held})
