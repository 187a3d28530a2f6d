"""Opening run folders of any kind."""

from pathlib import Path
from typing import Any, TypeVar

from organmotion.core.errors import InputError
from organmotion.io.images import PathLike
from organmotion.runs.motion_result import MotionResult
from organmotion.runs.motion_run import MotionRun
from organmotion.runs.record import check_whole
from organmotion.runs.result import load_run as load_run

R = TypeVar("R", bound=Any)


def as_run(run: Any, wanted: type[R], description: str) -> R:
    loaded = load_run(run) if isinstance(run, str | Path) else run
    if not isinstance(loaded, wanted):
        raise InputError(f"{loaded.folder or 'The argument'} holds a {loaded.record.kind} run. Give {description}.")
    if loaded is run and loaded.folder:  # its files are read on demand, and may have changed since it was opened
        check_whole(loaded.folder, loaded.record)
    try:
        getattr(loaded, "settings", None)
    except (LookupError, TypeError) as error:
        raise InputError(f"The run.json of {loaded.folder} is damaged ({error}). Run the job again.") from error
    return loaded


def as_motion_result(run: Any, description: str) -> MotionRun | MotionResult:
    return as_run(run, MotionRun | MotionResult, description)  # type: ignore[arg-type]


def check_apart(out: PathLike, *inputs: object) -> None:
    """Replacing `out` must not take an input with it."""
    for given in inputs:
        path = getattr(given, "folder", given)
        if isinstance(path, str | Path) and Path(path).resolve().is_relative_to(Path(out).resolve()):
            raise InputError(f"The output {out} would replace the input {path}. Choose another folder.")
