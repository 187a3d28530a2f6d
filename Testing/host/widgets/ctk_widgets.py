"""Stand-ins for CTK's widgets. Each public name is a property, slot or signal of the C++ header."""

import re

from host import dialogs
from host.pythonqt.proxy import exposed
from host.pythonqt.signals import Signal
from host.widgets.properties import delegated, stored
from PySide6.QtCore import QEvent, QRect, QSize, Qt
from PySide6.QtWidgets import (
    QAbstractButton,
    QDoubleSpinBox,
    QHBoxLayout,
    QLineEdit,
    QSizePolicy,
    QSlider,
    QStyle,
    QStyleOptionButton,
    QStylePainter,
    QToolButton,
    QWidget,
)

_HEADER_HEIGHT = 24
_WAS_SET = Qt.WidgetAttribute.WA_WState_ExplicitShowHide


def row(parent, *widgets):
    layout = QHBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


@exposed
class ctkCollapsibleButton(QAbstractButton):
    contentsCollapsed = Signal("bool")
    collapsed = property(lambda self: not self.isChecked(), lambda self, value: self.setChecked(not value))
    collapsedHeight = stored("collapsedHeight", 10)
    flat = stored("flat", False)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._is_arranging = False
        self.setCheckable(True)
        self.setChecked(True)
        self.setContentsMargins(0, _HEADER_HEIGHT, 0, 0)
        self.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Preferred)
        self.toggled.connect(self._fold)

    def _fold(self, opened):
        self.setMaximumHeight(2**24 - 1 if opened else _HEADER_HEIGHT)
        for child in self.children():
            if child.property("visibilityToParent") is not None:
                self._arrange(child)
        self.updateGeometry()
        self.contentsCollapsed.emit(not opened)

    def _arrange(self, child):
        """As CTK does, make Qt forget that the child was shown. Showing it again then rewrites a spin box's text."""
        self._is_arranging = True
        is_wanted = child.property("visibilityToParent")
        child.setVisible(is_wanted and self.isChecked())
        child.setAttribute(_WAS_SET, not is_wanted)
        self._is_arranging = False

    def childEvent(self, event):
        if event.polished() and (child := event.child()).property("visibilityToParent") is None:
            child.setProperty("visibilityToParent", not (child.isHidden() and child.testAttribute(_WAS_SET)))
            child.installEventFilter(self)

    def eventFilter(self, child, event):
        if event.type() in (QEvent.Type.ShowToParent, QEvent.Type.HideToParent) and not self._is_arranging:
            child.setProperty("visibilityToParent", event.type() == QEvent.Type.ShowToParent)
            self._arrange(child)
        return False

    def _header(self):
        return QRect(0, 0, self.width(), _HEADER_HEIGHT)

    def hitButton(self, position):
        return self._header().contains(position)

    def sizeHint(self):
        return QWidget.sizeHint(self) if self.isChecked() else self._header_size()

    def minimumSizeHint(self):
        return QWidget.minimumSizeHint(self) if self.isChecked() else self._header_size()

    def _header_size(self):
        return QSize(self.fontMetrics().horizontalAdvance(self.text()) + 40, _HEADER_HEIGHT)

    def paintEvent(self, event):
        option = QStyleOptionButton()
        option.initFrom(self)
        option.rect = self._header()
        with QStylePainter(self) as painter:
            painter.drawControl(QStyle.ControlElement.CE_PushButtonBevel, option)
            alignment = Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextShowMnemonic
            painter.drawText(option.rect.adjusted(8, 0, 0, 0), alignment, f"{'▸▾'[self.isChecked()]}  {self.text()}")


