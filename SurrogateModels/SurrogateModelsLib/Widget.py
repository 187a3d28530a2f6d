"""The panel: cine, signals, models and a later cine, from the top down."""

import math
from functools import partial
from typing import Any, ClassVar

import qt
import slicer
from slicer.i18n import tr as _

from organmotion.core.cine import Cine
from organmotion.core.errors import InputError
from organmotion.io.notes import Warn
from organmotion.panels.bindings import describe, set_choices, set_property, set_visible
from organmotion.panels.dicom_chooser import DicomChooser
from organmotion.panels.output_controls import LostRunNotice, OutputControls, open_path
from organmotion.panels.status import errors_shown, note_label
from organmotion.panels.widget import MotionWidget
from organmotion.scene.cines import FRAME_UID
from organmotion.scene.segmentations import segment_names
from organmotion.scene.space import Node
from organmotion.scene.tables import table_of
from organmotion.scene.volumes import is_scan
from organmotion.surrogate.settings import SurrogateMethodSettings, SurrogateSettings, fewest_frames
from SurrogateModelsLib.Dialogs import connectOpenButtons
from SurrogateModelsLib.Logic import SurrogateModelsLogic
from SurrogateModelsLib.ResultControls import RankingControls, TrackingControls
from SurrogateModelsLib.SignalControls import SignalControls


