"""Where the panels keep runs. They hold patients' images, so by default no cloud drive syncs them."""

from pathlib import Path

import qt
import slicer

from organmotion.io.images import PathLike

_SETTING = "OrganMotion/ResultsFolder"


def results_folder() -> Path:
    """The folder for new runs. It belongs to this computer, so it is not saved with the scene."""
    return Path(slicer.app.userSettings().value(_SETTING) or default_folder())


def choose_results_folder(folder: PathLike | None) -> None:
    """Keep new runs in `folder`, or with None in the default one."""
    slicer.app.userSettings().setValue(_SETTING, str(folder or ""))


def default_folder() -> Path:
    """A folder in the local application data, apart from the private packages, which users may delete."""
    return Path(qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)) / "OrganMotionResults"


def former_folder() -> Path | None:
    """Where release 0.1.0 kept runs by default, in Documents, if some are left and it is not the results folder."""
    folder = Path(slicer.app.defaultScenePath) / "OrganMotion"
    return folder if folder != results_folder() and any(folder.glob("*/run.json")) else None
