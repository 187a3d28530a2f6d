"""File names for SimpleITK, which crashes on one that is not UTF-8, such as a Latin-1 name from a Windows archive.

Such a file is reached through links in a temporary folder. No voxel is copied there.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_STRAY_BYTE = re.compile("[\ud800-\udfff]")


@contextmanager
def for_reading(path: Path) -> Iterator[str]:
    """Yield a name by which SimpleITK reads `path`, and any data file that its header names."""
    with _linked_folder(path) as folder:
        if not _STRAY_BYTE.search(path.name):
            yield str(folder / path.name)
            return
        mirror = folder.parent
        for neighbour in path.parent.absolute().iterdir():
            (mirror / (_escaped(path.name) if neighbour.name == path.name else neighbour.name)).symlink_to(neighbour)
        yield str(mirror / _escaped(path.name))


@contextmanager
def for_writing(path: Path) -> Iterator[str]:
    """Yield a name for SimpleITK to write. When the block succeeds, that file is `path`."""
    with _linked_folder(path) as folder:
        yield str(folder / (name := _escaped(path.name)))
        if name != path.name:
            path.with_name(name).replace(path)


@contextmanager
def _linked_folder(path: Path) -> Iterator[Path]:
    if not _STRAY_BYTE.search(str(path)):
        yield path.parent
        return
    with tempfile.TemporaryDirectory() as links:
        (link := Path(links, Path(links).name)).symlink_to(path.parent.absolute())
        yield link


def _escaped(name: str) -> str:
    return _STRAY_BYTE.sub(lambda stray: f"_{ord(stray[0]):x}", name)
