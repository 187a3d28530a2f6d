"""What a simulated patient does during a radial scan: breathe, drift, and perhaps cough, shift or hold their breath."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array, Mask
from organmotion.core.checks import check_count, check_range
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.modes import Modes
from organmotion.core.motion import Motion
from organmotion.core.structures import Structures, same_organ
from organmotion.io.kspace.scan import centred_grid
from organmotion.phantom.abdomen import TUMOUR_CENTRE_MM
from organmotion.phantom.breathing import Breath, natural_breaths
from organmotion.phantom.radial_scan import MovingPatient, Scanner

GUT = ("stomach", "duodenum", "small bowel", "colon")
_TORSO_VIEW_MM = (380, 250)
_TALLEST_VIEW_MM = 260
_TYPICAL = Breath(descent_mm=12, chest_mm=3.5)
_CHEST_LAG_S = 0.35
_SHIFT_MM, _COUGH_MM = 5, 6
_DRIFT_SIGMA_MM = 35


@dataclass(frozen=True)
class Scenario:
    """The times of events count from the first spoke. At 0, the event does not happen."""

    duration_s: float = 220.0
    descent_mm: float = 12.0
    """Of the diaphragm, in a typical breath."""
    drift_mm: float = 5.0
    """How far the gut has moved by the end, on average."""
    cough_s: float = 0.0
    shift_s: float = 0.0
    """When the whole patient moves 5 mm to their left."""
    hold_s: float = 0.0
    """When the breath stops where it is, for `hold_for_s`."""
    hold_for_s: float = 12.0
    matrix: int = 80
    slices: int = 44
    coils: int = 4
    spoke_interval_s: float = 0.17
    kz_share: float = 1.0
    """Below 1, the first partitions are not acquired."""
    noise: float = 0.015
    """In a fully sampled image, as a share of the brightest tissue."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("cough_s", "shift_s", "hold_s"):
            check_range(name, getattr(self, name), 0, self.duration_s)
        ranges = {"duration_s": (1, 3600), "descent_mm": (0, 40), "drift_mm": (0, 15), "hold_for_s": (1, 120)}
        for name, limits in (ranges | {"spoke_interval_s": (0.05, 1), "kz_share": (0.6, 1), "noise": (0, 1)}).items():
            check_range(name, getattr(self, name), *limits)
        for name, limits in {"matrix": (16, 320), "slices": (8, 128), "coils": (1, 32), "seed": (0, 2**32)}.items():
            check_count(name, getattr(self, name), *limits)

    @property
    def times_s(self) -> Array:
        return np.round(np.arange(0, self.duration_s, self.spoke_interval_s), 6)

    @property
    def scanner(self) -> Scanner:
        return Scanner(self.coils, self.spoke_interval_s, self.noise, kz_share=self.kz_share, seed=self.seed)


def field_of_view(scenario: Scenario, around: Grid | None = None) -> Grid:
    """An axial slab over a volume, or over the built-in torso's upper abdomen."""
    centre_mm, (width_mm, height_mm) = np.array([0, 0, TUMOUR_CENTRE_MM[2] - 22]), _TORSO_VIEW_MM
    if around:
        extent_mm = np.ptp(around.corners_mm, axis=0)
        centre_mm, width_mm, height_mm = around.centre_mm, 1.1 * max(extent_mm[:2]), min(extent_mm[2], _TALLEST_VIEW_MM)
    pixel_mm, size = width_mm / scenario.matrix, (scenario.matrix, scenario.matrix, scenario.slices)
    return centred_grid(size, (pixel_mm, pixel_mm, height_mm / scenario.slices), centre_mm, np.eye(3))


def as_signal(image: Image, grid: Grid) -> Image:
    """Any volume as an MR signal on `grid`: never negative, and 0 in air. A CT is windowed for soft tissue."""
    values = image.array.astype(np.float32)
    if values.min() < -800:
        values = np.interp(values, (-600, -120, -30, 120, 500), (0, 0.15, 0.25, 1, 0.3)).astype(np.float32)
    sigmas = np.maximum(min(grid.spacing_mm) / np.array(image.grid.spacing_mm[::-1]) - 1, 0) / 2
    return Image(ndimage.gaussian_filter(values.clip(min=0), sigmas), image.grid).on(grid)


