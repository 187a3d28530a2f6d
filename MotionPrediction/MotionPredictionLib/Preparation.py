"""The part of the logic that gets a scan ready: steps 1 and 2 of the panel."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from slicer.i18n import tr as _

from MotionPredictionLib.Anatomy import PLANNING
from MotionPredictionLib.Contours import segmentationOption
from MotionPredictionLib.Display import Display, Nodes, voxelHash
from MotionPredictionLib.Route import DRIFT, PHASES, RADIAL
from MotionPredictionLib.TimedScans import refuse
from organmotion.cli.options import options_of
from organmotion.core.checks import check_choice, check_range
from organmotion.core.cine import DAY_S
from organmotion.core.errors import warn_user
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike, write_image
from organmotion.io.kspace.options import RawOptions
from organmotion.io.notes import Warn
from organmotion.io.segmentations import read_segmentation
from organmotion.panels.dependencies import require_packages
from organmotion.panels.inputs import add_inputs, add_segmentation
from organmotion.panels.logic import Command
from organmotion.panels.settings import keep_settings
from organmotion.panels.worker import Job
from organmotion.phantom.settings import SimulationSettings
from organmotion.prediction.settings import PredictorSettings
from organmotion.runs.result import load_run
from organmotion.scene import views
from organmotion.scene.group import is_result
from organmotion.scene.segmentations import find_segment
from organmotion.scene.space import Node
from organmotion.scene.volumes import image_of
from organmotion.scene.waiting import in_background, waiting

if TYPE_CHECKING:
    from organmotion.panels.dicom import Chosen

Segment = str | int

_TO_DRAW = {RADIAL: ("Liver", "Target"), PHASES: ("Target",), DRIFT: ("Stomach",)}
_RADIAL_SAMPLE = {"duration_s": 190, "cough_s": 150}


class Preparation(Display):
    def setSource(self, source: str) -> None:
        """Predict from a "radial" scan, from a 4D scan's "phases", or "drift" alone. Each has contours of its own."""
        check_choice("source", source, (RADIAL, PHASES, DRIFT))
        if source != self.state["source"]:
            with self.state.batch():
                self.route.forget("later", "trainUntilS", "fromS", "untilS")
                self.state["source"] = source

    def loadSample(self, settings: Mapping[str, Any] | None = None, *, wait: bool = True) -> Nodes | Job[Nodes]:
        """Simulate what the chosen source needs into the results folder, and choose it.

        Returns the anatomy as `volume`, and its `segmentation`. `settings` are those of `predict simulate`, for a
        radial scan.
        """
        source = self.state["source"]
        changes = options_of(SimulationSettings.of(settings or _RADIAL_SAMPLE))
        command = ["predict", "simulate", *changes] if source == RADIAL else ["predict", "sample"]
        load = {RADIAL: self._loadRadialSample, PHASES: self._loadPhaseSample, DRIFT: self._loadDriftSample}[source]
        return self.run_job("prediction-sample", lambda inputs: command, load, wait=wait)

    def loadDicom(self, folder: PathLike, image: str | int = "", segmentation: str | int | None = "") -> Nodes:
        """Load a planning scan as `volume`, with its `segmentation`, and choose them for `carryContours`.

        Where there are several, give part of one's label or its place in the list.
        """
        from organmotion.panels.dicom import choose  # pydicom is slow to import

        return self.loadChosenDicom(choose(folder, {"image": image, "segmentation": segmentation}))

    def loadChosenDicom(self, chosen: "Chosen", warn: Warn = warn_user) -> Nodes:
        from organmotion.panels.dicom import load_chosen

        return self._adoptPlanning(load_chosen(chosen, warn))

    def loadPhases(
        self,
        phases: PathLike | Node = None,
        contours: PathLike | None = None,
        *,
        referencePhase: int | None = None,
        cine: PathLike | None = None,
        frameIntervalS: float | None = None,
        trace: PathLike | None = None,
        traceOffsetS: float | None = None,
        dose: PathLike | None = None,
    ) -> Nodes:
        """Load a 4D scan, from a path or a sequence, for `train`. Returns its reference `volume` and `segmentation`.

        `referencePhase=-1` is the one that an RTSTRUCT names, or else the middle one. An empty path means none.
        """
        state, route = self.state, self.phases
        for name, value in (("frameIntervalS", frameIntervalS), ("traceOffsetS", traceOffsetS)):
            check_range(name, value or 0, -DAY_S, DAY_S)
        self.setSource(PHASES)
        if isinstance(phases, str | Path):
            route.setScan(phases)
        elif phases:
            route.setScan(sequence=phases)
        self._set(phaseContours=contours, cine=cine, trace=trace, dose=dose)
        self._set(referencePhase=referencePhase, frameIntervalS=frameIntervalS, traceOffsetS=traceOffsetS)
        refuse(route.scanProblem())
        require_packages()
        with waiting(_("Reading the 4D scan")):
            number, reference, structures, notes = route.read()
            with views.one_render(), state.batch():
                if self._forgetOtherScan(voxelHash(reference)) and state["lastPhases"]:
                    self.contours.forget()  # they lie on another phase
                state["lastPhases"] = route.scanFingerprint()[0]
                self.anatomy.setReference(reference)
                state["phasesLoaded"] = {"fingerprint": route.scanFingerprint(), "number": number, "notes": notes}
                if structures:
                    self._adoptContours(_("Contours"), structures)
                self._showReference()
        return {"volume": route.reference, "segmentation": self.contours.segmentation}

    def loadScans(
        self,
        scans: Mapping[float, Node | PathLike],
        segmentation: Node | PathLike = None,
        *,
        dose: PathLike | None = None,
    ) -> Nodes:
        """Choose 3D scans by their time in seconds, for `predict` to forecast drift alone. Files are loaded.

        Returns the earliest as `volume`, and the `segmentation`, which belongs on it as the dose does.
        """
        self.drift.scans.replace(scans)
        self.setSource(DRIFT)
        self.drift.followReference()
        refuse(self.drift.referenceProblem())
        self._set(dose=dose)
        if isinstance(segmentation, str | Path):
            self._adoptContours(_("Contours"), read_segmentation(segmentation, self.drift.grid()))
        elif segmentation:
            self.contours.setSegmentation(segmentation)
        self._showReference()
        return {"volume": self.drift.reference, "segmentation": self.contours.segmentation}

    def configure(
        self,
        raw: PathLike | None = None,
        segmentation: Node = None,
        *,
        liver: Segment | None = None,
        target: Segment | None = None,
        organs: Sequence[Segment] | None = None,
        trainUntilS: float | None = None,
        preset: str | None = None,
        options: RawOptions | None = None,
        dose: PathLike | None = None,
    ) -> None:
        """Choose inputs and settings. Nothing changes if one of them is refused.

        Segments go by name, ID or label, and are otherwise matched by name; `target=""` means none.
        `trainUntilS=0` is automatic. `options` give what the file does not say.
        """
        source = segmentation or self.contours.segmentation
        roles = {"liver": liver, "target": target}
        chosen: dict[str, Any] = {
            role: "" if wanted == "" else find_segment(source, wanted)
            for role, wanted in roles.items()
            if wanted is not None
        }
        if organs is not None:
            chosen["organs"] = [
                find_segment(source, each) for each in ([organs] if isinstance(organs, str) else organs)
            ]
        check_range("trainUntilS", trainUntilS or 0, 0, DAY_S)
        with self.state.batch():
            keep_settings(self.state, PredictorSettings, preset=preset)
            if raw is not None:
                self.setSource(RADIAL)
                self.radial.setRaw(Path(raw).expanduser().absolute())
            self.contours.setSegmentation(segmentation or self.contours.segmentation)
            self.contours.matchRoles()
            self._set(**chosen, trainUntilS=trainUntilS, dose=dose)
            if options:
                self.radial.setRawOptions(options)

    def reconstruct(self, *arguments: Any, wait: bool = True, **options: Any) -> Nodes | Job[Nodes]:
        """Reconstruct the training part of the scan, after `configure` with the same arguments.

        Returns the `reference`, the table `signal`, and the browsers `breathing` and `slow`. The last three are None
        for a scan without breathing.
        """
        self.configure(*arguments, **options)
        self.setSource(RADIAL)
        command = ["predict", "reconstruct", str(self.radial.raw), *self.radial.trainingOptions()]
        fingerprint = self.radial.scanFingerprint()

        def load(folder: Path) -> Nodes:
            run, anatomy = load_run(folder), self.anatomy
            with views.one_render(), self.state.batch():
                self._forgetOtherScan(run.input_hashes["raw"])
                anatomy.load(run)
                self.remember("reconstruction", folder)
                self.state["reconstructed"] = {"fingerprint": fingerprint, "warnings": run.warnings}
                self._showReference()
            browsers = {view: group["browser"] for view, group in anatomy.series.items()}
            return {"reference": anatomy.reference, "signal": anatomy.group["signal"], **browsers}

        return self.run_job("reconstruction", lambda inputs: command, load, wait=wait)

    def newContours(self) -> Node:
        """Choose a new segmentation on the reference, with empty segments to draw."""
        refuse(self.route.referenceProblem())
        grid = image_of(self.route.reference).grid
        masks = ((name, np.zeros(grid.shape, bool)) for name in _TO_DRAW[self.state["source"]])
        return self._adoptContours(_("Contours"), Structures.from_masks(masks, grid))

    def carryProblem(self) -> str:
        volume, segmentation = self.state.node("planningVolume"), self.state.node("planningSegmentation")
        if not volume or not segmentation:
            return _("Choose a planning scan and its contours.")
        if is_result(volume) or is_result(segmentation):
            return _("That volume or segmentation is a result. Choose the planning scan and its own contours.")
        gone = "" if self.folder_of("reconstruction") else _("The reconstruction's folder has gone. Reconstruct again.")
        return self.radial.referenceProblem() or gone

    def carryContours(self, volume: Node = None, segmentation: Node = None, *, wait: bool = True) -> Node | Job[Node]:
        """Register a planning scan with the reference. Returns its contours there, which are chosen for training."""
        for role, node in (("planningVolume", volume), ("planningSegmentation", segmentation)):
            self.state.set_node(role, node or self.state.node(role))
        refuse(self.carryProblem())

        def prepare(inputs: Path) -> Command:
            image, imagePath = image_of(self.state.node("planningVolume")), inputs / "planning.nrrd"
            in_background(write_image, image, imagePath)
            contours = segmentationOption(self.state.node("planningSegmentation"), image.grid, inputs)
            return ["predict", "contours", str(self.folder_of("reconstruction")), f"--image={imagePath}", contours]

        def load(folder: Path) -> Node:
            run = load_run(folder)
            with views.one_render(), self.state.batch():
                self.remember("carried", folder)
                self.state["carryWarnings"] = run.warnings
                return self._adoptContours(_("Carried contours"), run.structures)

        return self.run_job("contours", prepare, load, wait=wait)

    def _loadRadialSample(self, folder: Path) -> Nodes:
        scan = load_run(folder)
        names = {"volume": _("Phantom at rest"), "segmentation": _("Phantom contours")}
        nodes = add_inputs(names, scan.rest, scan.structures)
        with views.one_render(), self.state.batch():
            self.contours.show(None)
            self.configure(scan.raw, nodes["segmentation"], trainUntilS=0, options=RawOptions())
            self._adoptPlanning(nodes)
        return self._withSurfaces(nodes)

    def _loadPhaseSample(self, folder: Path) -> Nodes:
        number = load_run(folder).reference_phase
        paths = {"cine": folder / "cine.seq.nrrd", "trace": "", "dose": folder / "dose.nrrd"}
        chosen: dict[str, Any] = {"referencePhase": number, "frameIntervalS": 0, **paths}
        return self._withSurfaces(self.loadPhases(folder / "phases", folder / "segmentation.seg.nrrd", **chosen))

    def _loadDriftSample(self, folder: Path) -> Nodes:
        scans = {timeS: folder / f"scan_{timeS}.nrrd" for timeS in load_run(folder).scan_times_s}
        return self._withSurfaces(self.loadScans(scans, folder / "segmentation.seg.nrrd", dose=folder / "dose.nrrd"))

    def _withSurfaces(self, nodes: Nodes) -> Nodes:
        nodes["segmentation"].CreateClosedSurfaceRepresentation()
        views.look_at(image_of(nodes["volume"]).grid.corners_mm)
        return nodes

    def _set(self, **values: Any) -> None:
        with self.state.batch():
            for name, value in values.items():
                if value is not None:
                    self.state[name] = str(value) if isinstance(value, Path) else value

    def _adoptPlanning(self, nodes: Nodes) -> Nodes:
        self.contours.show(None)
        with self.state.batch():
            self.state.set_node("planningVolume", nodes["volume"])
            self.state.set_node("planningSegmentation", nodes.get("segmentation"))
            self.show(PLANNING)
        views.fit_slices()
        return nodes

    def _adoptContours(self, name: str, structures: Structures) -> Node:
        self.contours.show(None)
        self.contours.setSegmentation(add_segmentation(name, structures))
        self._showReference()
        return self.contours.segmentation
