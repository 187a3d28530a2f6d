"""The hidden folder in which a job works. It holds patient data, so it must go however the job ends.

The owner removes it. If the owner is killed, a watcher in a process of its own does. If both die, as in a power cut,
the next job that writes beside it does, having found its lock free.
"""

import hashlib
import platform
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from organmotion.runs import leftovers

# A network drive may not show one computer's lock to another, so each sweeps only its own folders.
_PREFIX = f".organmotion-partial-{hashlib.sha256(platform.node().encode()).hexdigest()[:6]}"
_LOCK = "lock"
_NO_LOCK = (OSError, NotImplementedError)
# On Windows: no console to close, and no Ctrl+C. Elsewhere a new session does the same.
_DETACHED = getattr(subprocess, "CREATE_NO_WINDOW", 0) | getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


def real_python() -> str:
    """The Python to start. In Slicer, sys.executable is a launcher: killing that would leave its Python running."""
    return shutil.which("python-real") or sys.executable


@contextmanager
def workspace(parent: Path) -> Iterator[Path]:
    """Yield an empty folder, inside a hidden one in `parent`, so that a result moves out of it by a rename."""
    from filelock import FileLock  # not bundled with Slicer

    parent.mkdir(parents=True, exist_ok=True)
    folder = parent.absolute() / f"{_PREFIX}{secrets.token_hex(4)}"
    with ExitStack() as undo:
        undo.callback(_start_watcher(folder).communicate, b"\n")
        folder.mkdir()
        undo.callback(leftovers.discard, folder)
        _sweep(parent, folder.stat().st_uid)
        with suppress(*_NO_LOCK):  # where the file system has no locks, no sweep gets one either
            undo.enter_context(FileLock(folder / _LOCK, timeout=0, thread_local=False))
        (folder / leftovers.NEW).mkdir()
        yield folder / leftovers.NEW


def replace_folder(new: Path, earlier: Path) -> None:
    """Move a workspace's folder into the place of one beside it. If this stops half way, the earlier one returns."""
    aside = new.with_name(leftovers.REPLACED)
    aside.mkdir()
    earlier.rename(aside / earlier.name)
    new.rename(earlier)


def _sweep(parent: Path, user: int) -> None:
    """Remove this user's workspaces in `parent` whose jobs are dead."""
    from filelock import FileLock

    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(*_NO_LOCK):  # such as the timeout on a living job's lock
            # A job takes its lock before it puts anything else there.
            if folder.lstat().st_uid == user and any(entry.name != _LOCK for entry in folder.iterdir()):
                with FileLock(folder / _LOCK, timeout=0):
                    pass
                leftovers.discard(folder)


def _start_watcher(folder: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [real_python(), "-P", "-S", leftovers.__file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=_DETACHED,
    )
