"""The respiratory signal, breathing model and reference image of a free-breathing scan (the paper's section 2.2)."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.fields.unfold import unfold
from organmotion.io.kspace.scan import RawScan
from organmotion.prediction.breathing import (
    EXHALE_PERCENTILE,
    BreathingModel,
    coarse_box,
    displacements_along,
    fit_hysteresis_model,
    regress_fields,
    with_lag,
)
from organmotion.prediction.registering import checked_field, fine_settings, softened, stiff_settings
from organmotion.radial import respiration, slow
from organmotion.radial.gridding import coil_spectra, grid_coils
from organmotion.radial.sorting import hysteresis_bins, shallow_and_deep, subsampled
from organmotion.radial.store import SpokeStore
from organmotion.registration.bspline.engine import BSplineSeries

_LONGEST_LIKELY_BREATH_S = 6  # 2.5 times a quick breath of 2.4 s
_LONGEST_SURE_TR_S = 0.006  # 2.5 times the shortest TR of a radial scan
LAG_S = 0.3
LEAST_SCAN_S = 60.0
LEAST_SPOKES = 300
LEAST_SLICES = 8
REFERENCE_BLOCKS = 4
LEAST_BREATH_MM = 1.0
NOTHING_BREATHES = f"Nothing in it moves by {LEAST_BREATH_MM:g} mm or more. Give a scan taken in free breathing."
_MAP_SPOKES = 377
_REST_SHARE, _REST_SPOKES = 0.35, 500
_MOVING_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class Bins:
    """Spokes sorted by breathing state, and the DVF from exhale to the image of each bin."""

    spokes: list[Array]
    fields: list[Field]
    tissue: Mask
    """The bright voxels of the DVFs' grid. Unlike a body mask it leaves out lungs and gas, where DIR is unreliable."""

    def means(self, values: Array) -> Array:
        return np.array([values[spokes].mean(axis=0) for spokes in self.spokes])

    def periods_s(self, times_s: Array) -> Array | None:
        """Each bin's mean time, if they differ enough to show a trend."""
        means_s = self.means(times_s)
        return means_s if np.ptp(means_s[:-1]) > np.ptp(times_s) / 3 else None

    def model(self, store: SpokeStore, maps: Array, weights: Array) -> BreathingModel:
        fitted = fit_hysteresis_model(self.fields, self.means(weights), self.periods_s(np.array(store.times_s)))
        return refined(fitted, store, maps, weights)


@dataclass(frozen=True, eq=False)
class ScanBreathing:
    """A scan's respiratory signal in mm, and the models fitted to it. The arrays have a row for each spoke."""

    times_s: Array
    depths_mm: Array
    centre: respiration.CentreModel
    bins: Bins
    readout: Array
    model: BreathingModel

    @property
    def weights(self) -> Array:
        return with_lag(self.times_s, self.depths_mm, LAG_S)

    @property
    def is_still(self) -> bool:
        return bool(np.percentile(self.depths_mm, 95) < LEAST_BREATH_MM)


def why_no_breathing(scan: RawScan, spokes: range) -> str | None:
    if (n_slices := scan.encoding.grid.size[2]) < LEAST_SLICES:
        return f"Breathing needs a stack of {LEAST_SLICES} slices or more, and this has {n_slices}."
    if not scan.interval_s:
        return "Its spokes have no times: give `spoke_interval_s`."
    if len(spokes) < LEAST_SPOKES or len(spokes) * scan.interval_s < LEAST_SCAN_S:
        return (
            f"The scan is too short: {len(spokes)} spokes in {len(spokes) * scan.interval_s:.0f} s are in range, and "
            f"breathing needs {LEAST_SPOKES} spokes and {LEAST_SCAN_S:.0f} s. Give a longer scan, or a later `until_s`."
        )
    return None


