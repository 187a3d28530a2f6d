"""Breathing and drift from the spokes of a radial stack-of-stars scan: training, live sources, and replay.

This is the default method. `paper.py` replaces some of its steps with the published ones.
"""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from organmotion.anatomy.belonging import check_belongs
from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, RegistrationError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.kspace.scan import Encoding, RawScan, Spoke
from organmotion.prediction import reconstruction
from organmotion.prediction.breathing import LaggedDepth, with_lag
from organmotion.prediction.drift import MOST_STATES, DriftLine, DriftState, fit_line
from organmotion.prediction.model import MotionModel, model_errors_mm
from organmotion.prediction.registering import DriftRegistration, fine_settings
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.settings import PredictorSettings
from organmotion.prediction.sources.base import (
    BreathingSource,
    DriftSource,
    DriftUpdate,
    Measurement,
    Recording,
    ReplayLog,
    Retrospective,
)
from organmotion.radial import respiration, slow
from organmotion.radial.calibration import Calibration, calibrate
from organmotion.radial.gridding import coil_maps
from organmotion.radial.sorting import hysteresis_bins
from organmotion.radial.store import SpokeStore
from organmotion.runs.scratch import Scratch

UPDATE_DELAY_S = 5.0
"""A drift update takes effect this long after the end of its block of spokes."""
_LEAST_BLOCK_SHARE = 0.3
_MOST_PENDING_UPDATES = 3


@dataclass(frozen=True, eq=False)
class SpokeReader:
    """What training has learnt about reading spokes: the coils, and the depth of breath from the centre of k-space."""

    calibration: Calibration
    coil_spectra: Array
    centre: respiration.CentreModel
    readout: Array

    @classmethod
    def of(cls, encoding: Encoding, arrays: Mapping[str, Array]) -> Self:
        """The inverse of `arrays`."""
        centre = respiration.CentreModel(*(arrays[field.name] for field in fields(respiration.CentreModel)))
        calibration = Calibration(encoding, arrays["mixing"], arrays["delay_samples"])
        return cls(calibration, arrays["coil_spectra"], centre, arrays["readout"])

    @property
    def arrays(self) -> dict[str, Array]:
        calibration = {"mixing": self.calibration.mixing, "delay_samples": self.calibration.delay_samples}
        return calibration | vars(self.centre) | {"coil_spectra": self.coil_spectra, "readout": self.readout}

    @cached_property
    def maps(self) -> Array:
        return coil_maps(self.coil_spectra, self.calibration.encoding)

    def read(self, spoke: Spoke) -> tuple[float, Array]:
        """The depth in mm, and the part of the spoke's centre that the training's components leave unexplained."""
        scores, residual = self.centre.split(self.calibration.centre_profile(spoke), np.array(spoke.angle_rad))
        return float(respiration.read_depth_mm(scores, self.readout)), residual


class TrainingSpokes(NamedTuple):
    store: SpokeStore
    angles_rad: Array
    reader: SpokeReader
    breathing: reconstruction.ScanBreathing
    reference: Image


class RadialFit(NamedTuple):
    model: MotionModel
    check: RegistrationCheck
    arrays: Mapping[str, Array]
    """What the live sources need."""


@contextmanager
def training_spokes(
    scan: RawScan, spokes: range, structures: Structures, progress: Progress, until: float
) -> Iterator[TrainingSpokes]:
    """Read the spokes, find their respiratory signal, and reconstruct the reference. `until` is of the progress."""
    if reason := reconstruction.why_no_breathing(scan, spokes):
        raise InputError(f"{scan.path}: {reason}")
    scratch = Scratch()
    with SpokeStore(calibrate(scan, spokes), scratch.folder) as store:
        with progress.stage("Reading the spokes", until=0.3 * until):
            profiles, angles_rad = reconstruction.load_spokes(scan, spokes, store, progress)
            coil_spectra = reconstruction.measure_coils(store)
            maps = coil_maps(coil_spectra, scan.encoding)
        with progress.stage("Registering breathing states", until=0.9 * until):
            found = reconstruction.find_breathing(store, maps, profiles, angles_rad, progress)
        if found.is_still:
            raise InputError(f"{scan.path}: {reconstruction.NOTHING_BREATHES}")
        reconstruction.check_pace(scan, found.times_s, found.depths_mm)
        with progress.stage("Making the reference", until=until):
            blocks = islice(reconstruction.slow_blocks(store, maps, found), reconstruction.REFERENCE_BLOCKS)
            reference = reconstruction.make_reference(list(blocks), scan.encoding.grid)
        check_belongs(structures, reference)
        reader = SpokeReader(store.calibration, coil_spectra, found.centre, found.readout)
        vars(reader)["maps"] = maps
        yield TrainingSpokes(store, angles_rad, reader, found, reference)


