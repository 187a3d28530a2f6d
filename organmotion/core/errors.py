"""The library's own errors. Each message names the file or setting at fault, and the remedy.

A message names a keyword in backticks, as `dose` or `format="dicom"`. The command prints its flag there instead.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class OrganMotionError(Exception):
    """A failure that the user can mend. The command prints it in one line; a panel shows it in a dialog."""


class OrganMotionWarning(UserWarning):
    """Something that the user should know about a result or an input."""


class InputError(OrganMotionError):
    """A file or an array cannot be used."""


class NoTimingError(InputError):
    """A cine does not say when its frames were taken, so the user must."""


class SettingError(OrganMotionError):
    """A setting is out of range, or names something unknown."""


class OutputError(OrganMotionError):
    """A result cannot be written."""


class RegistrationError(OrganMotionError):
    """A registration failed, so nothing may be built on it."""


class MissingPackageError(OrganMotionError):
    """An optional package is needed and is not installed."""


class CancelledError(OrganMotionError):
    """The user stopped the job."""


def warn_user(message: str) -> None:
    """Issue an `OrganMotionWarning` that points at the line which called the library."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("organmotion."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, OrganMotionWarning, stacklevel=level)


@contextmanager
def naming(file: object) -> Iterator[None]:
    """Put the file's name before any `InputError` of this block that lacks it."""
    try:
        yield
    except InputError as error:
        if not str(error).startswith(str(file)):
            error.args = (f"{file}: {error}",)
        raise