@exposed
class ctkSliderWidget(QWidget):
    valueChanged = Signal("double")
    valueIsChanging = Signal("double")
    value = property(lambda self: self._value, lambda self, value: self.setValue(value))
    prefix = delegated("_box", "prefix")
    suffix = delegated("_box", "suffix")
    decimals = delegated("_box", "decimals")
    tracking = delegated("_slider", "tracking")
    pageStep = stored("pageStep", 10.0)

    def _scale_property(name):
        def write(self, value):
            self._box.setProperty(name, float(value))
            self._follow_box()

        return property(lambda self: self._box.property(name), write)

    minimum, maximum, singleStep = map(_scale_property, ("minimum", "maximum", "singleStep"))

    def __init__(self, parent=None):
        super().__init__(parent)
        self._slider, self._value = QSlider(Qt.Orientation.Horizontal), 0.0
        self._box = QDoubleSpinBox(maximum=99, minimumWidth=90)  # it announces each keystroke, as CTK's does
        row(self, self._slider, self._box)
        self._follow_box()
        self._slider.valueChanged.connect(self._follow_slider)
        self._box.valueChanged.connect(self._announce)

    def setValue(self, value):
        self._box.setValue(value)

    def setDecimals(self, decimals):
        self._box.setDecimals(decimals)

    def _follow_slider(self, steps):
        self._box.setValue(steps * self.singleStep)

    def _follow_box(self):
        self._slider.blockSignals(True)
        self._slider.setRange(round(self.minimum / self.singleStep), round(self.maximum / self.singleStep))
        self._slider.setValue(round(self._box.value() / self.singleStep))
        self._slider.blockSignals(False)

    def _announce(self, value):
        self._follow_box()
        # CTK's value is the slider's, a number of steps times the step: 0.35000000000000003 where the box shows 0.35.
        stepped = self._slider.value() * self.singleStep
        self._value = value = stepped if abs(stepped - value) < 1e-9 else value
        if self._slider.isSliderDown():
            self.valueIsChanging.emit(value)
        self.valueChanged.emit(value)


@exposed
class ctkPathLineEdit(QWidget):
    Dirs, Files, Drives, NoSymLinks, Readable, Writable, Executable = (1 << bit for bit in range(7))
    AllEntries, Hidden, AllDirs, NoDotAndDotDot, NoDot, NoDotDot = 0x7, 0x100, 0x400, 0x1000, 0x2000, 0x4000
    ShowDirsOnly = 1
    AdjustToContentsOnFirstShow, AdjustToContents, AdjustToMinimumContentsLength = range(3)

    currentPathChanged = Signal("QString")
    validInputChanged = Signal("bool")
    currentPath = property(lambda self: self._edit.text(), lambda self, path: self.setCurrentPath(path))
    filters = stored("filters", AllEntries | NoDotAndDotDot | Readable)
    label = stored("label", "")
    minimumContentsLength = stored("minimumContentsLength", 0)
    nameFilters = stored("nameFilters", ())
    options = stored("options", 0)
    settingKey = stored("settingKey", "")
    showHistoryButton = stored("showHistoryButton", True)
    sizeAdjustPolicy = stored("sizeAdjustPolicy", AdjustToContentsOnFirstShow)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._edit, self._is_valid = QLineEdit(), False
        self._button = QToolButton(text="...")
        row(self, self._edit, self._button)
        self._edit.textChanged.connect(self._announce)
        self._button.clicked.connect(self.browse)

    def setCurrentPath(self, path):
        self._edit.setText(str(path))

    def minimumSizeHint(self):
        """As in CTK, as wide as the path unless a length is given."""
        shown = "X" * self.minimumContentsLength or self.currentPath
        return QSize(self.fontMetrics().horizontalAdvance(shown) + 40, self._edit.minimumSizeHint().height())

    def browse(self):
        dialog = "getOpenFileName" if self.filters & self.Files else "getExistingDirectory"
        if path := dialogs.ask_for_path(dialog, self, self.label, self.currentPath):
            self.setCurrentPath(path)

    def _announce(self, path):
        """As in CTK, an empty path is not announced, nor one that misses the name filters, even beside "*"."""
        endings = re.findall(r"\*\.(\w+)", " ".join(self.nameFilters))
        was_valid = self._is_valid
        self._is_valid = bool(re.fullmatch("|".join(rf".*\.{ending}?" for ending in endings) or ".+", path))
        if self._is_valid:
            self.currentPathChanged.emit(path)
        if self._is_valid != was_valid:
            self.validInputChanged.emit(self._is_valid)