def moving_patient(
    rest: Image,
    structures: Structures,
    scenario: Scenario,
    *,
    is_torso: bool,
    trace: tuple[Array, Array] | None = None,
    peristalsis: Motion | None = None,
) -> MovingPatient:
    """`trace` is (times in s, values), with inhale upward. It is scaled to `descent_mm`."""
    grid, times_s = rest.grid, scenario.times_s
    if is_torso:
        breaths = (Breath(_TYPICAL.descent_mm, 0), Breath(0, _TYPICAL.chest_mm))
        descent, chest = (
            breath.backward(grid).vectors_mm / (breath.descent_mm + breath.chest_mm) for breath in breaths
        )
    else:
        descent, chest = _breathing_of_any_body(rest)
    sideways = np.broadcast_to(np.array([-1.0, 0, 0]), descent.shape)
    vectors_mm = np.stack([descent, chest, _gut_drift(structures, scenario.seed), sideways], dtype=np.float32)
    shifts_mm = _SHIFT_MM * _smooth_step((times_s - scenario.shift_s) / 0.5) * bool(scenario.shift_s)
    drifts_mm = scenario.drift_mm * (times_s / scenario.duration_s) ** 1.25
    weights = np.column_stack([*_breaths_mm(scenario, trace), drifts_mm, shifts_mm])
    modes = Modes(grid, (tuple(slice(0, count) for count in grid.shape),), (vectors_mm,), weights)
    return MovingPatient(rest, times_s, modes, peristalsis)


def _breaths_mm(scenario: Scenario, trace: tuple[Array, Array] | None) -> tuple[Array, Array]:
    """The diaphragm's descent and the chest's rise."""
    clock_s, chest_share = scenario.times_s, _TYPICAL.chest_mm / _TYPICAL.descent_mm
    if scenario.hold_s:
        clock_s = clock_s - (clock_s - scenario.hold_s).clip(0, scenario.hold_for_s)
    if trace is None:
        breaths = natural_breaths(clock_s, descent_mm=1, chest_mm=1, seed=scenario.seed)
        depths, chests = np.array([(breath.descent_mm, breath.chest_mm) for breath in breaths]).T
    else:
        from scipy.interpolate import PchipInterpolator

        recorded_s, (low, high) = trace[0] - trace[0][0], np.percentile(trace[1], (5, 95))
        if recorded_s[-1] < clock_s[-1] or low == high:
            raise InputError(f"The trace is flat, or shorter ({recorded_s[-1]:.0f} s) than the scan. Lower duration_s.")
        depth_at = PchipInterpolator(recorded_s, (trace[1] - low) / (high - low))
        depths, chests = depth_at(clock_s), depth_at((clock_s - _CHEST_LAG_S).clip(min=0))
    since_s = (scenario.times_s - scenario.cough_s).clip(0, 1.2) * bool(scenario.cough_s)
    cough_mm = _COUGH_MM * np.sin(2 * np.pi * since_s / 0.8) * (1 - (since_s / 1.2) ** 2)
    return scenario.descent_mm * depths + cough_mm, chest_share * scenario.descent_mm * chests


def _breathing_of_any_body(rest: Image) -> tuple[Array, Array]:
    """Backward fields for 1 mm: all but the body's wall descends, most at the top, and its front rises."""
    grid = rest.grid
    body = ndimage.binary_fill_holes(rest.array > 0.1 * np.percentile(rest.array, 99), axes=(1, 2))
    depth_mm = np.array([ndimage.distance_transform_edt(plane, grid.spacing_mm[0]) for plane in body])
    z, y, _ = np.indices(grid.shape) / np.reshape(grid.shape, (3, 1, 1, 1))
    inside, nothing = ndimage.gaussian_filter(_smooth_step((depth_mm - 12) / 16), 1), np.zeros(grid.shape)
    return np.stack([nothing, nothing, inside * (0.5 + 0.5 * z)], -1), np.stack(
        [nothing, (1.5 - 2 * y).clip(0, 1), nothing], -1
    )


def _gut_drift(structures: Structures, seed: int) -> Array:
    """A smooth random field around the gut, 1 mm long on average within it. The liver stays still."""
    grid = structures.grid
    per_mm = 1 / np.array(grid.spacing_mm[::-1])

    def mask(organs: tuple[str, ...]) -> Mask:
        own = [structures.mask(each).array for each in structures if any(same_organ(each.name, o) for o in organs)]
        return np.any([np.zeros(grid.shape, bool), *own], axis=0)

    gut = mask(GUT)
    if not gut.any():
        return np.zeros((*grid.shape, 3))
    near_gut, near_liver = (
        ndimage.gaussian_filter(1.0 * each, 12 * per_mm) for each in (gut, mask(("liver", "tumour")))
    )
    noise = np.random.default_rng(seed).standard_normal((*grid.shape, 3))
    field = ndimage.gaussian_filter(noise, (*_DRIFT_SIGMA_MM * per_mm, 0), mode="wrap")
    field *= (_smooth_step(4 * near_gut) * _smooth_step(1 - 1.5 * near_liver))[..., None]
    return field / np.linalg.norm(field[gut], axis=-1).mean()


def _smooth_step(values: Array) -> Array:
    return 0.5 - 0.5 * np.cos(np.pi * values.clip(0, 1))
