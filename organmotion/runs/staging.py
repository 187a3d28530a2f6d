"""Results that appear whole or not at all."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from organmotion.core.errors import OutputError
from organmotion.io.images import PathLike
from organmotion.runs.inventory import Inventory, is_left_by_file_manager
from organmotion.runs.workspace import replace_folder, workspace

_LIST = ".organmotion-files"
_MOST_NAMED = 3


@contextmanager
def staged_file(path: PathLike, *, overwrite: bool = False, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield a path to write. What was written there, and beside it, moves into place when the block succeeds.

    With `overwrite` it takes the place of a file that `is_ours` recognises, and of nothing else.
    """
    path = Path(path).resolve()

    def check_place() -> None:
        if path.is_dir() or (path.exists() and not is_ours(path)):
            raise OutputError(f"{path} exists, and is not an earlier result of this command. Choose another name.")
        if path.exists() and not overwrite:
            raise OutputError(f"{path} exists. Choose another name, or replace it with `overwrite=True`.")

    with writing(path), workspace(path.parent) as folder:
        check_place()
        yield folder / path.name
        check_place()  # another job may have finished meanwhile
        for written in folder.iterdir():
            written.replace(path.with_name(written.name))


@contextmanager
def new_result_folder(path: PathLike, kind: str, *, overwrite: bool = False) -> Iterator[Path]:
    """A staged folder for a result that is not a run. A hidden list in it tells our files from the user's."""

    def others_in(folder: Path) -> list[str] | None:
        try:
            inventory = Inventory(**json.loads((folder / _LIST).read_bytes())[kind])
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return [name for name in inventory.others_in(folder) if name != _LIST]

    with staged_folder(path, overwrite=overwrite, others_in=others_in) as folder:
        yield folder
        (folder / _LIST).write_text(json.dumps({kind: asdict(Inventory.of(folder))}), encoding="utf-8")


@contextmanager
def staged_folder(
    path: PathLike, *, overwrite: bool = False, others_in: Callable[[Path], list[str] | None]
) -> Iterator[Path]:
    """Yield an empty folder, which becomes `path` when the block succeeds.

    With `overwrite` it takes the place of an earlier result, unless `others_in` lists files there that the user added
    or edited. `others_in` gives None for a folder that holds no such result.
    """
    path = Path(path).resolve()
    with writing(path), workspace(path.parent) as new:
        must_replace(path, overwrite, others_in)
        yield new
        if must_replace(path, overwrite, others_in):  # asked again, since another job may have finished meanwhile
            replace_folder(new, path)
        else:  # neither step can touch a folder that has been filled since
            with suppress(FileNotFoundError):
                path.rmdir()
            new.rename(path)


def must_replace(path: Path, overwrite: bool, others_in: Callable[[Path], list[str] | None]) -> bool:
    """Whether something is at `path`. Raises an `OutputError` if that may not be replaced."""
    if Path.cwd().resolve().is_relative_to(path):  # the result takes the folder's place, which would strand the shell
        raise OutputError(f"A result cannot replace the working folder, {path}. Name a new folder inside it.")
    if not path.exists():
        return False
    if path.is_dir() and all(map(is_left_by_file_manager, path.iterdir())):
        return any(path.iterdir())
    if not path.is_dir() or (others := others_in(path)) is None:
        raise OutputError(f"{path} exists and holds other things than such a result. Choose a new folder.")
    if others:
        more = f" and {len(others) - _MOST_NAMED} more" * (len(others) > _MOST_NAMED)
        raise OutputError(
            f"{path} holds other things than its job wrote: {', '.join(others[:_MOST_NAMED])}{more}. Move or "
            "delete what was added or edited, or choose a new folder."
        )
    if not overwrite:
        raise OutputError(f"{path} holds an earlier result. Choose a new folder, or replace it with `overwrite=True`.")
    return True


def check_free_space(folder: Path, needed_bytes: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed_bytes:
        raise OutputError(
            f"The disk is too full: {needed_bytes / 1e6:,.0f} MB are needed and {free / 1e6:,.0f} MB are free. "
            "Free some space, or write less."
        )


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    """What the system refuses in this block is reported as a failure to write `destination`."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OutputError(f"{destination} cannot be written: {reason}. Free some space, or choose another.") from error
