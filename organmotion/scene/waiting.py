"""Keep the window alive through slow work that Slicer's own process has to do.

A Python thread starves while Slicer's event loop is idle. So the main thread waits in Python, and runs the loop itself.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import slicer

P = ParamSpec("P")
T = TypeVar("T")

_UNNOTICED_S = 0.2
_FRAME_S = 0.03


class _Wait(threading.local):
    """The state of `waiting`. Each thread has its own, so work in the background never touches the window."""

    label = ""
    due_s = 0.0
    dialog: Any = None
    is_in_event = False
    """Whether an event is being handled, such as a step of playback. Its work is not interrupted again."""

    @property
    def may_yield(self) -> bool:
        return bool(self.label) and not self.is_in_event


_wait = _Wait()


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """A block of slow work, in which `in_background` and `keep_alive` work. After a moment, a dialog shows `label`.

    The dialog is modal, so the user cannot change the scene under the work. A job's `prepare` and `load` run in one.
    """
    if is_waiting():
        yield
        return
    _wait.label, _wait.due_s = label, time.monotonic() + _UNNOTICED_S
    try:
        yield
    finally:
        dialog, _wait.dialog, _wait.label = _wait.dialog, None, ""
        if dialog:
            dialog.hide()
            dialog.deleteLater()


def is_waiting() -> bool:
    return bool(_wait.label)


def interrupts_work() -> bool:
    """Whether the caller was set off by an event, in the middle of work on the scene."""
    return _wait.is_in_event


def in_background(call: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """The result of `call`, which reads files or computes on arrays. It must touch no node of the scene, nor Qt."""
    if not _wait.may_yield:
        return call(*arguments, **options)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call, *arguments, **options)
        keep_alive()
        while not wait([future], _FRAME_S).done:
            keep_alive()
    return future.result()


def keep_alive() -> None:
    """Let the window handle its events, if that is due. Call it between steps that must run on the main thread."""
    if not _wait.may_yield or time.monotonic() < _wait.due_s:
        return
    if not _wait.dialog:
        _wait.dialog = _modal_dialog(_wait.label)
    _wait.is_in_event = True
    try:
        slicer.app.processEvents()
    finally:
        _wait.is_in_event, _wait.due_s = False, time.monotonic() + _FRAME_S


def _modal_dialog(label: str) -> Any:
    dialog = slicer.util.createProgressDialog(maximum=0, labelText=label, windowTitle="OrganMotion")
    dialog.setCancelButton(None)
    dialog.hide()  # Qt takes up a change of modality only when it shows a window
    dialog.modal = True
    for signal in ("rejected()", "canceled()"):  # Escape and closing would let the next click through
        dialog.connect(signal, dialog, "show()")  # held by a Python slot, one without a parent would be freed twice
    dialog.show()
    return dialog
