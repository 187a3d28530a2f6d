"""Disk space that a result owns until it is saved or forgotten, for what is too large to keep in memory."""

import atexit
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TypeVar

from organmotion.runs.formats import Format
from organmotion.runs.staging import writing
from organmotion.runs.workspace import workspace

K = TypeVar("K", int, str)
T = TypeVar("T")

_root = ContextVar[Path | None]("scratch", default=None)


@contextmanager
def scratch_beside(out: Path) -> Iterator[None]:
    """Within this block, scratch space lies beside `out`, so patient data stay on the drive that the user chose."""
    with writing(out), workspace(out.resolve().parent) as folder:
        before = _root.set(folder)
        try:
            yield
        finally:
            _root.reset(before)


@cache
def _temporary_root() -> Path:
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(workspace(Path(tempfile.gettempdir())))


class Scratch:
    """A `folder` that only this user can read. It is removed with this object, or when the process ends or dies."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=_root.get() or _temporary_root()))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


class OnDisk(Mapping[K, T]):
    """Values in files, each read when it is asked for: in scratch space, or at `paths` in a run folder."""

    def __init__(self, format: Format[T], paths: Mapping[K, Path] | None = None) -> None:
        self.format = format
        self.paths: dict[K, Path] = dict(paths or {})
        self._scratch = Scratch() if paths is None else None

    def __setitem__(self, key: K, value: T) -> None:
        if self._scratch is None:
            raise TypeError("The files of a saved result cannot be changed.")
        path = self.paths.setdefault(key, self._scratch.folder / f"{len(self.paths)}{self.format.suffix}")
        with writing(self._scratch.folder):
            self.format.write(value, path)

    def __getitem__(self, key: K) -> T:
        return self.format.read(self.paths[key])

    def __contains__(self, key: object) -> bool:
        return key in self.paths

    def __iter__(self) -> Iterator[K]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)
