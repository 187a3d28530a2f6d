"""Training the learned registration methods."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeAlias

from organmotion.api.inputs import StructuresLike, as_image, drawn_on
from organmotion.api.runs import as_run, check_apart
from organmotion.core.changes import changed
from organmotion.core.checks import check_count, check_range
from organmotion.core.errors import CancelledError, OutputError, SettingError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike
from organmotion.learning.settings import OF_THE_NETWORK, Budget, TrainingSettings
from organmotion.learning.weights import Weights, is_checkpoint, open_weights
from organmotion.registration.methods import METHODS, check_pair
from organmotion.runs.record import new_run_folder
from organmotion.runs.workspace import workspace
from organmotion.twin.result import TwinRun

PairLike: TypeAlias = Sequence[StructuresLike]
"""Two images, and then a segmentation of each or of neither."""
DEFAULT_MINUTES = 20.0


def train_network(
    method: str,
    out: PathLike,
    *,
    twins: Sequence[PathLike | TwinRun] = (),
    pairs: Sequence[PairLike] = (),
    labels: Sequence[str] | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    true_fields: bool = False,
    settings: Mapping[str, Any] | None = None,
    resume: PathLike | Weights | None = None,
    checkpoint: PathLike | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Weights:
    """Train "voxelmorph" or "prorseg" on `twins`, moved by random waves, and on `pairs` of scans that are lined up.

    It ends after `minutes` (by default 20) or else after `steps`. `labels` are segments' names: by default the twins'
    organs, and whatever both segmentations of a pair have. With `true_fields` the twins' fields supervise it too.

    Meanwhile it keeps a `checkpoint`, by default beside `out`. `resume` takes that, and finishes it; or it takes
    finished weights, and trains them further. Give the twins and pairs again: weights hold no scan.
    """
    began, progress = time.monotonic(), progress or Progress()
    chosen = TrainingSettings(method)
    earlier = None if resume is None else open_weights(resume, method)
    chosen = _chosen_settings(earlier.settings if earlier else chosen, settings or {}, true_fields, earlier)
    budget = _budget(minutes, steps, earlier)
    runs = [as_run(twin, TwinRun, "the folder of `twin build`") for twin in _listed(twins)]
    if not runs and (chosen.true_fields or not pairs):
        what = "True fields come only from twins" if pairs else "There is nothing to train on"
        raise SettingError(f"{what}. Give --twin RUN{'' if pairs else ', or --pair FIXED MOVING'}.")
    if any(isinstance(pair, str | Path) or len(pair) not in (2, 4) for pair in pairs):
        raise SettingError("A pair is FIXED MOVING, or FIXED MOVING FIXED_SEG MOVING_SEG.")
    out = Path(out).resolve()
    kept = Path(checkpoint or f"{out}-checkpoint").resolve()
    if kept.is_relative_to(out):
        raise OutputError(f"The checkpoint cannot lie within {out}. Choose another folder for it.")
    for folder, other in ((out, kept), (kept, out)):
        check_apart(folder, other, *runs, *(part for pair in pairs for part in pair))
    _check_checkpoint(kept, earlier, overwrite)
    METHODS[method].check_installed()

    with new_run_folder(out, overwrite=overwrite) as folder:
        from organmotion.learning.course import Course
        from organmotion.learning.material import Pair, gathered
        from organmotion.learning.networks import chosen_device
        from organmotion.report.training import write_training_report

        where = chosen_device(device)
        with progress.stage("Preparing the scans", until=0.03):
            read = [Pair(*_read_pair(pair, progress)) for pair in pairs]
            material = gathered(runs, read, None if labels is None else _listed(labels), chosen, earlier, progress)
            del read  # the full-size scans
        course = Course(chosen, material, budget, where, earlier, began, progress)
        try:
            with progress.stage("Training", until=0.99):
                course.train(kept)
        except KeyboardInterrupt:
            if not is_checkpoint(kept):
                raise
            raise CancelledError(f"The training was stopped. To go on, run it again with --resume {kept}") from None
        with progress.stage("Writing the report", until=1):
            write_training_report(course.save(folder))
    if is_checkpoint(kept):
        with workspace(kept.parent) as discarded:
            kept.rename(discarded / kept.name)
    return open_weights(out)


def _chosen_settings(
    start: TrainingSettings, changes: Mapping[str, Any], true_fields: bool, earlier: Weights | None
) -> TrainingSettings:
    chosen = changed(start, changes, allowed=[name for name in asdict(start) if name not in ("method", "true_fields")])
    for name in OF_THE_NETWORK if earlier else ():
        if getattr(chosen, name) != getattr(start, name):
            raise SettingError(f"The weights to resume have {name}={getattr(start, name)}. Keep that, or start afresh.")
    going_on = earlier is not None and not earlier.finished and start.true_fields
    return replace(chosen, true_fields=bool(true_fields) or going_on)


def _budget(minutes: float | None, steps: int | None, earlier: Weights | None) -> Budget:
    if minutes is not None and steps is not None:
        raise SettingError("Give minutes or steps, not both.")
    if steps is not None:
        check_count("steps", steps, 1, 10**8)
        return Budget(int(steps), "steps")
    if minutes is None and earlier and not earlier.finished:
        return Budget(**earlier.record.results["left"])
    minutes = DEFAULT_MINUTES if minutes is None else minutes
    check_range("minutes", minutes, 0.01, 100_000)
    return Budget(60.0 * minutes, "seconds")


def _check_checkpoint(folder: Path, earlier: Weights | None, overwrite: bool) -> None:
    """It will be replaced and then removed, so nothing else may lie there."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not is_checkpoint(folder):
        raise OutputError(f"{folder} holds other things than a checkpoint. Name a new folder with --checkpoint.")
    if not overwrite and not (earlier and earlier.folder == folder):
        raise OutputError(f"{folder} holds a stopped training. Go on with --resume {folder}, or use --overwrite.")


def _read_pair(pair: PairLike, progress: Progress) -> tuple[list[Image], list[Structures]]:
    scans = [as_image(image, warn=progress.warn) for image in pair[:2]]  # type: ignore[arg-type]
    check_pair(*scans)
    drawn = zip(pair[2:], scans, strict=False)
    return scans, [drawn_on(scan, segmentation, warn=progress.warn) for segmentation, scan in drawn]


def _listed(given: Sequence[Any] | str | Path | TwinRun) -> list[Any]:
    return [given] if isinstance(given, str | Path | TwinRun) else list(given)
