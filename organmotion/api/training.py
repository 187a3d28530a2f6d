"""Training the learned registration methods."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from organmotion.api.inputs import drawn_on
from organmotion.api.job import as_result, job
from organmotion.core.errors import CancelledError, OutputError, SettingError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike, as_image
from organmotion.io.segmentations import StructuresLike
from organmotion.learning.settings import ARCHITECTURE, NetworkSettings
from organmotion.learning.weights import Weights, is_checkpoint, open_weights
from organmotion.registration.methods import METHODS, check_pair
from organmotion.runs.workspace import workspace
from organmotion.twin.result import Twin


@job
def train_network(
    method: str,
    out: PathLike | None = None,
    *,
    twins: Sequence[PathLike | Twin] = (),
    pairs: Sequence[Sequence[StructuresLike]] = (),
    labels: Sequence[str] | None = None,
    resume: PathLike | Weights | None = None,
    checkpoint: PathLike | None = None,
    settings: NetworkSettings | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **keywords: Any,
) -> Weights:
    """Train "voxelmorph" or "prorseg" on `twins`, moved by random waves, and on `pairs` of rigidly aligned scans.

    A pair is two images, and optionally a segmentation of each. `labels` are segments' names: by default the twins'
    organs, and those that both segmentations of a pair have. `keywords` are `NetworkSettings`, such as `minutes`.

    While it runs it keeps a `checkpoint`, by default beside `out`. `resume` takes a checkpoint and finishes it, or
    takes finished weights and trains them further. Give the twins and pairs again: weights hold no scan.
    """
    began, progress = time.monotonic(), progress or Progress()
    earlier = None if resume is None else open_weights(resume, method)
    chosen = _settings(settings, {**keywords, "method": method}, earlier)
    opened = [as_result(twin, Twin, "a twin") for twin in _listed(twins)]
    if not opened and (chosen.true_fields or not pairs):
        what = "True fields come only from twins" if pairs else "There is nothing to train on"
        raise SettingError(f"{what}. Give `twins`{'' if pairs else ' or `pairs`'}.")
    if any(isinstance(pair, str | Path) or len(pair) not in (2, 4) for pair in pairs):
        raise SettingError("A pair is a fixed and a moving image, and then a segmentation of each or of neither.")
    kept = _checkpoint_folder(checkpoint, out, earlier, overwrite)
    METHODS[method].check_installed()

    from organmotion.learning.networks import chosen_device
    from organmotion.learning.schedule import run_training
    from organmotion.learning.training_data import TrainingPair, training_data

    device = chosen_device(chosen.device)
    with progress.stage("Preparing the scans", until=0.03):
        read = [TrainingPair(*_read_pair(pair, progress)) for pair in pairs]
        data = training_data(opened, read, None if labels is None else _listed(labels), chosen, earlier, progress)
        del read  # the full-size scans
    try:
        with progress.stage("Training", until=0.9):
            weights = run_training(chosen, data, device, earlier, kept, began, progress)
        if out is not None:  # saved here, since the checkpoint must outlive a failure to save
            weights = weights.save(out, overwrite=overwrite, progress=progress)
    except KeyboardInterrupt:
        if not (kept and is_checkpoint(kept)):
            raise
        raise CancelledError(f"The training was stopped. To go on, run it again with `resume='{kept}'`") from None
    if kept and is_checkpoint(kept):
        with workspace(kept.parent) as discarded:
            kept.rename(discarded / kept.name)
    return weights


def _settings(settings: Any, keywords: Mapping[str, Any], earlier: Weights | None) -> NetworkSettings:
    """The training's settings. Resumed weights give the defaults, except for how long and where to train."""
    start = NetworkSettings()
    if earlier:
        start = replace(earlier.settings, minutes=None, steps=None, device=start.device, true_fields=False)
    given = start.changed(settings) if isinstance(settings, Mapping) else settings or start
    chosen = NetworkSettings.of(given, **keywords)
    for name in ARCHITECTURE if earlier else ():
        if getattr(chosen, name) != getattr(start, name):
            raise SettingError(f"The weights to resume have {name}={getattr(start, name)}. Keep that, or start afresh.")
    goes_on_supervised = earlier and earlier.settings.true_fields and not earlier.finished
    return replace(chosen, true_fields=True) if goes_on_supervised else chosen


def _checkpoint_folder(
    given: PathLike | None, out: PathLike | None, earlier: Weights | None, overwrite: bool
) -> Path | None:
    """Where to keep the checkpoint, if anywhere. It will be replaced and removed, so nothing else may lie there."""
    if not given and out is None:
        return None
    folder = Path(given or f"{Path(out or '').resolve()}-checkpoint").resolve()
    if out is not None and (folder.is_relative_to(Path(out).resolve()) or Path(out).resolve().is_relative_to(folder)):
        raise OutputError(f"The checkpoint and {out} cannot lie within each other. Choose another `checkpoint`.")
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        if not is_checkpoint(folder):
            raise OutputError(f"{folder} holds other things than a checkpoint. Give a new folder as `checkpoint`.")
        if not overwrite and not (earlier and earlier.folder == folder):
            raise OutputError(f"{folder} holds a stopped training. Give it as `resume`, or use `overwrite=True`.")
    return folder


def _read_pair(pair: Sequence[Any], progress: Progress) -> tuple[list[Image], list[Structures]]:
    scans = [as_image(image, warn=progress.warn) for image in pair[:2]]
    check_pair(*scans)
    drawn = zip(pair[2:], scans, strict=False)
    return scans, [drawn_on(scan, segmentation, warn=progress.warn) for segmentation, scan in drawn]


def _listed(given: Sequence[Any] | str | Path | Twin) -> list[Any]:
    return [given] if isinstance(given, str | Path | Twin) else list(given)
