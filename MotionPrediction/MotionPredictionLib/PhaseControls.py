"""Step 1 of the panel for a 4D scan with a cine or a trace."""

from functools import partial

import qt
import slicer
from slicer.i18n import tr as _

from MotionPredictionLib.Anatomy import REFERENCE
from MotionPredictionLib.Logic import MotionPredictionLogic
from MotionPredictionLib.Phases import PATHS
from MotionPredictionLib.RadialControls import offerFiles
from organmotion.panels.widget import MotionWidget
from organmotion.scene.cines import holds_volumes


class PhaseControls:
    def __init__(self, panel: MotionWidget, logic: MotionPredictionLogic) -> None:
        self._panel, self._logic, self._state, self._ui = panel, logic, logic.state, panel.ui
        ui = self._ui
        for name in PATHS:
            offerFiles(edit := getattr(ui, f"{name}Edit"))
            panel.bind.custom(edit, partial(self._state.__getitem__, name), partial(self._choosePath, name))
        for name in ("referencePhase", "frameIntervalS", "traceOffsetS"):
            panel.bind.value(getattr(ui, f"{name}Box"), name)
        panel.bind.value(ui.cineUntilSBox, "trainUntilS")
        for name in ("phases", "cine"):
            panel.action(getattr(ui, f"{name}FolderButton"), partial(self._chooseFolder, name))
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

    def _chooseFolder(self, name: str) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("Choose the folder"), ""):
            self._choosePath(name, folder)

    def _choosePath(self, name: str, path: str) -> None:
        if name == "phases":
            self._logic.phases.setScan(path)
        else:
            self._state[name] = path
