"""Removing a job's workspace. Run as a script, this waits for the job's process to end, and then does so.

It starts with every job, so it imports only the standard library.
"""

import shutil
import sys
import time
from pathlib import Path

NEW, REPLACED = "new", "old"
_PATIENCE_S = 5


def discard(workspace: Path) -> None:
    """Remove a workspace. If it holds an earlier result that was never replaced, put that back first."""
    try:
        for earlier in (workspace / REPLACED).glob("*") if (workspace / NEW).exists() else ():
            if not (place := workspace.with_name(earlier.name)).exists():
                earlier.rename(place)
    except OSError:  # this may be its only copy
        return
    shutil.rmtree(workspace, ignore_errors=True)


def _watch(workspace: Path) -> None:
    sys.stdin.buffer.read(1)  # returns when the owner is done, or the system closes a dead owner's pipe
    deadline = time.monotonic() + _PATIENCE_S
    # Windows removes no open file, and a child of the owner may still be writing.
    while workspace.exists() and time.monotonic() < deadline:
        discard(workspace)
        time.sleep(0.05)


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
