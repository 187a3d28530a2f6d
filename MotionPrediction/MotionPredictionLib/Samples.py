"""The part of the logic that makes each source's sample, and chooses it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from MotionPredictionLib.Display import Nodes
from MotionPredictionLib.Preparation import Preparation
from MotionPredictionLib.Route import CINE, DRIFT, PHASES, RADIAL, TRACE
from organmotion.cli.options import options_of
from organmotion.io.kspace.options import RawOptions
from organmotion.panels.inputs import add_inputs
from organmotion.panels.worker import Job
from organmotion.phantom.settings import SimulationSettings
from organmotion.runs.result import load_run
from organmotion.scene import views
from organmotion.scene.volumes import image_of

_RADIAL_SAMPLE = {"duration_s": 190, "cough_s": 150}
_FIRST_FRAMES = 100


class Samples(Preparation):
    def loadSample(self, settings: Mapping[str, Any] | None = None, *, wait: bool = True) -> Nodes | Job[Nodes]:
        """Simulate what the chosen source needs into the results folder, and choose it.

        Returns the anatomy as `volume`, and its `segmentation`; for a trace, nothing. `settings` are those of
        `predict simulate`, for a radial scan.
        """
        self.setSource(source := self.state["source"])
        changes = options_of(SimulationSettings.of(settings or _RADIAL_SAMPLE))
        command = ["predict", "simulate", *changes] if source == RADIAL else ["predict", "sample"]
        loaders = {CINE: self._loadCine, PHASES: self._loadPhases, TRACE: self._loadTrace, RADIAL: self._loadRadial}
        load = (loaders | {DRIFT: self._loadScans})[source]
        return self.run_job("prediction-sample", lambda inputs: command, load, wait=wait)

    def _loadCine(self, folder: Path) -> Nodes:
        """The 4D scan's contours, cut by the cine's plane, fit its frames at exhale."""
        sample = load_run(folder)
        exhale = int(sample.trace.values[:_FIRST_FRAMES].argmin())
        volume = self.loadCine(folder / "cine.seq.nrrd", "", referenceFrame=exhale, frameIntervalS=0)["volume"]
        plane = image_of(volume).grid
        cut = sample.structures.on(replace(plane, origin_mm=tuple(np.subtract(plane.origin_mm, sample.set_up_mm))))
        cut = replace(cut, grid=plane, segments=tuple(each for each in cut if cut.mask(each).array.any()))
        return {"volume": volume, "segmentation": self._adoptContours(_("Contours"), cut)}

    def _loadPhases(self, folder: Path) -> Nodes:
        number = load_run(folder).reference_phase
        paths = {"cine": folder / "cine.seq.nrrd", "trace": "", "dose": folder / "dose.nrrd"}
        chosen: dict[str, Any] = {"referencePhase": number, "frameIntervalS": 0, **paths}
        return _withSurfaces(self.loadPhases(folder / "phases", folder / "segmentation.seg.nrrd", **chosen))

    def _loadTrace(self, folder: Path) -> Nodes:
        self.trace.setTrace(folder / "trace.csv")
        return {}

    def _loadRadial(self, folder: Path) -> Nodes:
        scan = load_run(folder)
        names = {"volume": _("Phantom at rest"), "segmentation": _("Phantom contours")}
        nodes = add_inputs(names, scan.rest, scan.structures)
        with views.one_render(), self.state.batch():
            self.contours.show(None)
            self.configure(scan.raw, nodes["segmentation"], trainUntilS=0, options=RawOptions())
            self._adoptPlanning(nodes)
        return _withSurfaces(nodes)

    def _loadScans(self, folder: Path) -> Nodes:
        scans = {timeS: folder / f"scan_{timeS}.nrrd" for timeS in load_run(folder).scan_times_s}
        return _withSurfaces(self.loadScans(scans, folder / "segmentation.seg.nrrd", dose=folder / "dose.nrrd"))


def _withSurfaces(nodes: Nodes) -> Nodes:
    nodes["segmentation"].CreateClosedSurfaceRepresentation()
    views.look_at(image_of(nodes["volume"]).grid.corners_mm)
    return nodes