def train_on_spokes(
    scan: RawScan, spokes: range, structures: Structures, settings: PredictorSettings, progress: Progress
) -> RadialFit:
    """The default model is the one that corrects the reconstruction for breathing: depth and hysteresis."""
    with training_spokes(scan, spokes, structures, progress, until=0.9) as (store, _, reader, found, reference):
        bins, weights = found.bins, found.bins.means(found.weights)
        deepest = weights[:, 0].argmax()
        image = Image(store.image(bins.spokes[deepest], reader.maps), reference.grid)
    periods_s = bins.periods_s(found.times_s)
    regressors = weights if periods_s is None else np.column_stack([weights, periods_s])
    errors_mm = model_errors_mm(structures, bins.fields, regressors)
    model = MotionModel(settings, reference, structures, found.model, found.times_s, found.weights, errors_mm)
    return RadialFit(model, RegistrationCheck(image, found.model.field(weights[deepest])), reader.arrays)


class SpokeSource(BreathingSource):
    """The depth of breath from the centre of k-space of the newest spoke alone."""

    def __init__(self, model: MotionModel, reader: SpokeReader, lag_s: float = 0.0) -> None:
        self.reader, self._lagged = reader, LaggedDepth(lag_s)
        self._residuals = respiration.NoveltyMeter(float(reader.centre.usual_residual), model.interval_s)

    def measure(self, sample: Spoke, time_s: float) -> Measurement:
        encoding = self.reader.calibration.encoding
        if sample.lines.shape != (shape := (len(encoding.acquired), encoding.n_coils, encoding.n_samples)):
            raise InputError(f"The model needs spokes of shape {shape}, not {sample.lines.shape}. Train on this scan.")
        depth_mm, residual = self.reader.read(sample)
        unknown = ("unfamiliar",) if self._residuals.update(residual) > 1 else ()
        return Measurement(time_s, self._lagged.weights(time_s, depth_mm), unknown)


class SlowSeriesDrift(DriftSource):
    """Drift from the slow series: after each block of spokes, a background thread makes an image and registers it."""

    half_window_blocks = 0.5
    """An image shares the spokes of the blocks within this of its centre."""

    def __init__(self, model: MotionModel, reader: SpokeReader) -> None:
        self._model, self._reader, self._registration = model, reader, self.registration(model)
        self.update_times_s: list[float] = []
        """How long each update took."""
        self._spokes: list[Spoke] = []
        self._measurements: list[Measurement] = []
        self._pending: deque[tuple[float, Future[DriftUpdate | None]]] = deque()
        self._last_update_failed = False
        self._newest_s = -np.inf  # every scan's clock starts at 0, however long ago the reference was made
        self._background = ThreadPoolExecutor(1, "organmotion-drift")
        # Only the background thread uses these.
        self._blocks: deque[slow.Block] = deque(maxlen=round(2 * self.half_window_blocks) + 1)
        self._states: deque[DriftState] = deque(maxlen=MOST_STATES)

    def registration(self, model: MotionModel) -> DriftRegistration:
        return DriftRegistration(model, fine_settings(model.reference.grid))

    def extrapolation(self, states: Sequence[DriftState]) -> DriftLine:
        return fit_line(states)

    def observe(self, sample: Spoke, measurement: Measurement) -> None:
        self._measurements.append(measurement)
        if self._spokes and (block := slow.block_of(sample.time_s)) > slow.block_of(self._spokes[0].time_s):
            if len(self._pending) < _MOST_PENDING_UPDATES:  # else the computer cannot keep up, and memory would fill
                update = self._background.submit(self._update, self._spokes, self._measurements)
                self._pending.append((slow.BLOCK_S * block + UPDATE_DELAY_S, update))
            self._spokes, self._measurements = [], self._measurements[-3:]
        self._spokes.append(sample)

    def updates(self, now_s: float) -> Iterator[DriftUpdate]:
        while self._is_due(now_s) and self._pending[0][1].done():
            try:
                update = self._pending.popleft()[1].result()
            except RegistrationError:
                self._last_update_failed = True
                continue
            if update:
                self._last_update_failed, self._newest_s = False, update.line.states[-1].time_s
                yield update

    def is_current(self, now_s: float) -> bool:
        """Not if the last update failed or is late, or the newest state is a block too old, as after a pause."""
        is_old = now_s > self._newest_s + self._delay_s + 2 * slow.BLOCK_S
        return not (self._last_update_failed or is_old or self._is_due(now_s))

    def wait(self, now_s: float) -> None:
        wait([update for due_s, update in self._pending if due_s <= now_s])

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)

    def warm_up_from_s(self, first_s: float) -> float:
        n_blocks = round(2 * self.half_window_blocks) + MOST_STATES
        return slow.BLOCK_S * (slow.block_of(max(first_s - UPDATE_DELAY_S, 0)) - n_blocks)

    def details(self) -> dict[str, Any]:
        return {"speed": {"drift_update_max_s": max(self.update_times_s, default=None), "drift_delay_s": self._delay_s}}

    @property
    def _delay_s(self) -> float:
        """From the moment that a state shows until it takes effect."""
        return (self.half_window_blocks + 0.5) * slow.BLOCK_S + UPDATE_DELAY_S

    def _is_due(self, now_s: float) -> bool:
        return bool(self._pending) and self._pending[0][0] <= now_s

    def _update(self, spokes: list[Spoke], measurements: list[Measurement]) -> DriftUpdate | None:
        """None while there are too few spokes for an image."""
        model, half_window, began = self._model, self.half_window_blocks, time.perf_counter()
        if len(spokes) * model.interval_s < _LEAST_BLOCK_SHARE * slow.BLOCK_S:
            return None
        measured_s, measured = [each.time_s for each in measurements], [each.weights for each in measurements]
        with SpokeStore(self._reader.calibration) as store:
            while spokes:
                store.add(spokes.pop(0))
            times_s, every = np.array(store.times_s), np.arange(len(store.times_s))
            weights = np.column_stack([np.interp(times_s, measured_s, mode) for mode in np.transpose(measured)])
            self._blocks.append(slow.corrected_block(store, self._reader.maps, every, weights, model.breathing.field))
        newest = self._blocks[-1].number
        if sum(block.number >= newest - 2 * half_window for block in self._blocks) < 2:
            return None
        time_s, image = slow.slow_state(self._blocks, newest - half_window, half_window, model.reference.grid)
        number = self._states[-1].number + 1 if self._states else 0
        self._states.append(DriftState(number, time_s, self._registration.measure(image)))
        update = DriftUpdate.of(model, self.extrapolation(list(self._states)))
        self.update_times_s.append(time.perf_counter() - began)
        return update