class SurrogateModelsWidget(MotionWidget):
    logic: SurrogateModelsLogic
    option_controls: ClassVar = {
        "--build-frames": _("Building frames"),
        "--frame-interval-s": _("Frame interval"),
        "--motion-delay-s": _("Motion delay"),
        "--reference-frame": _("Reference frame"),
        "--signal-offset-s": _("Signal offset"),
        "--states": _("Frames"),
        "--target": _("Target"),
        "--times": _("Times"),
        "--volume-interval-s": _("Volume interval"),
    }

    def create_logic(self) -> SurrogateModelsLogic:
        return SurrogateModelsLogic()

    def connect_controls(self) -> None:
        ui, bind, logic, inputs = self.ui, self.bind, self.logic, self.logic.inputs
        self.cineStatus = self.status(ui.cineStatus, "sample")
        self.action(ui.sampleButton, partial(logic.loadSample, wait=False), self.job_obstacle)
        connectOpenButtons(
            self, ui.fileButton, ui.folderButton, lambda path: logic.chooseCines(*logic.sequencesOf(path))
        )
        connectOpenButtons(self, ui.motionFileButton, ui.motionFolderButton, self._chooseMotion, self._cineObstacle)
        bind.selector(ui.cineSelector, lambda: inputs.cine, errors_shown()(self._chooseCine), inputs.mayBeCine)
        motion, self._noMotion = partial(logic.state.node, "motionCine"), ui.motionSelector.noneDisplay
        bind.selector(ui.motionSelector, motion, errors_shown()(self._chooseMotion), inputs.mayBeMotion)
        bind.custom(ui.intervalSBox, lambda: logic.state["intervalS"], inputs.setTiming)
        self.action(ui.timesButton, self._readTimes, self._cineObstacle)
        bind.node(ui.segmentationSelector, "segmentation")
        bind.node(ui.planningSelector, "planningScan", is_scan)
        self.dicom = DicomChooser(
            self, ui.dicomButton, ui.zipButton, ui.dicomPlace, self._loadPlanning, ("image", "segmentation")
        )
        bind.value(ui.targetBox, "target")
        bind.setting(ui.motionDelaySBox, SurrogateSettings, "motion_delay_s")
        bind.setting(ui.volumeIntervalSBox, SurrogateSettings, "volume_interval_s")

        self.signals = SignalControls(self, logic)

        set_choices(ui.presetBox, {"default": _("Regularised"), "paper": _("As in the paper")}.items())
        bind.setting(ui.presetBox, SurrogateSettings, "preset")
        for name, setting in SurrogateMethodSettings.described().items():
            if control := getattr(ui, name, None):  # all but the preset, which the state keeps apart
                describe(control, setting)
                bind.custom(control, partial(inputs.value, name), partial(self._change, name))
        ui.build_frames.minimum = 0  # shown as "Automatic"
        self.fitStatus = self.status(ui.fitStatus, "surrogate")
        fit = partial(logic.fit, wait=False)
        self.action(ui.fitButton, fit, self._fitObstacle)
        self.action(ui.reportButton, lambda: open_path(logic.report("run")), self.run_obstacle)
        self.lostRun = LostRunNotice(self, ui.lostRunPlace, fit, self._fitObstacle)
        self.ranking = RankingControls(self, logic)
        self.tracking = TrackingControls(self, logic)
        self.output = OutputControls(self, ui.outputSection, _("Frames"))
        self.outputNote = note_label()
        ui.outputSection.layout().addRow(self.outputNote)

    def propose_inputs(self) -> None:
        if self.logic.inputs.proposeCine():
            self.logic.startAgain()

    def update_controls(self) -> None:
        ui, inputs = self.ui, self.logic.inputs
        set_choices(ui.targetBox, [("", _("The one named like a tumour")), *segment_names(inputs.segmentation).items()])
        timing = _("From the times file") if self.logic.state["timesS"] else _("As recorded")
        set_property(ui.intervalSBox, "specialValueText", timing)
        ui.motionDelaySBox.enabled = inputs.motionCine is not inputs.cine or bool(inputs.slices)
        set_property(ui.motionSelector, "noneDisplay", _("Single slices") if inputs.slices else self._noMotion)
        set_visible(inputs.is3d, ui.volumeIntervalSBox, ui.volumeIntervalSBoxLabel)
        set_visible(inputs.is3d or inputs.slices, ui.volume_grid_spacing_mm)
        set_visible(not (inputs.is3d or inputs.slices), ui.grid_spacing_mm)
        model = self.logic.results.models.get(self.logic.state["model"])
        self.outputNote.text = _("These follow the model chosen in step 3: {0}.").format(model)
        set_visible(model, self.outputNote)
        ui.training_frames.enabled = self.logic.state["preset"] == "paper"
        for part in (self.signals, self.lostRun, self.ranking, self.tracking, self.output):
            part.update()
        self.cineStatus.say(self._cineSummary())
        proposals = self.logic.proposals
        isAsked = inputs.contoursObstacle() and not proposals.problem
        step = 1 if proposals.needsTiming or isAsked else 2
        pointer = _("See step {0}.").format(step) if inputs.cine and (proposals.problem or isAsked) else ""
        self.fitStatus.say(pointer or self._fitObstacle() or self._fitNotes())

    def cleanup(self) -> None:
        super().cleanup()
        self.signals.stop()

    def _chooseCine(self, node: Node) -> None:
        inputs, sequences = self.logic.inputs, self.logic.sequencesOf(node) if node else []
        if sequences == [inputs.motionCine]:  # two slices change places
            sequences.append(inputs.cine)
        self.logic.chooseCines(*sequences)

    def _chooseMotion(self, chosen: Node | str) -> None:
        if chosen and (obstacle := self._cineObstacle()):
            raise InputError(obstacle)
        self.logic.chooseMotion(chosen)

    def _loadPlanning(self, chosen: Any, warn: Warn) -> None:
        from organmotion.panels.dicom import load_chosen  # pydicom is slow to import

        nodes = load_chosen(chosen, warn)
        nodes["volume"].SetAttribute(FRAME_UID, chosen["image"].frame)
        self.logic.configure(segmentation=nodes.get("segmentation"), planningScan=nodes["volume"])
        self.logic.views.arrangeProposals(self.logic.state["view"])

    def _cineObstacle(self) -> str:
        return self.packages_obstacle() or ("" if self.logic.inputs.cine else _("Choose a cine first."))

    def _readTimes(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), _("Choose the file of the frames' times")):
            self.logic.configure(times=path)

    def _change(self, name: str, value: Any) -> None:
        fewest = fewest_frames(self.logic.inputs.is3d)[0]
        if name == "build_frames" and 0 < value < fewest:  # the box steps between "Automatic" and the least
            value = fewest if value > self.logic.inputs.value(name) else 0
        self.logic.inputs.change(name, value)
        self.refresh_soon()

    def _cineSummary(self) -> str:
        inputs, dataset = self.logic.inputs, self.logic.proposals.dataset
        if dataset is None:
            return self.signals.inWords(self.logic.proposals.problem) if self.logic.proposals.needsTiming else ""
        cine, text = dataset.surrogate, _("{0} {1} frames, {2:.3g} s apart.")
        summary = text.format(len(cine), cine.plane, cine.interval_s)
        if inputs.motionCine is not inputs.cine:
            kind = _("{0} frames").format(dataset.motion.plane) if isinstance(dataset.motion, Cine) else _("volumes")
            text = _("The motion: {0} {1}, {2:.3g} s apart.")
            summary += " " + text.format(len(dataset.motion), kind, dataset.motion.interval_s)
        if inputs.slices:
            summary += " " + _("The motion: {0} single slices, for a model in 3D.").format(inputs.slices["count"])
        elif inputs.segmentation and not inputs.planningScan:
            stated = _("The contours belong to frame {0}.").format(dataset.reference_frame)
            summary += " " + (inputs.contoursObstacle() or stated)
        return summary

    def _fitObstacle(self) -> str:
        problem = self.signals.inWords(self.logic.proposals.problem)
        return self.job_obstacle() or problem or self.logic.inputs.contoursObstacle()

    def _fitNotes(self) -> str:
        if not self.logic.results.models or self.logic.proposals.isStale():
            return ""
        fingerprint, warnings = self.logic.state["fitted"]
        if fingerprint != self.logic.proposals.fingerprint:
            return _("The inputs or settings have changed since the fit. Fit again to use them.")
        notes = [warning for warning in warnings if warning not in self.logic.proposals.warnings]  # step 2 has those
        if shifts := self.logic.results.group["shifts"]:
            mostMm = max((math.hypot(*row[1:]) for row in table_of(shifts)[1]), default=0)
            notes.append(_("The planning contours moved by up to {0:.1f} mm. Check that in step 1.").format(mostMm))
        return self.signals.inWords(*notes)
