"""The panel: anatomy, motion, twin and registration, from the top down."""

from functools import partial
from typing import ClassVar

from slicer.i18n import tr as _

from DigitalTwinGILib.AnatomyControls import AnatomyControls
from DigitalTwinGILib.EvaluationControls import EvaluationControls
from DigitalTwinGILib.Logic import DigitalTwinGILogic
from DigitalTwinGILib.OrganControls import OrganControls
from DigitalTwinGILib.OwnScans import SCANS
from DigitalTwinGILib.OwnScansControls import OPTION_CONTROLS, OwnScansControls
from DigitalTwinGILib.RealismControls import RealismControls
from DigitalTwinGILib.SuiteControls import SuiteControls
from organmotion.panels.output_controls import LostRunNotice, OutputControls, open_path
from organmotion.panels.playback_controls import PlaybackControls
from organmotion.panels.status import in_panel_words
from organmotion.panels.widget import MotionWidget


class DigitalTwinGIWidget(MotionWidget):
    logic: DigitalTwinGILogic
    option_controls: ClassVar = {
        "--field-direction": _("Fixed image"),
        "--field-format": _("Field's units"),
        "--lies-on": _("Defined on"),
        "--as-given": _("Take as given"),
        "--phase": _("Phase"),
        "--dose": _("Dose"),
        "--method": _("Also run the methods of step 4"),
        "--minutes": _("Train for"),
        **OPTION_CONTROLS,
    }

    def create_logic(self) -> DigitalTwinGILogic:
        return DigitalTwinGILogic()

    def connect_controls(self) -> None:
        ui, logic = self.ui, self.logic
        self.anatomy = AnatomyControls(self, logic)
        self.organ = OrganControls(self, logic)

        self.buildStatus = self.status(ui.buildStatus, "twin")
        build = partial(logic.build, wait=False)
        self.action(ui.buildButton, build, self._buildObstacle)
        self.action(ui.twinReportButton, lambda: open_path(logic.report("run")), self.run_obstacle)
        self.lostRun = LostRunNotice(self, ui.lostRunPlace, build, self._buildObstacle)
        self.playback = PlaybackControls(self, ui.playbackPlace)
        self.realism = RealismControls(self, logic)

        self.evaluation = EvaluationControls(self, logic)
        self.suite = SuiteControls(self, logic)
        self.output = OutputControls(self, ui.outputSection, _("Phases"))
        self.scans = OwnScansControls(self, logic)

    def propose_inputs(self) -> None:
        if self.logic.state["route"] == SCANS:
            self.logic.scans.propose()
        else:
            self.logic.design.proposeInputs()

    def update_controls(self) -> None:
        self.scans.update()
        for part in (self.anatomy, self.organ, self.lostRun, self.playback, self.realism, self.evaluation, self.output):
            part.update()
        self.suite.update()
        if self.logic.player.motion and self.logic.state["built"].get("fractions"):
            self.playback.time_label.text = _("Fraction {0}").format(self.logic.player.state)
        self.buildStatus.say(self._buildObstacle() or self._twinNotes())

    def cleanup(self) -> None:
        super().cleanup()
        self.organ.stop()

    def _buildObstacle(self) -> str:
        return self.job_obstacle() or self.logic.design.buildProblem() or " ".join(self.logic.preview.problems.values())

    def _twinNotes(self) -> str:
        if not self.logic.player.group["browser"] or self.logic.preview.isStale():
            return ""
        built = self.logic.state["built"]
        if self.logic.isOfAnotherVolume():
            return _("This twin is of another volume than step 1 shows. Build it again.")
        if built["fingerprint"] != self.logic.preview.fingerprint():
            return _("The organs or settings have changed since the twin was built. Build it again to use them.")
        notes = [in_panel_words(each, {"--still": _("And this segment")}) for each in built["warnings"]]
        if built.get("fractions") or built.get("appearance", "scan") != "scan":
            notes.append(_("The views show the motion alone. The report and exports have any gas and appearance too."))
        return "\n".join(notes)
