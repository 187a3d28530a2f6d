"""The panel: scan, contours, model and prediction, from the top down."""

from functools import partial
from typing import ClassVar

import qt
import slicer
from slicer.i18n import tr as _

from MotionPredictionLib.Anatomy import REFERENCE
from MotionPredictionLib.ContourControls import ContourControls
from MotionPredictionLib.ForecastControls import ForecastControls
from MotionPredictionLib.Logic import MotionPredictionLogic
from MotionPredictionLib.PhaseControls import PhaseControls
from MotionPredictionLib.RadialControls import RadialControls, offerReport
from MotionPredictionLib.Route import DRIFT, PHASES, RADIAL
from MotionPredictionLib.ScanListControls import ScanListControls
from organmotion.panels.bindings import set_choices, set_visible
from organmotion.panels.output_controls import OutputControls
from organmotion.panels.status import in_panel_words
from organmotion.panels.widget import MotionWidget
from organmotion.scene import views
from organmotion.scene.volumes import image_of

_SOURCES = {
    RADIAL: _("From a radial MRI scan"),
    PHASES: _("From a 4D scan and a cine"),
    DRIFT: _("Drift alone, from 3D scans"),
}
_SHOWN_FOR = {
    (RADIAL,): ("scanSection", "planningSection", "liverBox", "presetBox"),
    (PHASES,): ("clinicSection", "laterScansSection"),
    (DRIFT,): ("driftSection",),
    (PHASES, DRIFT): ("doseEdit",),
    (RADIAL, PHASES): ("modelSection", "horizonSBox", "fromSBox", "laterEdit"),
}


class MotionPredictionWidget(MotionWidget):
    logic: MotionPredictionLogic
    option_controls: ClassVar = {
        "--until-s": _("Train until"),
        "--from-s": _("Replay"),
        "--angles": _("Spoke angles"),
        "--tick-ms": _("Time stamp unit"),
        "--spoke-interval-s": _("Spoke interval"),
        "--voxel-mm": _("Voxel"),
        "--frame-interval-s": _("Frame interval"),
        "--trace-offset-s": _("Trace offset"),
        "--gi": _("Organs"),
        "--states": _("Forecasts"),
    }

    def create_logic(self) -> MotionPredictionLogic:
        return MotionPredictionLogic()

    def connect_controls(self) -> None:
        ui, logic = self.ui, self.logic
        set_choices(ui.sourceBox, _SOURCES.items())
        self.bind.custom(ui.sourceBox, lambda: logic.state["source"], logic.setSource)
        self.sampleStatus = self.status(ui.sampleStatus, "prediction-sample")
        self.action(ui.sampleButton, partial(logic.loadSample, wait=False), self.job_obstacle)
        self.radial = RadialControls(self, logic)
        self.phases = PhaseControls(self, logic)
        self.driftScans = ScanListControls(self, ui.driftScansPlace, logic.drift.scans, self._followScans)
        self.view_button(ui.firstScanButton, REFERENCE, logic.drift.referenceProblem)
        self.laterScans = ScanListControls(self, ui.laterScansPlace, logic.phases.scans)
        self.contours = ContourControls(self, logic)

        set_choices(ui.presetBox, {"default": _("Keeps learning"), "paper": _("As in the paper")}.items())
        self.bind.value(ui.presetBox, "preset")
        self.trainStatus = self.status(ui.trainStatus, "prediction-model")
        self.action(ui.trainButton, partial(logic.train, wait=False), self._trainObstacle)
        offerReport(self, ui.modelReportButton, "model")
        for view in ("modelOverlay", "modelJacobian"):
            self.view_button(getattr(ui, f"{view}Button"), view, partial(logic.viewProblem, view))
        self.action(ui.openModelButton, self._openModel, self.job_obstacle)

        self.forecasts = ForecastControls(self, logic)
        self.output = OutputControls(self, ui.outputSection, _("Forecasts"))

    def propose_inputs(self) -> None:
        self.logic.contours.propose(self.logic.route.reference)

    def update_controls(self) -> None:
        source = self.logic.state["source"]
        if source == DRIFT:
            self.logic.drift.followReference()
        for sources, names in _SHOWN_FOR.items():
            for control in (getattr(self.ui, name + end, None) for name in names for end in ("", "Label")):
                if control:
                    set_visible(source in sources, control)
        self.ui.sourceBox.enabled = not self.logic.busy
        self.ui.predictionSection.text = _("3. Prediction") if source == DRIFT else _("4. Prediction")
        parts = self.radial, self.phases, self.driftScans, self.laterScans, self.contours, self.forecasts, self.output
        for part in parts:
            part.update()
        if self.is_entered:  # it reads the contours, which would slow each stroke in the Segment Editor
            self.trainStatus.say(self._modelNotes() or self._trainObstacle())

    def _followScans(self) -> None:
        self.logic.drift.followReference()
        if self.logic.drift.reference:
            self.propose_inputs()
            self.logic.show(REFERENCE)
            views.fit_slices()

    def _trainObstacle(self) -> str:
        return self.job_obstacle() or self.logic.route.trainProblem()

    def _modelNotes(self) -> str:
        logic, trained = self.logic, self.logic.trained
        if not trained:
            return ""
        used, reference = trained["fingerprint"], logic.anatomy.reference
        if used and reference and used != logic.modelFingerprint(image_of(reference).grid):
            changed = _("The scan, contours or settings have changed since training. Train again to use them.")
            return self._trainObstacle() or changed
        return in_panel_words("\n".join(trained["notes"]), self.option_controls)

    def _openModel(self) -> None:
        start = str(self.logic.results_folder)
        if folder := qt.QFileDialog.getExistingDirectory(
            slicer.util.mainWindow(), _("Choose the model's folder"), start
        ):
            self.logic.openModel(folder)
