"""Opening run folders of any kind."""

from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from organmotion.core.errors import InputError
from organmotion.io.images import PathLike
from organmotion.io.runs import Run, check_whole, read_record

R = TypeVar("R", bound=Run)

_CLASSES = {
    "carried-contours": "prediction.runs:ContouredRun",
    "cine-model": "prediction.cine_runs:CineModelRun",
    "cine-prediction": "prediction.cine_runs:CinePredictionRun",
    "clinic-sample": "io.runs:Run",
    "drift-prediction": "prediction.cine_runs:DriftRun",
    "prediction": "prediction.runs:PredictionRun",
    "prediction-model": "prediction.runs:ModelRun",
    "reconstruction": "prediction.runs:ReconstructionRun",
    "simulated-scan": "prediction.runs:SimulationRun",
    "surrogate": "surrogate.run:SurrogateRun",
    "surrogate-tracking": "surrogate.run:TrackingRun",
    "twin": "twin.run:TwinRun",
    "twin-evaluation": "twin.evaluation_run:EvaluationRun",
    "twin-fit": "twin.fit_run:FitRun",
    "weights": "learning.weights:Weights",
}


def load_run(folder: PathLike) -> Any:
    """The run in a folder, as the class of its kind. Its images and tables are read when first used."""
    folder = Path(folder).resolve()
    record = read_record(folder)
    if record.kind not in _CLASSES:
        raise InputError(f"{folder} holds a run of the unknown kind {record.kind!r}. Update OrganMotion to open it.")
    check_whole(folder, record)
    module, name = _CLASSES[record.kind].split(":")
    return getattr(import_module(f"organmotion.{module}"), name)(folder, record)


def as_run(run: PathLike | Run, wanted: type[R], description: str) -> R:
    loaded = run if isinstance(run, Run) else load_run(run)
    if not isinstance(loaded, wanted):
        raise InputError(f"{loaded.folder} holds a {loaded.record.kind} run. Give {description}.")
    if loaded is run:  # its files are read on demand, and may have changed since it was opened
        check_whole(loaded.folder, loaded.record)
    try:
        getattr(loaded, "settings", None)
    except (LookupError, TypeError) as error:
        raise InputError(f"The run.json of {loaded.folder} is damaged ({error}). Run the job again.") from error
    return loaded


def check_apart(out: PathLike, *inputs: object) -> None:
    """Replacing `out` must not take an input with it."""
    for given in inputs:
        path = given.folder if isinstance(given, Run) else given
        if isinstance(path, str | Path) and Path(path).resolve().is_relative_to(Path(out).resolve()):
            raise InputError(f"The output {out} would replace the input {path}. Choose another folder.")
