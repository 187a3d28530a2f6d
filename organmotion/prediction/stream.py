"""The live predictor: spokes go in one at a time, and forecasts come out. Drift is updated in the background."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, RegistrationError
from organmotion.core.field import Field
from organmotion.io.kspace.scan import Spoke
from organmotion.kernels.slabs import one_blas_thread
from organmotion.prediction import drift
from organmotion.prediction.model import MotionModel
from organmotion.prediction.paper import NavigatorRegression
from organmotion.prediction.predictor import Forecast, Measurement, Posture, Predictor
from organmotion.prediction.registering import DriftRegistration
from organmotion.prediction.settings import ForecastSettings
from organmotion.radial import respiration, slow
from organmotion.radial.calibration import Calibration
from organmotion.radial.gridding import coil_maps
from organmotion.radial.navigators import Navigators
from organmotion.radial.store import SpokeStore

UPDATE_DELAY_S = 5.0
"""A drift update takes effect this long after the end of its block of spokes."""
_HALF_WINDOW_BLOCKS = 0.5
_LEAST_BLOCK_SHARE = 0.3
_MOST_PENDING_UPDATES = 3


@dataclass(frozen=True, eq=False)
class RadialModel:
    """A motion model, and how its state is read from spokes."""

    motion: MotionModel
    calibration: Calibration
    coil_spectra: Array
    centre: respiration.CentreModel
    readout: Array
    navigators: NavigatorRegression | None
    """In the paper preset."""

    @property
    def half_window_blocks(self) -> float:
        return slow.HALF_WINDOW_BLOCKS if self.motion.settings.is_paper else _HALF_WINDOW_BLOCKS


class SpokePredictor:
    """Use it in a `with` block, and `push` each spoke as it arrives.

    A replay calls `wait_for_drift` before each spoke, so that its results do not depend on the computer's speed.
    """

    def __init__(
        self,
        model: RadialModel,
        settings: ForecastSettings,
        on_drift: Callable[[drift.DriftState], None] = lambda state: None,
    ) -> None:
        self.model, self._on_drift, interval_s = model, on_drift, model.motion.interval_s
        self.depth_mm = np.nan
        """Of the newest spoke, from its centre alone, in either preset."""
        self.update_times_s: list[float] = []
        """How long each drift update took."""
        self.maps = coil_maps(model.coil_spectra, model.calibration.encoding)
        self._predictor = Predictor(model.motion, settings, delay_s=interval_s if model.navigators else 0)
        self._novelty = respiration.NoveltyMeter(float(model.centre.usual_residual), interval_s)
        if model.navigators:
            self._navigators = Navigators(self.maps, model.motion.structures.mask(model.motion.settings.liver).array)
        self._neighbours: deque[tuple[float, Array, float]] = deque(maxlen=3)
        self._updater = _DriftUpdater(model, self.maps) if model.motion.settings.gi else None
        self._block: list[Spoke] = []
        self._measurements: list[Measurement] = []
        self._pending: deque[tuple[float, Future[Posture | None]]] = deque()
        self._last_s, self._last_update_failed = -np.inf, False
        # The next state is due by half_window + 1.5 blocks. After a pause none comes, and the line runs on.
        self._drift_lasts_s = (model.half_window_blocks + 2.5) * slow.BLOCK_S + UPDATE_DELAY_S
        self._newest_drift_s = -np.inf  # every scan's clock starts at 0, however long ago the reference was made
        self._resources = ExitStack()
        self._background = ThreadPoolExecutor(1, "organmotion-drift")

    def __enter__(self) -> Self:
        self._resources.enter_context(one_blas_thread())
        self._resources.callback(self._background.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def push(self, spoke: Spoke) -> Forecast:
        encoding = self.model.calibration.encoding
        if spoke.lines.shape != (shape := (len(encoding.acquired), encoding.n_coils, encoding.n_samples)):
            raise InputError(f"The model needs spokes of shape {shape}, not {spoke.lines.shape}. Train on this scan.")
        if not spoke.time_s > self._last_s:
            raise InputError(
                f"The spoke at {spoke.time_s:g} s is not later than the one before it. Send them in order."
            )
        self._last_s = spoke.time_s
        measurement = self._measure(spoke)
        if self._updater:
            self._collect(self._updater, spoke, measurement)
            self._apply_updates(spoke.time_s)
        return self._predictor.update(measurement, spoke.time_s)

    def forward(self, forecast: Forecast) -> Field:
        """The field of the newest forecast. Contours follow by adding `field.at(points_mm)` to their points."""
        return self._predictor.forward(forecast)

    def wait_for_drift(self, time_s: float) -> None:
        """Until every update that is due by this scan time is ready."""
        wait([future for due_s, future in self._pending if due_s <= time_s])

    def finish(self) -> None:
        """Hand the updates that are not yet due to `on_drift` too."""
        self.wait_for_drift(np.inf)
        self._apply_updates(np.inf)

    def _measure(self, spoke: Spoke) -> Measurement:
        model = self.model
        scores, residual = model.centre.split(model.calibration.centre_profile(spoke), np.array(spoke.angle_rad))
        self.depth_mm = float(respiration.read_depth_mm(scores, model.readout))
        novelty = self._novelty.update(residual)
        if not model.navigators:
            return Measurement(spoke.time_s, self.depth_mm, novelty)
        newest = (spoke.time_s, self._navigators.centre_of(model.calibration.prepare(spoke)), spoke.angle_rad)
        if not self._neighbours:  # the first spoke stands in for those before it
            self._neighbours.extend([newest] * 2)
        self._neighbours.append(newest)
        times_s, centres, angles_rad = zip(*self._neighbours, strict=True)
        return Measurement(times_s[1], model.navigators(self._navigators.volume(centres, angles_rad)), novelty)

    def _collect(self, updater: "_DriftUpdater", spoke: Spoke, measurement: Measurement) -> None:
        self._measurements.append(measurement)
        if self._block and slow.block_of(spoke.time_s) > slow.block_of(self._block[0].time_s):
            if len(self._pending) < _MOST_PENDING_UPDATES:  # else the computer cannot keep up, and memory would fill
                due_s = slow.BLOCK_S * slow.block_of(spoke.time_s) + UPDATE_DELAY_S
                self._pending.append(
                    (due_s, self._background.submit(self._timed, updater, self._block, self._measurements))
                )
            self._block, self._measurements = [], self._measurements[-3:]
        self._block.append(spoke)

    def _timed(self, updater: "_DriftUpdater", spokes: list[Spoke], measurements: list[Measurement]) -> Posture | None:
        began = time.perf_counter()
        posture = updater.update(spokes, measurements)
        self.update_times_s.append(time.perf_counter() - began)
        return posture

    def _apply_updates(self, time_s: float) -> None:
        while self._pending and self._pending[0][0] <= time_s and self._pending[0][1].done():
            try:
                posture = self._pending.popleft()[1].result()
            except RegistrationError:
                self._last_update_failed = True
                continue
            if posture:
                self._last_update_failed = False
                self._newest_drift_s = posture.line.states[-1].time_s
                self._predictor.use(posture)
                self._on_drift(posture.line.states[-1])
        is_old = time_s > self._newest_drift_s + self._drift_lasts_s
        is_late = is_old or (bool(self._pending) and self._pending[0][0] <= time_s)
        self._predictor.drift_ok = not (self._last_update_failed or is_late)


class _DriftUpdater:
    """Turns each block of spokes into a new drift line. It lives in the background thread."""

    def __init__(self, model: RadialModel, maps: Array) -> None:
        self._model, self._maps = model, maps
        self._registration = DriftRegistration(model.motion)
        self._blocks: deque[slow.Block] = deque(maxlen=round(2 * model.half_window_blocks) + 1)
        self._states: deque[drift.DriftState] = deque(maxlen=drift.WINDOW)

    def update(self, spokes: list[Spoke], measurements: list[Measurement]) -> Posture | None:
        """None while there are too few spokes for an image."""
        motion, half_window = self._model.motion, self._model.half_window_blocks
        if len(spokes) * motion.interval_s < _LEAST_BLOCK_SHARE * slow.BLOCK_S:
            return None
        measured_s, depths_mm = np.array([(each.time_s, each.depth_mm) for each in measurements]).T
        with SpokeStore(self._model.calibration) as store:
            while spokes:
                store.add(spokes.pop(0))
            times_s = np.array(store.times_s)
            weights = motion.breathing.weights(times_s, np.interp(times_s, measured_s, depths_mm))
            block = slow.corrected_block(store, self._maps, np.arange(len(times_s)), weights, motion.breathing.field)
        self._blocks.append(block)
        newest = self._blocks[-1].number
        if sum(block.number >= newest - 2 * half_window for block in self._blocks) < 2:
            return None
        time_s, image = slow.slow_state(self._blocks, newest - half_window, half_window, motion.reference.grid)
        number = self._states[-1].number + 1 if self._states else 0
        self._states.append(drift.DriftState(number, time_s, self._registration.measure(image)))
        return Posture.of(motion, drift.fit_line(list(self._states), principal=motion.settings.is_paper))
