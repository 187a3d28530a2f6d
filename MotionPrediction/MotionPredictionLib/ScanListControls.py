"""A list of 3D scans with their times, and the controls that add to it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import qt
import slicer
from slicer.i18n import tr as _

from MotionPredictionLib.TimedScans import TimedScans
from organmotion.core.cine import DAY_S
from organmotion.io.notes import Warn
from organmotion.panels.bindings import Widget, set_visible
from organmotion.panels.column import push_button
from organmotion.panels.dicom_chooser import DicomChooser
from organmotion.panels.tables import fill_table
from organmotion.panels.widget import MotionWidget
from organmotion.scene.volumes import SCALAR_VOLUME, is_scan

if TYPE_CHECKING:
    from organmotion.panels.dicom import Chosen


class ScanListControls:
    """Fills `place`, an empty widget. `onChange` is for a list whose first scan is the reference, with contours."""

    def __init__(
        self, panel: MotionWidget, place: Widget, scans: TimedScans, onChange: Callable[[], None] | None = None
    ) -> None:
        self._scans, self._onChange, self._state = scans, onChange, panel.logic.state
        dicomButton, zipButton, dicomPlace = qt.QPushButton(), qt.QPushButton(), qt.QWidget()
        self.selector = slicer.qMRMLNodeComboBox()
        self.selector.nodeTypes = [SCALAR_VOLUME]
        self.selector.showChildNodeTypes = self.selector.addEnabled = self.selector.removeEnabled = False
        self.selector.noneEnabled, self.selector.noneDisplay = True, _("Choose a scan to add")
        self.selector.setMRMLScene(slicer.mrmlScene)
        self.selector.toolTip = _("A 3D scan in the scene. Drag its file onto Slicer, or load its DICOM folder.")
        self.timeBox = qt.QDoubleSpinBox()
        self.timeBox.setRange(-DAY_S, DAY_S)
        self.timeBox.decimals, self.timeBox.singleStep, self.timeBox.suffix = 1, 10, _(" s")
        self.timeBox.toolTip = _("The time of the middle of that scan, on one clock with the other scans and any cine.")
        self.addButton = push_button(_("Add"), _("List this scan at this time, or change its time if it is listed."))
        self.removeButton = push_button(_("Remove"), _("Take the selected scan off the list. It stays in the scene."))
        self.table = qt.QTableWidget()
        self.table.selectionBehavior = qt.QAbstractItemView.SelectRows
        self.table.selectionMode = qt.QAbstractItemView.SingleSelection
        self.table.toolTip = _("All must show the same breathing state as the reference.")

        layout = qt.QGridLayout(place)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(dicomButton, 0, 0, 1, 2)
        layout.addWidget(zipButton, 0, 2)
        layout.addWidget(dicomPlace, 1, 0, 1, 3)
        for column, control in enumerate((self.selector, self.timeBox, self.addButton)):
            layout.addWidget(control, 2, column)
        layout.addWidget(self.table, 3, 0, 1, 2)
        layout.addWidget(self.removeButton, 3, 2, qt.Qt.AlignTop)
        layout.setColumnStretch(0, 1)

        kinds = ("image", "segmentation") if onChange else ("image",)
        self.dicom = DicomChooser(panel, dicomButton, zipButton, dicomPlace, self._loadDicom, kinds)  # type: ignore[arg-type]
        panel.bind.node(self.selector, "scanToAdd", is_scan)
        self.timeBox.connect("valueChanged(double)", panel.refresh_soon)
        self.table.connect("itemSelectionChanged()", panel.refresh_soon)
        panel.action(
            self.addButton, self._add, lambda: scans.problem(self.timeBox.value, self._state.node("scanToAdd"))
        )
        panel.action(self.removeButton, self._remove, self._removeObstacle)

    def update(self) -> None:
        rows = [[f"{timeS:g}", volume.GetName()] for timeS, volume in self._scans.volumes.items()]
        fill_table(self.table, [_("Time (s)"), _("Scan")], rows)
        set_visible(rows, self.table, self.removeButton)

    def _loadDicom(self, chosen: "Chosen", warn: Warn) -> None:
        from organmotion.panels.dicom import load_chosen  # pydicom is slow to import

        self._state.set_node("scanToAdd", load_chosen(chosen, warn)["volume"])

    def _add(self) -> None:
        self._scans.add(self.timeBox.value, self._state.node("scanToAdd"))
        self._state.set_node("scanToAdd", None)
        self._changed()

    def _remove(self) -> None:
        self._scans.remove(list(self._scans.volumes)[self.table.currentRow()])
        self._changed()

    def _removeObstacle(self) -> str:
        return "" if 0 <= self.table.currentRow() < len(self._scans.volumes) else _("Select a scan in the list.")

    def _changed(self) -> None:
        if self._onChange:
            self._onChange()
