"""The panel: what the user has, then its scan, contours, model, prediction and live use, from the top down."""

from functools import partial
from typing import ClassVar

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from MotionPredictionLib.Anatomy import BREATHING, CHECKS, PLANNING, REFERENCE, SLOW
from MotionPredictionLib.CineControls import CineControls
from MotionPredictionLib.ContourControls import ContourControls
from MotionPredictionLib.ForecastControls import ForecastControls
from MotionPredictionLib.Forms import LABELS, offerReport
from MotionPredictionLib.LiveControls import LiveControls
from MotionPredictionLib.Logic import MotionPredictionLogic
from MotionPredictionLib.PhaseControls import PhaseControls
from MotionPredictionLib.Question import Question
from MotionPredictionLib.RadialControls import RadialControls
from MotionPredictionLib.Route import CINE, DRIFT, PHASES, RADIAL, SOURCES, TRACE
from MotionPredictionLib.ScanListControls import ScanListControls
from MotionPredictionLib.Scores import ERROR
from MotionPredictionLib.TraceControls import TraceControls
from organmotion.panels.bindings import set_choices, set_visible
from organmotion.panels.logic import MOTION
from organmotion.panels.output_controls import OutputControls
from organmotion.panels.status import in_panel_words
from organmotion.panels.widget import MotionWidget
from organmotion.scene import views
from organmotion.scene.volumes import image_of

_SHOWN_FOR = {
    SOURCES: ("sourceBox", "sampleButton", "outputSection"),
    (CINE,): ("cineSection",),
    (PHASES,): ("clinicSection", "analysisSection", "laterScansSection"),
    (TRACE,): ("traceSection",),
    (RADIAL,): ("scanSection", "planningSection", "liverBox", "presetBox"),
    (DRIFT,): ("driftSection",),
    (CINE, PHASES, RADIAL, DRIFT): ("contourSection", "predictionSection"),
    (CINE, PHASES, RADIAL): (
        *("modelSection", "liveSection", "horizonSBox", "fromSBox", "laterEdit"),
        *("breathHoldSBox", "beamOnLatencySBox", "beamOffLatencySBox"),
    ),
}
_OWN_RANGES = ("trainUntilS", "pixelMm", "sliceMm", "referencePhase", "fromS", "untilS")
_PATHS = ("phaseContours", "dose")
_REPORT_BUTTONS = {
    "reconstruction": "scanReportButton",
    "carried": "carryReportButton",
    "model": "modelReportButton",
    "run": "reportButton",
}


class MotionPredictionWidget(MotionWidget):
    logic: MotionPredictionLogic
    option_controls: ClassVar = {f"--{keyword.replace('_', '-')}": label for keyword, label in LABELS.items()}

    def create_logic(self) -> MotionPredictionLogic:
        return MotionPredictionLogic()

    def connect_controls(self) -> None:
        ui, logic = self.ui, self.logic
        self.question = Question(self, logic)
        self.sampleStatus = self.status(ui.sampleStatus, "prediction-sample")
        self.action(ui.sampleButton, partial(logic.loadSample, wait=False), self.job_obstacle)
        self.cine, self.phases = CineControls(self, logic), PhaseControls(self, logic)
        self.trace, self.radial = TraceControls(self, logic), RadialControls(self, logic)
        self.driftScans = ScanListControls(self, ui.driftScansPlace, logic.drift.scans, self._followScans)
        self.view_button(ui.firstScanButton, REFERENCE, logic.drift.referenceProblem)
        self.laterScans = ScanListControls(self, ui.laterScansPlace, logic.phases.scans)
        self.contours = ContourControls(self, logic)

        set_choices(ui.presetBox, {"default": _("Keeps learning"), "paper": _("As in the paper")}.items())
        self.trainStatus = self.status(ui.trainStatus, "prediction-model")
        self.action(ui.trainButton, partial(logic.train, wait=False), self._trainObstacle)
        self.action(ui.openModelButton, self._openModel, self.job_obstacle)

        self.forecasts, self.live = ForecastControls(self, logic), LiveControls(self, logic)
        self._bindSettings()
        self._connectViews()
        self.output = OutputControls(self, ui.outputSection, _("Forecasts"))

    def _bindSettings(self) -> None:
        ui, bind = self.ui, self.bind
        for name in (*_OWN_RANGES, "preset", "axis", "measure"):
            bind.value(getattr(ui, f"{name}Box"), name)
        for name in ("raw", "phases", *_PATHS):
            getattr(ui, f"{name}Edit").filters = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Readable
        for name in _PATHS:
            bind.value(getattr(ui, f"{name}Edit"), name)

    def _connectViews(self) -> None:
        for view in (REFERENCE, BREATHING, SLOW, PLANNING, *CHECKS, MOTION, ERROR):
            self.view_button(getattr(self.ui, f"{view}Button"), view, partial(self.logic.viewProblem, view))
        for key, button in _REPORT_BUTTONS.items():
            offerReport(self, getattr(self.ui, button), key)

    def propose_inputs(self) -> None:
        self.logic.contours.propose(self.logic.route.reference)

    def update_controls(self) -> None:
        source = self.logic.state["source"] if self.logic.isSourceChosen else None
        if source == DRIFT:
            self.logic.drift.followReference()
        for sources, names in _SHOWN_FOR.items():
            for control in (getattr(self.ui, name + end, None) for name in names for end in ("", "Label")):
                if control:
                    set_visible(source in sources, control)
        self.ui.predictionSection.text = _("3. Prediction") if source == DRIFT else _("4. Prediction")
        inputs = self.question, self.cine, self.phases, self.trace, self.radial, self.driftScans, self.laterScans
        for part in (*inputs, self.contours, self.forecasts, self.live, self.output):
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
