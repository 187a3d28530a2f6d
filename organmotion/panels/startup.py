"""What a module does once Slicer has started, before anyone has opened its panel."""

from collections.abc import Callable
from typing import Any

import qt
import slicer

from organmotion.panels.status import errors_shown

SAMPLE_CATEGORY = "OrganMotion"


def after_startup(call: Callable[[], None]) -> None:
    """Call `call` once Slicer has started. A module dragged onto a running Slicer has missed that signal."""
    if hasattr(slicer.modules, "sampledata"):  # at start-up, all modules are constructed before any is listed here
        qt.QTimer.singleShot(0, call)  # by then this one is loaded too
    else:
        slicer.app.connect("startupCompleted()", call)


def register_sample(name: str, load: Callable[[], Any], thumbnail: str) -> None:
    """Offer a sample in the Sample Data module. It is made on the spot, so nothing is downloaded."""
    import SampleData  # a Slicer module, importable only after start-up

    def make(_source: Any) -> None:
        with errors_shown():
            load()

    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category=SAMPLE_CATEGORY,
        sampleName=name,
        uris=[],
        fileNames=[],
        customDownloader=make,
        thumbnailFileName=thumbnail,
    )


def wake_on_scene_load(module_name: str) -> None:
    """Create the module's logic when a scene with its results is loaded, even if the panel is never opened."""
    scene = slicer.mrmlScene

    def wake(*_event: Any) -> None:
        parameters = scene.GetSingletonNode(module_name, "vtkMRMLScriptedModuleNode")
        if parameters and parameters.GetParameter("view"):
            slicer.util.getModuleLogic(module_name).resume()

    scene.AddObserver(scene.EndImportEvent, wake)
    wake()  # a scene named on the command line may be in already
