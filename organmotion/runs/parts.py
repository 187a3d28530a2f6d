"""Where each field of a result lies in its run folder: in a file, in a numbered set of files, or in run.json."""

import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from organmotion.core.errors import InputError
from organmotion.runs.formats import Format
from organmotion.runs.record import REMEDY, RunRecord
from organmotion.runs.scratch import OnDisk


def stored(name: str, format: Format[Any], *, default: Any = MISSING, read: Callable[..., Any] | None = None) -> Any:
    """A field that is kept in the file `name`. None is not written, and a file that was not written gives `default`.

    With `{}` or `{:03}` in the name, the field is a mapping, with a file for each key. Keys are never users' text.
    `read(path, result)` takes the place of the format's, for a value that needs other fields of the result.
    """
    return field(default=default, metadata={"file": File(name, format, read)})


def recorded(place: str, *, default: Any = MISSING, default_factory: Any = MISSING) -> Any:
    """A field that is kept at a dotted place in run.json. A plain field `name` is kept at "results.name"."""
    return field(default=default, default_factory=default_factory, metadata={"place": place})


def unsaved(*, default: Any = None) -> Any:
    """A field that only saving needs, as for the report. A loaded result has `default`."""
    return field(default=default, metadata={"place": None})


@dataclass(frozen=True)
class File:
    name: str
    format: Format[Any]
    read_with: Callable[..., Any] | None = None

    def write(self, value: Any, folder: Path) -> None:
        if "{" not in self.name:
            self.format.write(value, _with_its_folder(folder / self.name))
            return
        for key in value:
            path = _with_its_folder(folder / self.name.format(key))
            if isinstance(value, OnDisk):
                shutil.copyfile(value.paths[key], path)
            else:
                self.format.write(value[key], path)

    def read(self, folder: Path, record: RunRecord, result: object, default: Any) -> Any:
        if "{" in self.name:
            return OnDisk(self.format, self._paths(folder, record))
        path = folder / self.name
        if default is not MISSING and not any(self.name in (name, name.partition("/")[0]) for name in record.files):
            return default
        try:
            return self.read_with(path, result) if self.read_with else self.format.read(path)
        except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
            raise InputError(f"{path} is damaged ({error}). {REMEDY}") from error

    def _paths(self, folder: Path, record: RunRecord) -> Mapping[Any, Path]:
        start, end = map(re.escape, re.split(r"\{.*\}", self.name))
        found = (re.fullmatch(f"{start}([^/]+){end}", name) for name in record.files)
        return dict(sorted((int(one[1]) if one[1].isdecimal() else one[1], folder / one[0]) for one in found if one))


def _with_its_folder(path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    return path
