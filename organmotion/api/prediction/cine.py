"""Training a predictor on a 4D scan with a cine or a trace, and replaying the rest of that recording."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from organmotion.api.cines import CineLike, TraceLike, as_cines, as_traces
from organmotion.api.inputs import ImageLike, StructuresLike, as_dose, as_image, as_region, drawn_on
from organmotion.api.prediction.radial import write_anatomy
from organmotion.api.runs import as_run, check_apart, load_run
from organmotion.core.arrays import Array
from organmotion.core.checks import check_range
from organmotion.core.cine import Cine, Trace
from organmotion.core.errors import InputError, NoTimingError, SettingError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures, same_organ
from organmotion.io.cine.read import choose_plane
from organmotion.io.dicom.signature import is_dicom
from organmotion.io.images import PathLike
from organmotion.io.notes import Warn
from organmotion.io.phases import checked_phases, choose_reference, held_phases, list_phases
from organmotion.kernels.slabs import one_blas_thread
from organmotion.prediction.cine_runs import CineModelRun, CinePredictionRun, ScanPredictionRun, write_cine_model
from organmotion.prediction.settings import ForecastSettings, TrainingSettings
from organmotion.runs.motion_run import write_dose
from organmotion.runs.record import RunRecord, content_hash, new_run_folder, write_record

PhasesLike: TypeAlias = PathLike | Sequence[ImageLike]
CinesLike: TypeAlias = CineLike | Sequence[Cine]
Recording = TypeVar("Recording", Cine, Trace)

_LEAST_TRAINING_S = 20
_HASHED_SAMPLES = 20
_SHORTEST_INTERVAL_S = 0.03
_MOST_SCANS = 100
LATEST_S = 1e10


def train_cine_predictor(
    phases: PhasesLike,
    segmentation: StructuresLike,
    out: PathLike,
    *,
    reference_phase: int | None = None,
    cine: CinesLike | None = None,
    frame_interval_s: float | None = None,
    trace: TraceLike | None = None,
    trace_offset_s: float = 0.0,
    target: str | int | None = None,
    gi: Iterable[str | int] = (),
    dose: ImageLike | None = None,
    sliding_region: StructuresLike | None = None,
    until_s: float | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> CineModelRun:
    """Learn 3D breathing from the `phases`, and its rhythm from the `cine` or the `trace` before `until_s`.

    The segmentation, the dose and the sliding region belong to the reference phase, which an RTSTRUCT may name. With
    both a cine and a trace, the cine gives the set-up and the trace's scale, and the model then follows the trace.
    """
    progress = progress or Progress()
    if cine is None and trace is None:
        raise SettingError("A 4D scan needs a live signal to follow. Give --cine or --trace.")
    check_range("until_s", until_s or 0, -LATEST_S, LATEST_S)
    check_apart(out, phases, segmentation, cine, trace, dose, sliding_region)
    with new_run_folder(out, overwrite=overwrite) as folder, one_blas_thread():
        with progress.stage("Reading", until=0.1):
            cines = (
                []
                if cine is None
                else [_start_of(each, until_s) for each in _planes(cine, frame_interval_s, progress.warn)]
            )
            signal = None if trace is None else _start_of(_trace(trace, trace_offset_s, progress), until_s)
            if isinstance(phases, str | Path):
                listed = list_phases(phases, warn=progress.warn)
            else:
                listed = held_phases([as_image(phase, warn=progress.warn) for phase in phases])
            reference_phase = choose_reference(listed, reference_phase, segmentation, progress.warn)
            volumes = checked_phases([phase.read() for phase in listed])
            grid = volumes[reference_phase].grid
            structures = drawn_on(volumes[reference_phase], segmentation, warn=progress.warn)
            settings = roles_of(structures, target, [gi] if isinstance(gi, str) else gi, progress)
            planned = None if dose is None else as_dose(dose, grid, warn=progress.warn)
            region = None if sliding_region is None else as_region(sliding_region, grid)
        from organmotion.prediction.cine_training import train
        from organmotion.prediction.set_up import shifted

        trained = train(volumes, reference_phase, structures, settings, cines, signal, region, progress)
        with progress.stage("Writing", until=0.95):
            motion = trained.model.motion
            trained.check.write(folder)
            results = write_cine_model(folder, trained.model, trained.templates) | {
                "offset_mm": trained.offset_mm.tolist(),
                "trained_until_s": float(motion.times_s[-1] + motion.interval_s / 2),
            }
            hashes = write_anatomy(folder, motion.reference, motion.structures) | {"recording": _hash(signal or cines)}
            if planned:
                hashes |= write_dose(folder, Image(planned.array, shifted(planned.grid, trained.offset_mm)))
        chosen = {"training": asdict(settings), "reference_phase": reference_phase, "until_s": until_s}
        chosen |= {"frame_interval_s": frame_interval_s, "trace_offset_s": trace_offset_s}
        record = RunRecord("cine-model", chosen, hashes, results, progress.warnings, progress.timings_s)
        finish_run(CineModelRun(folder, record), progress)
    return load_run(out)


def run_cine_predictor(
    model: PathLike | CineModelRun,
    recording: CinesLike | TraceLike,
    out: PathLike,
    *,
    frame_interval_s: float | None = None,
    trace_offset_s: float | None = None,
    scans: Mapping[float, ImageLike] | None = None,
    from_s: float | None = None,
    until_s: float | None = None,
    horizon_s: float = ForecastSettings.horizon_s,
    margin_mm: float = ForecastSettings.margin_mm,
    allowed_outside_percent: float = ForecastSettings.allowed_outside_percent,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> CinePredictionRun:
    """Replay the cine, or the trace, in [from_s, until_s). By default it starts where training on it ended.

    `scans` are 3D images in the cine's space and in the reference phase's state of breath, by their time on the
    recording's clock. Each one updates the drift of the target and the `gi` organs from then on.
    """
    progress, settings = progress or Progress(), ForecastSettings(margin_mm, allowed_outside_percent, horizon_s)
    trained, scans = as_run(model, CineModelRun, "a model that was trained on a 4D scan"), scans or {}
    roles = trained.settings
    if scans and roles.target:
        roles = replace(roles, gi=tuple(dict.fromkeys((*roles.gi, roles.target))))
    if scans and not roles.gi:
        raise SettingError("The model names no target or organ, so the scans have no use. Train it with --gi.")
    for note in trained.warnings:
        progress.warn(note)
    for name, value in (("from_s", from_s), ("until_s", until_s)):
        check_range(name, value or 0, -LATEST_S, LATEST_S)
    readers = scan_readers(scans, progress)
    check_apart(out, trained, recording, *scans.values())
    with new_run_folder(out, overwrite=overwrite) as folder, one_blas_thread():
        from organmotion.prediction.cine_replay import Samples, replay_into

        source = _source(trained, recording, frame_interval_s, trace_offset_s, progress)
        samples, hashes = Samples(trained.cine_model, source), {"recording": _hash(source)}
        is_same = hashes["recording"] == trained.record.inputs["recording"]
        if not is_same:
            progress.warn("This is not the recording of training. The patient must not have been set up anew since.")
        wanted = _wanted(samples.times_s, from_s, until_s, trained.trained_until_s if is_same else -np.inf, progress)
        if late_s := [time_s for time_s in readers if time_s > samples.times_s[-1]]:
            progress.warn(f"The scan at {min(late_s):g} s is later than the recording, so no forecast uses it.")
        followed = replace(trained.cine_model, motion=replace(trained.model, settings=roles))
        results = replay_into(folder, followed, samples, wanted, readers, trained.dose, settings, progress)
        results["offset_mm"] = trained.offset_mm.tolist()
        hashes |= write_anatomy(folder, trained.reference, trained.structures)
        hashes |= write_dose(folder, trained.dose) if trained.dose else {}
        chosen = {"training": asdict(roles), "forecast": asdict(settings)}
        chosen |= {"from_s": from_s, "until_s": until_s, "scan_times_s": sorted(scans)}  # type: ignore[dict-item]
        record = RunRecord("cine-prediction", chosen, hashes, results, progress.warnings, progress.timings_s)
        finish_run(CinePredictionRun(folder, record), progress)
    return load_run(out)


def scan_readers(scans: Mapping[float, ImageLike], progress: Progress) -> dict[float, Callable[[], Image]]:
    """A missing file is refused now, and not after the scans before it have been registered."""
    if len(scans) > _MOST_SCANS:
        raise SettingError(f"There are {len(scans)} scans, and the limit is {_MOST_SCANS}. Give fewer.")
    for time_s, scan in scans.items():
        check_range("A scan's time, in seconds,", time_s, -LATEST_S, LATEST_S)
        if isinstance(scan, str | Path) and not Path(scan).exists() and not is_dicom(Path(scan)):
            raise InputError(f"{scan} is missing. Give the scan at {time_s:g} s as a file or a DICOM folder.")
    return {float(time_s): partial(as_image, scan, warn=progress.warn) for time_s, scan in scans.items()}


def _planes(cine: CinesLike, frame_interval_s: float | None, warn: Warn) -> list[Cine]:
    """Upright, with the plane that shows breathing best first."""
    try:
        cines = list(cine) if isinstance(cine, list | tuple) else as_cines(cine, frame_interval_s, warn=warn)  # type: ignore[arg-type]
    except NoTimingError:
        raise NoTimingError("The cine records no usable times. Give --frame-interval-s.") from None
    leading = choose_plane(cines, None)
    return [each.upright() for each in sorted(cines, key=lambda each: each is not leading)]


def _trace(trace: TraceLike, offset_s: float, progress: Progress) -> Trace:
    """A fast one is thinned: the forecaster remembers a fixed number of samples, which must span many breaths."""
    whole = as_traces({"trace": trace}, offset_s, progress)["trace"]
    return whole[:: int(np.ceil(_SHORTEST_INTERVAL_S / np.median(np.diff(whole.times_s))))]


def _source(
    trained: CineModelRun, recording: Any, interval_s: float | None, offset_s: float | None, progress: Progress
) -> list[Cine] | Trace:
    """What the file does not say is taken from training."""
    before = trained.record.settings
    if trained.follows_trace:
        return _trace(recording, before["trace_offset_s"] if offset_s is None else offset_s, progress)
    try:
        return _planes(recording, interval_s, progress.warn)
    except NoTimingError:
        return _planes(recording, before["frame_interval_s"], progress.warn)


def _start_of(recording: Recording, until_s: float | None) -> Recording:
    count = int(np.searchsorted(recording.times_s, np.inf if until_s is None else until_s))
    if (duration_s := np.ptp(recording.times_s[:count]) if count else 0) < _LEAST_TRAINING_S:
        raise InputError(
            f"Training needs {_LEAST_TRAINING_S} s of the {type(recording).__name__.lower()}, and has "
            f"{duration_s:.0f} s. It runs from {recording.times_s[0]:.0f} to {recording.times_s[-1]:.0f} s: give a "
            "later --until-s, or a longer recording."
        )
    return recording[:count]


def _wanted(
    times_s: Array, from_s: float | None, until_s: float | None, seen_until_s: float, progress: Progress
) -> Array:
    if from_s is None and times_s[-1] < seen_until_s:
        raise SettingError("The model was trained on this whole recording. Train with --until-s, or give --from-s.")
    ends_s = seen_until_s if from_s is None else from_s, np.inf if until_s is None else until_s
    wanted = np.arange(*np.searchsorted(times_s, np.subtract(ends_s, 1e-6)))
    if not len(wanted):
        raise InputError(
            f"The recording runs from {times_s[0]:.1f} to {times_s[-1]:.1f} s, and has nothing from {ends_s[0]:g} to "
            f"{ends_s[1]:g} s. Replay another stretch, with --from-s."
        )
    if times_s[wanted[0]] < seen_until_s:
        progress.warn(f"The model was trained on this recording until {seen_until_s:.0f} s, which flatters it there.")
    return wanted


def roles_of(
    structures: Structures, target: str | int | None, gi: Iterable[str | int], progress: Progress
) -> TrainingSettings:
    """No liver is needed here. Without one and without a target, the largest segment leads the reports."""
    sizes = {segment.name: np.count_nonzero(structures.mask(segment).array) for segment in structures}
    target = None if target is None else structures.find(target).name
    organs = tuple(dict.fromkeys(structures.find(organ).name for organ in gi))
    if not any(sizes.values()):
        raise InputError("The segmentation is empty within the scan. Draw it on the reference.")
    for name in (name for name, size in sizes.items() if not size):
        if name in (target, *organs):
            raise InputError(f"The segment {name!r} is empty within the scan. Draw it on the reference.")
        progress.warn(f"The segment {name!r} is empty within the scan, so it is not forecast.")
    liver = next((name for name, size in sizes.items() if size and same_organ(name, "liver")), "")
    return TrainingSettings(liver or ("" if target else max(sizes, key=sizes.__getitem__)), target, organs)


def _hash(source: Sequence[Cine] | Trace) -> str:
    """Of its start, whose noise tells a recording from any other."""
    if isinstance(source, Trace):
        return content_hash(Grid((1, 1, 1)), source.values[:_HASHED_SAMPLES])
    return content_hash(source[0].grid, source[0].frames[0])


def finish_run(run: CineModelRun | ScanPredictionRun, progress: Progress) -> None:
    with progress.stage("Writing the report", until=1):
        from organmotion.report.prediction.cine import WRITERS

        WRITERS[run.record.kind](run)
    write_record(run.folder, run.record)
