"""Getting TotalSegmentator into Slicer's Python, through its extension.

The extension's own `process` would hold up the window, with no way to cancel, and send usage statistics. So a job runs
the package that the extension installs, as the extension itself does.
"""

import importlib
import platform

import slicer
from slicer.i18n import tr as _

from organmotion.anatomy.total_segmentator import has_package
from organmotion.core.errors import CancelledError, MissingPackageError


def requireTotalSegmentator() -> None:
    if has_package():
        return
    if not hasattr(slicer.modules, "totalsegmentator"):
        raise MissingPackageError(
            _(
                "This needs the TotalSegmentator extension. Install it with View > Extensions Manager, and restart "
                "Slicer. Or load a segmentation, or draw the organs in the Segment Editor."
            )
        )
    if platform.system() == "Darwin":
        raise MissingPackageError(
            _(
                "On macOS, TotalSegmentator's extension would replace Slicer's numpy with one too old for OrganMotion. "
                "Run TotalSegmentator outside Slicer, and load its labels here."
            )
        )
    question = _("The TotalSegmentator extension has yet to download its packages, which takes minutes. Do that now?")
    if not slicer.util.confirmOkCancelDisplay(question):
        raise CancelledError(_("TotalSegmentator was not installed."))
    try:
        with slicer.util.WaitCursor():
            importlib.import_module("TotalSegmentator").TotalSegmentatorLogic().setupPythonRequirements()
    except Exception as error:  # its own InstallError, or whatever pip raised
        message = _("The TotalSegmentator extension could not install its packages: {0} Open its module to try again.")
        raise MissingPackageError(message.format(error)) from error
    importlib.invalidate_caches()
