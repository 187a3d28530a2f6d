"""What the panel asks first: what does the user have?"""

from functools import partial

import qt
from slicer.i18n import tr as _

from MotionPredictionLib.Logic import MotionPredictionLogic
from MotionPredictionLib.Route import CINE, DRIFT, PHASES, RADIAL, TRACE
from organmotion.panels.bindings import set_choices, set_visible
from organmotion.panels.column import fill, push_button
from organmotion.panels.status import note_label
from organmotion.panels.widget import MotionWidget

_SOURCES = {
    CINE: (_("A cine and one contour"), _("Track, forecast and gate in the cine's plane, as on an MR-linac.")),
    PHASES: (_("A 4D scan"), _("Amplitudes and the ITV. With a cine or a trace, forecast and gate in 3D.")),
    TRACE: (_("A trace alone"), _("Period, amplitude and regularity, and forecasts of the trace.")),
    RADIAL: (_("A radial MRI scan"), _("Forecast breathing and drift in 3D, from raw k-space.")),
    DRIFT: (_("A few 3D scans"), _("Forecast the slow drift of the organs, minutes ahead.")),
}


class Question:
    """Once it is answered, a list takes its place."""

    def __init__(self, panel: MotionWidget, logic: MotionPredictionLogic) -> None:
        self._logic, self._ui = logic, panel.ui
        layout = fill(panel.ui.questionPlace, title := qt.QLabel(_("What do you have?")))
        title.styleSheet = "font-weight: bold"
        for source, (name, purpose) in _SOURCES.items():
            button, note = push_button(name, purpose), note_label()
            note.text = purpose
            layout.addSpacing(8)
            layout.addWidget(button)
            layout.addWidget(note)
            panel.action(button, partial(logic.setSource, source))
        set_choices(panel.ui.sourceBox, ((source, name) for source, (name, _purpose) in _SOURCES.items()))
        panel.bind.custom(panel.ui.sourceBox, lambda: logic.state["source"], logic.setSource)

    def update(self) -> None:
        set_visible(not self._logic.isSourceChosen, self._ui.questionPlace)
        self._ui.sourceBox.enabled = not self._logic.busy