class SpokeRecording(Recording):
    kind, sample_name, warm_up_s = "prediction", "spoke", 30.0

    def __init__(self, scan: RawScan, model: MotionModel, trained: Encoding, arrays: Mapping[str, Array]) -> None:
        given = scan.encoding
        shapes = {(each.n_coils, each.n_samples, each.n_partitions, each.acquired) for each in (given, trained)}
        if len(shapes) > 1 or not given.grid.matches(trained.grid):
            raise InputError(
                f"The model was trained on another geometry: {trained.describe()}. {scan.path} has {given.describe()}. "
                "Train a model on this scan."
            )
        if len(scan) > 1:
            self.check_interval(scan.interval_s, model)
        self._scan, self._reader, self.times_s = scan, SpokeReader.of(trained, arrays), scan.times_s
        self._depths_mm = np.zeros(len(scan))

    def sample(self, index: int) -> Spoke:
        spoke = self._scan.spoke(index)
        self._depths_mm[index] = self._reader.read(spoke)[0]  # so that both presets are scored against one signal
        return spoke

    def retrospective(self, log: ReplayLog, progress: Progress) -> Retrospective:
        """A new model, fitted to the forecast spokes as in training, if they are enough and they register."""
        if reconstruction.why_no_breathing(self._scan, log.wanted):
            return super().retrospective(log, progress)
        times_s, depths_mm, maps = self.times_s[log.read], self._depths_mm[log.read], self._reader.maps
        every = with_lag(times_s, depths_mm, reconstruction.LAG_S)
        weights = every[np.subtract(log.wanted, log.read.start)]
        bins = hysteresis_bins(weights[:, 0], most_periods=1)
        used, scratch = np.unique(np.concatenate(bins)), Scratch()
        with SpokeStore(self._reader.calibration, scratch.folder) as store:
            for index in used.tolist():
                store.add(self._scan.spoke(log.wanted[index]))
            bins = [np.searchsorted(used, each) for each in bins]
            try:
                registered = reconstruction.register_bins(store, maps, weights[used, 0], bins, progress)
                breathing = registered.model(store, maps, weights[used])
            except RegistrationError as error:
                progress.warn(f"The retrospective reconstruction is left out. {error}")
                return super().retrospective(log, progress)
        description = (
            "the forecast spokes, sorted and registered afterwards as in training, which shares the respiratory signal "
            "with the forecast"
        )
        return Retrospective(breathing, times_s, every, description, "against our own retrospective registration")
