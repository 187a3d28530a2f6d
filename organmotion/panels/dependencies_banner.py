"""The notice at the top of a panel that offers to install missing packages."""

from collections.abc import Callable
from pathlib import Path

import qt
from slicer.i18n import tr

from organmotion.core.errors import MissingPackageError
from organmotion.panels.column import push_button, side_by_side
from organmotion.panels.dependencies import install_packages, missing_packages
from organmotion.panels.status import note_label


class InstallBanner(qt.QFrame):  # type: ignore[misc]
    """Hidden while nothing is missing. `on_installed` is called once all is in place."""

    def __init__(self, on_installed: Callable[[], None]) -> None:
        qt.QFrame.__init__(self)
        self._on_installed = on_installed
        self.setFrameShape(qt.QFrame.StyledPanel)
        self.message = note_label()
        self.install_button = push_button(tr("Install"), tr("Download the packages into Slicer's own Python."))
        self.install_button.connect("clicked()", self._install)
        self.folder_button = qt.QPushButton(tr("Install from folder..."))
        self.folder_button.toolTip = tr("For a computer without internet: choose a folder of wheel (.whl) files.")
        self.folder_button.connect("clicked()", self._install_from_folder)
        layout = qt.QVBoxLayout(self)
        layout.addWidget(self.message)
        layout.addLayout(side_by_side(self.install_button, self.folder_button))
        self.refresh()

    def refresh(self) -> None:
        """Look for the packages again: another panel may have installed them."""
        missing = missing_packages()
        self.message.text = tr("OrganMotion needs these Python packages: {names}.").format(names=", ".join(missing))
        # Showing a widget that has no parent yet would open it as a window.
        if not missing or self.parentWidget():
            self.visible = bool(missing)

    def _install_from_folder(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self, tr("Choose the folder of wheels")):
            self._install(Path(folder))

    def _install(self, wheels: Path | None = None) -> None:
        try:
            install_packages(wheels)
        except MissingPackageError as error:  # Slicer has shown pip's log already
            self.message.text = str(error)
            return
        self.refresh()
        if not missing_packages():
            self._on_installed()
