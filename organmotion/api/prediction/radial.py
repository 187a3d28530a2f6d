"""Training a predictor on a radial scan, and replaying it."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from organmotion.api.inputs import StructuresLike, as_structures
from organmotion.api.prediction.raw import chosen_spokes, opened_scan, raw_hash
from organmotion.api.runs import as_run, check_apart, load_run
from organmotion.core.checks import check_choice
from organmotion.core.errors import SettingError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike, write_image
from organmotion.io.kspace.options import RawOptions
from organmotion.io.segmentations import write_segmentation
from organmotion.prediction import model_files, runs
from organmotion.prediction.runs import ModelRun, PredictionRun
from organmotion.prediction.settings import PRESETS, ForecastSettings, TrainingSettings
from organmotion.runs.record import RunRecord, content_hash, new_run_folder, write_record

_MOST_OVERSHOOT = 1.25  # beyond this, the user and the file disagree on how long the scan lasted


def train_predictor(
    raw: PathLike,
    segmentation: StructuresLike,
    out: PathLike,
    *,
    liver: str | int,
    target: str | int | None = None,
    gi: Iterable[str | int] = (),
    until_s: float | None = None,
    preset: str = PRESETS[0],
    options: RawOptions | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ModelRun:
    """Learn the patient's breathing from the spokes before `until_s`. The segmentation is drawn on the reference.

    Every segment is forecast. The `gi` organs' drift is followed too, and the `target` is gated.
    """
    progress, options = progress or Progress(), options or RawOptions()
    check_choice("preset", preset, PRESETS)
    check_apart(out, raw, segmentation)
    with opened_scan(raw, options, progress) as scan, new_run_folder(out, overwrite=overwrite) as folder:
        from organmotion.prediction import training

        structures = as_structures(segmentation, scan.encoding.grid, warn=progress.warn)
        settings = TrainingSettings(
            structures.find(liver).name,
            None if target is None else structures.find(target).name,
            tuple(dict.fromkeys(structures.find(organ).name for organ in ([gi] if isinstance(gi, str) else gi))),
            preset,
        )
        training.check_roles(structures, settings)
        spokes = chosen_spokes(scan, None, until_s)
        if until_s is not None and until_s > _MOST_OVERSHOOT * scan.times_s[-1] > 0:
            raise SettingError(
                f"--until-s is {until_s:g}, but the scan ends at {scan.times_s[-1]:.0f} s. Give an earlier time, or "
                "none to train on all of it. If the scan lasted longer, give the unit of its stamps with --tick-ms."
            )
        model, check = training.train(scan, spokes, structures, settings, folder, progress)
        for name in set(structures.names) - set(model.motion.markers.names):
            progress.warn(f"The segment {name!r} is empty within the scan, so it is not forecast.")
        check.write(folder)
        model_files.write_motion_model(folder, model.motion)
        results = {
            "encoding": model_files.write_radial_model(folder, model),
            "trained_until_s": float(scan.times_s[spokes[-1]] + scan.interval_s / 2),
        }
        hashes = write_anatomy(folder, model.motion.reference, structures) | {"raw": raw_hash(scan)}
        chosen = {"training": asdict(settings), "until_s": until_s, "raw": asdict(options)}
        _finish(ModelRun, "prediction-model", folder, chosen, hashes, results, progress)
    return load_run(out)


def run_predictor(
    model: PathLike | ModelRun,
    raw: PathLike,
    out: PathLike,
    *,
    from_s: float | None = None,
    until_s: float | None = None,
    horizon_s: float = ForecastSettings.horizon_s,
    margin_mm: float = ForecastSettings.margin_mm,
    allowed_outside_percent: float = ForecastSettings.allowed_outside_percent,
    options: RawOptions | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> PredictionRun:
    """Replay the spokes in [from_s, until_s) through the live predictor, and score it in hindsight.

    By default the scan that was trained on starts where training ended, and another scan at 0.
    The file is read with the `options` of training, unless others are given.
    """
    progress, settings = progress or Progress(), ForecastSettings(margin_mm, allowed_outside_percent, horizon_s)
    trained = as_run(model, ModelRun, "the folder of `predict train`")
    options = options or RawOptions(**trained.record.settings["raw"])
    check_apart(out, trained, raw)
    with opened_scan(raw, options, progress) as scan, new_run_folder(out, overwrite=overwrite) as folder:
        from organmotion.prediction.replay import check_same_geometry, replay_into

        check_same_geometry(scan, trained.encoding, trained.model.interval_s)
        hashes = {"raw": raw_hash(scan)}
        seen_until_s = trained.trained_until_s if hashes["raw"] == trained.record.inputs["raw"] else 0
        if from_s is None and not scan.between(seen_until_s):
            raise SettingError("The model was trained on this whole scan. Train with --until-s, or give --from-s.")
        spokes = chosen_spokes(scan, seen_until_s if from_s is None else from_s, until_s)
        if not seen_until_s:
            progress.warn("The model was trained on another scan. It holds only if the patient has not moved since.")
        if scan.times_s[spokes[0]] < seen_until_s:
            progress.warn(
                f"The model was trained on the spokes until {seen_until_s:.0f} s, so those forecasts flatter it."
            )
        began = time.perf_counter()
        results = replay_into(folder, trained.radial_model, scan, spokes, settings, progress)
        results["speed"]["times_real_time"] = len(spokes) * scan.interval_s / (time.perf_counter() - began)
        hashes |= write_anatomy(folder, trained.reference, trained.structures)
        chosen = {
            "training": asdict(trained.settings),
            "forecast": asdict(settings),
            "from_s": from_s,
            "until_s": until_s,
        }
        _finish(PredictionRun, "prediction", folder, chosen, hashes, results, progress)
    return load_run(out)


def write_anatomy(folder: Path, reference: Image, structures: Structures) -> dict[str, str]:
    write_image(reference, folder / runs.REFERENCE)
    write_segmentation(structures, folder / runs.SEGMENTATION)
    return {
        "reference": content_hash(reference.grid, reference.array),
        "segmentation": content_hash(structures.grid, *structures.layers),
    }


def _finish(
    run_class: type[Any],
    kind: str,
    folder: Path,
    settings: dict[str, Any],
    hashes: dict[str, str],
    results: dict[str, Any],
    progress: Progress,
) -> None:
    record = RunRecord(kind, settings, hashes, results, progress.warnings, progress.timings_s)
    with progress.stage("Writing the report", until=1):
        from organmotion.report.prediction.radial import WRITERS

        WRITERS[kind](run_class(folder, record))
    write_record(folder, record)
