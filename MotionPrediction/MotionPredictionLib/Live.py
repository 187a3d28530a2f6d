"""A live session in the scene. The worker forecasts; this follows the files that it writes, and cannot slow it."""

import shutil
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import qt
from slicer.i18n import tr as _
from slicer.util import vtkMatrixFromArray

from MotionPredictionLib.Playback import addGate, drawnStructures, showGate
from organmotion.core.cine import upright
from organmotion.panels.worker import Job
from organmotion.prediction.live.log import FRAMES, SENT, STOP, read_states
from organmotion.prediction.settings import GateSettings
from organmotion.prediction.trained import PredictorModel
from organmotion.scene import meshes, views
from organmotion.scene.colours import segment_colour
from organmotion.scene.group import Group
from organmotion.scene.space import Node, flipped
from organmotion.scene.state import State
from organmotion.scene.transforms import TRANSFORM
from organmotion.scene.volumes import SCALAR_VOLUME, set_image, set_voxels
from organmotion.scene.waiting import in_background, is_waiting

LIVE = "live"
_TICK_MS = 40
_KEPT_S = 20
_SILENT_S = 2.0


class LiveSession:
    """`newest` is the last state that was sent, and `forecasts` those of the last 20 s, as docs/live.md gives them."""

    def __init__(self, state: State) -> None:
        self.group = Group(state, LIVE, _("Live session"))
        self.job: Job[Any] | None = None
        self.folder = Path()
        self.onChange: Callable[[], None] = lambda: None
        self.newest: dict[str, Any] = {}
        self.forecasts = deque[dict[str, Any]]()
        self.restMm: dict[str, Any] = {}
        """The centroid in the reference of each structure that is drawn, the main one first."""
        self.hasGate, self._readTo, self._heardS = False, dict[str, int](), 0.0
        self._normal, self._shown = np.zeros(3), object()

    @property
    def isRunning(self) -> bool:
        """From its start until it has stopped listening. The job then goes on to score it."""
        return bool(self.job and self.job.running) and "ended" not in self.newest.get("flags", ())

    @property
    def isGateOpen(self) -> bool:
        """Not if the worker has died or hangs, whatever it last sent."""
        return self.isRunning and bool(self.newest.get("gate_open")) and time.monotonic() < self._heardS + _SILENT_S

    def show(self, model: PredictorModel, settings: GateSettings, like: Node) -> None:
        """Make the nodes. Each contour moves as a whole, with its centroid."""
        group, structures = self.group, in_background(lambda: model.structures)
        group.clear()
        set_image(group.add("image", SCALAR_VOLUME, _("Live reference")), model.reference, like=like)
        self.restMm, self.newest, self._readTo = {}, {}, {}
        self.forecasts.clear()
        for number, name in enumerate(drawnStructures(model.settings, structures.names)):
            mask, segment = structures.mask(name), structures.find(name)
            self.restMm[name] = mask.grid.points_mm(mask.array).mean(axis=0)
            shift = group.add(f"shift{number}", TRANSFORM, _("{0} shift").format(name))
            surface = group.add(f"surface{number}", meshes.MODEL, _("{0} forecast").format(name))
            surface.SetAndObserveTransformNodeID(shift.GetID())
            display = meshes.set_mesh(surface, in_background(meshes.mask_mesh, mask))
            display.SetColor(*(segment.colour or segment_colour(name, segment.label)))
            display.SetOpacity(0.3 if number else 1)
            display.SetVisibility2D(True)
            display.SetSliceIntersectionThickness(3)
        self.hasGate = bool(model.settings.target)
        if model.settings.target:
            addGate(group, structures.mask(model.settings.target), settings)
        showGate(group, False)

    def follow(self, job: Job[Any], folder: Path) -> None:
        self.job, self.folder = job, folder
        job.on_finished(self._finish)
        self._tick(job)

    def stop(self) -> None:
        """A session that has forecast nothing is cancelled, since there is nothing to score."""
        if self.job and self.isRunning:
            self._read()
            (self.folder / STOP).touch() if self.forecasts else self.job.cancel()

    def arrange(self, view: str) -> None:
        for role in self.group.nodes():
            if role.startswith(("surface", "gate")):
                self.group.set_visible(role, view == LIVE)
        if view == LIVE:
            views.show_in_slices(self.group["image"], self.group["frame"], opacity=1)

    def _tick(self, job: Job[Any]) -> None:
        if job.running:
            qt.QTimer.singleShot(_TICK_MS, lambda: self._tick(job))
            if not is_waiting() and self.isRunning:
                self._read()
                if (shown := (self._readTo.get(SENT), self.isGateOpen)) != self._shown:
                    self._shown = shown
                    with views.one_render():
                        self._draw()
                    self.onChange()

    def _finish(self, _job: Job[Any]) -> None:
        self._read()
        showGate(self.group, False)
        if not self.forecasts and not any(self.folder.glob("recording.*")):
            shutil.rmtree(self.folder, ignore_errors=True)

    def _read(self) -> None:
        with suppress(OSError), (self.folder / SENT).open("rb") as file:
            file.seek(self._readTo.get(SENT, 0))
            states, self._readTo[SENT] = read_states(file), file.tell()
            if states:
                self.newest, self._heardS = states[-1], time.monotonic()
            self.forecasts.extend(state for state in states if "time_s" in state)
        while self.forecasts and self.forecasts[0]["time_s"] < self.forecasts[-1]["time_s"] - _KEPT_S:
            self.forecasts.popleft()

    def _draw(self) -> None:
        showGate(self.group, self.isGateOpen)
        centroidsMm = self.forecasts[-1]["centroids_lps_mm"] if self.forecasts else {}
        for number, (name, restMm) in enumerate(self.restMm.items()):
            if name in centroidsMm and (shift := self.group[f"shift{number}"]):
                matrix = np.eye(4)
                matrix[:3, 3] = flipped(centroidsMm[name] - restMm)
                shift.SetMatrixTransformToParent(vtkMatrixFromArray(matrix))
        if (frame := self._newestFrame()) and (volume := self.group["frame"]):
            if abs(frame.grid.axes[:, 2] @ self._normal) > 0.99:  # of planes that take turns, the first stays
                set_voxels(volume, frame.array, frame.grid)
        elif frame:
            self._normal = frame.grid.axes[:, 2]
            set_image(self.group.add("frame", SCALAR_VOLUME, _("Newest frame")), frame)
            self.arrange(self.group.state["view"])

    def _newestFrame(self) -> Any:
        from organmotion.io.openigtlink import read_messages  # it needs the extra

        newest = None
        with suppress(OSError, EOFError), (self.folder / FRAMES).open("rb") as file:
            file.seek(self._readTo.get(FRAMES, 0))
            for message in read_messages(file):
                newest, self._readTo[FRAMES] = message, file.tell()
        return newest and upright(newest.frame())
