"""The main window: a module's panel beside the views."""

import shiboken6
import slicer
from host.pythonqt.proxy import exposed, unwrap
from PySide6.QtCore import QEvent, QObject, QSize, Qt
from PySide6.QtWidgets import QFrame, QLayout, QMainWindow, QScrollArea, QSizePolicy, QSplitter, QVBoxLayout, QWidget


class ModulePanel(QScrollArea):
    """Laid out as qSlicerModulePanel: it never scrolls sideways, and a module's preferred width is its least."""

    def __init__(self):
        super().__init__(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setViewportMargins(6, 6, 6, 6)
        contents = QWidget()
        self._column = QVBoxLayout(contents, sizeConstraint=QLayout.SizeConstraint.SetMinAndMaxSize)
        self._column.setContentsMargins(0, 0, 0, 0)
        self._column.addStretch()
        self.setWidget(contents)

    def add(self, module):
        self._column.insertWidget(0, module, 1)
        module.setSizePolicy(QSizePolicy.Policy.Minimum, module.sizePolicy().verticalPolicy())
        module.setVisible(True)
        module.installEventFilter(self)
        self.updateGeometry()
        module._enter()

    def remove(self):
        module = self._column.itemAt(0).widget()
        module._exit()
        module.removeEventFilter(self)
        # Slicer never deletes this item. Qt goes on telling it of changes, and the next item keeps stale heights.
        shiboken6.invalidate(self._column.takeAt(0))
        module.setVisible(False)
        module.setParent(None)

    def eventFilter(self, watched, event):
        if event.type() == QEvent.Type.Resize:
            self.updateGeometry()
        return super().eventFilter(watched, event)

    def minimumSizeHint(self):
        return QSize(self.widget().minimumSizeHint().width() + self.verticalScrollBar().sizeHint().width() + 12, 0)


@exposed
class qSlicerModuleSelectorToolBar(QObject):
    selectedModule = property(lambda self: self._selected)

    def __init__(self, panel_area):
        super().__init__()
        self._panel_area, self._selected = panel_area, ""

    def selectModule(self, name):
        if name == self._selected:
            return
        if self._selected:
            self._panel_area.remove()
        self._selected = name
        if name:
            module = unwrap(slicer.util.getModule(name))
            self._panel_area.window().setWindowTitle(module.title)
            self._panel_area.add(module.widgetRepresentation())


@exposed
class qSlicerMainWindow(QMainWindow):
    def __init__(self, viewport, toolbar):
        super().__init__(objectName="qSlicerMainWindow")
        self._panel_area = ModulePanel()
        self._selector = qSlicerModuleSelectorToolBar(self._panel_area)
        splitter = QSplitter(childrenCollapsible=False)
        splitter.addWidget(self._panel_area)
        splitter.addWidget(viewport)
        splitter.setStretchFactor(1, 1)
        self.setCentralWidget(splitter)
        self.addToolBar(toolbar)
        self.statusBar()
        self.resize(1500, 960)
        self._reset_widths()

    def _reset_widths(self):
        self.centralWidget().setSizes([460, 1040])

    def moduleSelector(self):
        return self._selector
