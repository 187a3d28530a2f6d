"""Running a study's commands, each in a process of its own: here, or on the workers of a Dask cluster."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from organmotion.core.errors import InputError, MissingPackageError
from organmotion.study.plan import Task

Runner: TypeAlias = Callable[[Sequence[Task]], Iterator[tuple[Task, str]]]
"""Yields each task as it ends, with why it failed, or "" if it did not. A finished task is run again."""
_CONNECT_S = 15


def is_done(task: Task) -> bool:
    """Whether its folder exists. That is enough, since a command's output appears whole or not at all."""
    return task.folder.is_dir()


def run_task(task: Task, home: Path) -> str:
    """Run the command in `home`. Returns why it failed, or "" if it did not."""
    output = ["--out", str(task.folder), "--overwrite", "--progress", "none"]
    command = [sys.executable, "-P", "-m", "organmotion", *task.arguments, *output]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"}
    try:
        ended = subprocess.run(command, cwd=home, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except (OSError, ValueError) as error:
        return f"The command could not start: {error}"
    if ended.returncode == 0 and is_done(task):
        return ""
    last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("organmotion: error: ")
    return last_line or f"The command ended with status {ended.returncode} and no run."


@contextmanager
def runner(home: Path, scheduler: str | None) -> Iterator[Runner]:
    if scheduler is None:  # one at a time, since each command uses every core
        yield lambda tasks: ((task, run_task(task, home)) for task in tasks)
        return
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise MissingPackageError("`scheduler` needs the extra 'cluster': pip install distributed") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler} ({error}). Start one, or leave it out.") from error

    def on_cluster(tasks: Sequence[Task]) -> Iterator[tuple[Task, str]]:
        # The scheduler gives a lost worker's tasks to another.
        futures = {client.submit(run_task, task, home, pure=False): task for task in tasks}
        for future in as_completed(futures, loop=client.loop, raise_errors=False):
            try:
                problem = future.result()
            except Exception as error:
                problem = f"The cluster could not run it: {error!r}"
            task = futures[future]
            yield task, problem or ("" if is_done(task) else "Its run is not here. The workers must share this folder.")

    with client:
        yield on_cluster
