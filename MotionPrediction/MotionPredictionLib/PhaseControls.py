"""Step 1 of the panel for a 4D scan with a cine or a trace."""

from functools import partial

import qt
import slicer
from slicer.i18n import tr as _

from MotionPredictionLib.Anatomy import REFERENCE
from MotionPredictionLib.Logic import MotionPredictionLogic
from organmotion.panels.bindings import Widget
from organmotion.panels.widget import MotionWidget
from organmotion.scene.cines import holds_volumes


class PhaseControls:
    def __init__(self, panel: MotionWidget, logic: MotionPredictionLogic) -> None:
        self._panel, self._logic, self._state, self._ui = panel, logic, logic.state, panel.ui
        ui = self._ui
        panel.bind.custom(ui.phasesEdit, lambda: self._state["phases"], logic.phases.setScan)
        panel.action(ui.phasesFolderButton, partial(_chooseFolder, ui.phasesEdit))
        panel.action(ui.cineFolderButton, partial(_chooseFolder, ui.cineEdit))
        chosen = partial(self._state.node, "phaseSequence")
        panel.bind.selector(ui.phaseSequenceSelector, chosen, partial(logic.phases.setScan, None), holds_volumes)
        self.status = panel.status(ui.clinicStatus)
        panel.action(ui.loadPhasesButton, logic.loadPhases, self._obstacle)
        panel.view_button(ui.phaseButton, REFERENCE, logic.phases.referenceProblem)

    def update(self) -> None:
        self._ui.phasesEdit.enabled = self._ui.phasesFolderButton.enabled = not self._state.node("phaseSequence")
        problem = self._obstacle() or self._logic.phases.referenceProblem()
        self.status.say(problem or "\n".join(self._state["phasesLoaded"]["notes"]))

    def _obstacle(self) -> str:
        return self._panel.job_obstacle() or self._logic.phases.scanProblem()


def _chooseFolder(pathEdit: Widget) -> None:
    if folder := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("Choose the folder"), ""):
        pathEdit.currentPath = folder
