"""Reconstructing a radial scan, training a predictor on it, and replaying it."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.api.inputs import ImageLike, StructuresLike, as_image, as_structures, drawn_on
from organmotion.api.runs import as_run, check_apart, load_run
from organmotion.core.checks import check_choice, check_range
from organmotion.core.errors import InputError, SettingError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike, write_image
from organmotion.io.kspace.read import open_raw
from organmotion.io.kspace.scan import RawOptions, RawScan
from organmotion.io.segmentations import write_segmentation
from organmotion.kernels.slabs import one_blas_thread
from organmotion.prediction import model_files, runs
from organmotion.prediction.runs import ContouredRun, ModelRun, PredictionRun, ReconstructionRun, ReferenceRun
from organmotion.prediction.settings import PRESETS, ForecastSettings, TrainingSettings
from organmotion.runs.record import RunRecord, content_hash, new_run_folder, write_record

_LONGEST_SCAN_S = 86_400
_MOST_OVERSHOOT = 1.25  # beyond this, the user and the file disagree on how long the scan lasted


def reconstruct_radial(
    raw: PathLike,
    out: PathLike,
    *,
    until_s: float | None = None,
    options: RawOptions | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ReconstructionRun:
    """The reference to contour on, 11 breathing states and the slow series, from the spokes before `until_s`.

    Training with the same `until_s` makes the same reference. A scan without breathing gives one still image.
    """
    progress, options = progress or Progress(), options or RawOptions()
    check_apart(out, raw)
    with _opened(raw, options, progress) as scan, new_run_folder(out, overwrite=overwrite) as folder:
        from organmotion.prediction.series import reconstruct_into

        results = reconstruct_into(folder, scan, _spokes(scan, None, until_s), progress)
        settings = {"until_s": until_s, "raw": asdict(options)}
        _finish(ReconstructionRun, "reconstruction", folder, settings, {"raw": _raw_hash(scan)}, results, progress)
    return load_run(out)


def carry_contours(
    reconstruction: PathLike | ReferenceRun,
    image: ImageLike,
    segmentation: StructuresLike,
    out: PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ContouredRun:
    """Register a planning `image` with the reconstruction's reference, and carry its structures onto that."""
    from organmotion.fields.warp import warp_structures
    from organmotion.registration.methods import register

    progress = progress or Progress()
    reference = as_run(reconstruction, ReferenceRun, "the folder of `predict reconstruct`").reference
    check_apart(out, reconstruction, image, segmentation)
    with new_run_folder(out, overwrite=overwrite) as folder:
        with progress.stage("Reading", until=0.1):
            planning = as_image(image, warn=progress.warn)
            structures = drawn_on(planning, segmentation, warn=progress.warn)
        with progress.stage("Registering", until=0.85):
            field = register(reference, planning, progress=progress)
            seen = Image(planning.grid.contains(reference.grid.points_mm() + field.vectors_mm), reference.grid)
            carried = warp_structures(structures, field)
            carried = Structures(tuple(layer * seen.array for layer in carried.layers), carried.segments, carried.grid)
        runs.RegistrationCheck(planning, field).write(folder)
        hashes = write_anatomy(folder, reference, carried) | {"planning": content_hash(planning.grid, planning.array)}
        _finish(ContouredRun, "carried-contours", folder, {}, hashes, {}, progress)
    return load_run(out)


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
    with _opened(raw, options, progress) as scan, new_run_folder(out, overwrite=overwrite) as folder:
        from organmotion.prediction import training

        structures = as_structures(segmentation, scan.encoding.grid, warn=progress.warn)
        settings = TrainingSettings(
            structures.find(liver).name,
            None if target is None else structures.find(target).name,
            tuple(dict.fromkeys(structures.find(organ).name for organ in ([gi] if isinstance(gi, str) else gi))),
            preset,
        )
        training.check_roles(structures, settings)
        spokes = _spokes(scan, None, until_s)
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
        hashes = write_anatomy(folder, model.motion.reference, structures) | {"raw": _raw_hash(scan)}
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
    with _opened(raw, options, progress) as scan, new_run_folder(out, overwrite=overwrite) as folder:
        from organmotion.prediction.replay import check_same_geometry, replay_into

        check_same_geometry(scan, trained.encoding, trained.model.interval_s)
        hashes = {"raw": _raw_hash(scan)}
        seen_until_s = trained.trained_until_s if hashes["raw"] == trained.record.inputs["raw"] else 0
        if from_s is None and not scan.between(seen_until_s):
            raise SettingError("The model was trained on this whole scan. Train with --until-s, or give --from-s.")
        spokes = _spokes(scan, seen_until_s if from_s is None else from_s, until_s)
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


@contextmanager
def _opened(raw: PathLike, options: RawOptions, progress: Progress) -> Iterator[RawScan]:
    with open_raw(raw, options) as scan, one_blas_thread():
        for note in scan.notes:
            progress.warn(note)
        yield scan


def _spokes(scan: RawScan, from_s: float | None, until_s: float | None) -> range:
    for name, value in (("from_s", from_s), ("until_s", until_s)):
        check_range(name, value or 0, 0, _LONGEST_SCAN_S)
    if not (spokes := scan.between(from_s, until_s)):
        end = "the end" if until_s is None else f"{until_s:g} s"
        raise InputError(
            f"{scan.path} has no spoke from {from_s or 0:g} s to {end}: it lasts {scan.times_s[-1]:.1f} s. "
            "Change --from-s or --until-s."
        )
    return spokes


def _raw_hash(scan: RawScan) -> str:
    """Of the first spoke, whose noise tells the scan from any other. Hashing gigabytes would outlast the job."""
    return hashlib.sha256(np.ascontiguousarray(scan.spoke(0).lines).data).hexdigest()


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
        from organmotion.report.predict import WRITERS

        WRITERS[kind](run_class(folder, record))
    write_record(folder, record)