def check_pace(scan: RawScan, times_s: Array, depths_mm: Array) -> None:
    """Refuse a scan whose TR and breaths are too long: its time stamps may be in 1 ms, not the assumed 2.5 ms."""
    is_doubtful = scan.is_tick_assumed and scan.interval_s / len(scan.encoding.acquired) > _LONGEST_SURE_TR_S
    if is_doubtful and (breath_s := _usual_breath_s(times_s, depths_mm)) > _LONGEST_LIKELY_BREATH_S:
        raise InputError(
            f"{scan.path} does not state the unit of its time stamps, and at 2.5 ms a breath would last "
            f"{breath_s:.0f} s. Give the unit with `tick_ms`."
        )


def _usual_breath_s(times_s: Array, depths_mm: Array) -> float:
    """The lower quartile of the times between inhales: pauses and missed shallow breaths do not lengthen it."""
    from scipy.signal import find_peaks  # slow to import

    peaks = find_peaks(depths_mm, prominence=0.2 * np.ptp(np.percentile(depths_mm, (5, 95))))[0]
    return float(np.percentile(np.diff(times_s[peaks]), 25)) if len(peaks) > 1 else 0.0


def load_spokes(scan: RawScan, spokes: range, store: SpokeStore, progress: Progress) -> tuple[Array, Array]:
    """Put the spokes in `store`, and return their centre profiles and angles."""
    profiles, angles_rad = [], []
    for spoke in map(scan.spoke, spokes):
        store.add(spoke)
        profiles.append(store.calibration.centre_profile(spoke))
        angles_rad.append(spoke.angle_rad)
        if len(profiles) % 50 == 0:
            progress.advance(len(profiles) / len(spokes))
    return np.array(profiles), np.array(angles_rad)


def measure_coils(store: SpokeStore) -> Array:
    """The low frequencies of each coil's image, from the first spokes, for `coil_maps`."""
    return coil_spectra(grid_coils(store.views(np.arange(min(len(store.times_s), _MAP_SPOKES)))))


def register_bins(store: SpokeStore, maps: Array, signal: Array, spokes: list[Array], progress: Progress) -> Bins:
    grid = store.calibration.encoding.grid
    resting = subsampled(np.argsort(signal)[: int(_REST_SHARE * len(signal))], _REST_SPOKES)
    rest = softened(Image(store.image(resting, maps), grid))
    series = BSplineSeries(rest, stiff_settings(grid), reference_is="fixed")
    fields = []
    for own in progress.steps(spokes):
        result = series.register(softened(Image(store.image(own, maps), grid)))
        fields.append(checked_field(result, "a breathing state").crop(coarse_box(grid)))
    coarse = rest.array[coarse_box(grid)]
    return Bins(spokes, fields, coarse > 0.25 * np.percentile(coarse, 99))


def find_breathing(
    store: SpokeStore, maps: Array, profiles: Array, angles_rad: Array, progress: Progress
) -> ScanBreathing:
    """Sort by a rough signal, register the bins, and then calibrate the signal in mm against those registrations."""
    times_s = np.array(store.times_s)
    centre = respiration.fit_centre_model(profiles, angles_rad, float(np.median(np.diff(times_s))))
    scores = centre.split(profiles, angles_rad)[0]
    rough = centre.rough_signal(scores)
    rough *= np.copysign(1, rough.mean() - np.median(rough))
    bins = register_bins(store, maps, rough, hysteresis_bins(rough), progress)

    mode = regress_fields(bins.fields, bins.means(with_lag(times_s, rough, LAG_S)))[1]
    sizes = np.linalg.norm(mode, axis=-1)
    moving = bins.tissue & (sizes >= _MOVING_SHARE * np.percentile(sizes[bins.tissue], 95))
    mode *= -np.copysign(1, mode[moving][:, 2].mean())  # breathing in moves the organs toward the feet
    readout = respiration.fit_readout(scores, bins.spokes, displacements_along(bins.fields, mode, moving))
    readout[-1] -= np.percentile(respiration.read_depth_mm(scores, readout), EXHALE_PERCENTILE)
    depths_mm = respiration.read_depth_mm(scores, readout)
    found = ScanBreathing(
        times_s, depths_mm, centre, bins, readout, bins.model(store, maps, with_lag(times_s, depths_mm, LAG_S))
    )
    if not found.is_still and respiration.rests_at_inhale(depths_mm):
        progress.warn(
            "The organs spend most time toward the feet, which is unusual. Check that the file's head and feet are "
            "not swapped: if they are, the reference shows inhale."
        )
    return found


def refined(model: BreathingModel, store: SpokeStore, maps: Array, weights: Array) -> BreathingModel:
    """Motion-correct the deep and the shallow spokes, register the two images, and add that DVF to the first mode.

    A bin's few spokes need a stiff registration, which underestimates motion where moving organs lie beside still ones.
    """
    sides = shallow_and_deep(weights[:, 0], slow.blocks_of(store.times_s))
    shallow_mm, deep_mm = (weights[spokes, 0].mean() for spokes in sides)
    if deep_mm - shallow_mm < LEAST_BREATH_MM:
        return model
    shallow, deep = (softened(slow.corrected_image(store, maps, own, weights[own], model.field)) for own in sides)
    left = checked_field(BSplineSeries(deep, fine_settings(deep.grid)).register(shallow), "the corrected breath")
    vectors_mm = model.vectors_mm.copy()
    vectors_mm[0] += left.crop(coarse_box(deep.grid)).vectors_mm / (deep_mm - shallow_mm)
    # Neither DVF folds, but their sum may at the deepest breath.
    deepest = weights[weights[:, 0].argmax()]
    summed = replace(model, vectors_mm=vectors_mm).field(deepest)
    mended = unfold(Field(summed.vectors_mm.copy(), summed.grid))
    vectors_mm[0] += (mended.vectors_mm - summed.vectors_mm) / deepest[0]
    return replace(model, vectors_mm=vectors_mm)


def slow_blocks(store: SpokeStore, maps: Array, breathing: ScanBreathing) -> Iterator[slow.Block]:
    """The motion-corrected blocks of the slow series, each computed when it is asked for."""
    numbers = slow.blocks_of(breathing.times_s)
    weights = breathing.weights
    for own in (np.flatnonzero(numbers == number) for number in np.unique(numbers)):
        yield slow.corrected_block(store, maps, own, weights[own], breathing.model.field)


def make_reference(first_blocks: Sequence[slow.Block], grid: Grid) -> Image:
    """The anatomy at exhale at the start of the scan, from its first `REFERENCE_BLOCKS`.

    The first slow state shows the gut as it lay some 24 s later, so it is warped back at the early rate of drift.
    """
    time_s, first = slow.slow_state(first_blocks, first_blocks[0].number, slow.HALF_WINDOW_BLOCKS, grid)
    (early_s, early), (late_s, late) = (
        slow.slow_state(half, half[0].number, np.inf, grid) for half in (first_blocks[:2], first_blocks[2:])
    )
    drift = checked_field(
        BSplineSeries(softened(late), stiff_settings(grid)).register(softened(early)), "the first minute"
    )
    indices = grid.to_index(grid.points_mm() + drift.vectors_mm * time_s / (late_s - early_s))
    return Image(ndimage.map_coordinates(first.array, np.moveaxis(indices, -1, 0)[::-1], mode="nearest"), grid)


def slow_series(blocks: Iterable[slow.Block], grid: Grid) -> Iterator[tuple[float, Image]]:
    """A time and an image for each block. Only a window of blocks is kept."""
    window: deque[slow.Block] = deque(maxlen=2 * slow.HALF_WINDOW_BLOCKS + 1)
    centres: deque[int] = deque()
    for block in blocks:
        window.append(block)
        centres.append(block.number)
        if len(centres) > slow.HALF_WINDOW_BLOCKS:
            yield slow.slow_state(window, centres.popleft(), slow.HALF_WINDOW_BLOCKS, grid)
    yield from (slow.slow_state(window, centre, slow.HALF_WINDOW_BLOCKS, grid) for centre in centres)
