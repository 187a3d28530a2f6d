"""Forecasting drift alone, from a few timed 3D scans."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace

import numpy as np

from organmotion.api.inputs import ImageLike, StructuresLike, as_dose, drawn_on
from organmotion.api.prediction.cine import LATEST_S, finish_run, roles_of, scan_readers
from organmotion.api.prediction.radial import write_anatomy
from organmotion.api.runs import check_apart, load_run
from organmotion.core.checks import check_range
from organmotion.core.errors import InputError, SettingError
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike
from organmotion.kernels.slabs import one_blas_thread
from organmotion.prediction.cine_runs import DriftRun
from organmotion.prediction.settings import ForecastSettings
from organmotion.runs.motion_run import write_dose
from organmotion.runs.record import RunRecord, new_run_folder


def predict_drift(
    scans: Mapping[float, ImageLike],
    segmentation: StructuresLike,
    out: PathLike,
    *,
    target: str | int | None = None,
    gi: Iterable[str | int] = (),
    dose: ImageLike | None = None,
    until_s: float | None = None,
    margin_mm: float = ForecastSettings.margin_mm,
    allowed_outside_percent: float = ForecastSettings.allowed_outside_percent,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> DriftRun:
    """`scans` are by their time in seconds, in one state of breath. The segmentation and dose belong to the first.

    The `target` and the `gi` organs are followed; with no `gi`, every segment is. By default the forecasts go on past
    the last scan for the mean time between two.
    """
    progress, settings = progress or Progress(), ForecastSettings(margin_mm, allowed_outside_percent, 0)
    readers = scan_readers(scans, progress)
    if len(readers) < 2:
        raise SettingError("Drift needs two scans or more, and three to extrapolate. Give each with --scan.")
    times_s = sorted(readers)
    until_s = times_s[-1] + float(np.diff(times_s).mean()) if until_s is None else until_s
    check_range("until_s", until_s, -LATEST_S, LATEST_S)
    if until_s < times_s[-1]:
        raise SettingError(f"The last scan is at {times_s[-1]:g} s. Forecast until then or later, with --until-s.")
    if len(readers) == 2:
        progress.warn("Two scans give no line to extrapolate, so the second is held. Give three or more.")
    check_apart(out, segmentation, dose, *scans.values())
    with new_run_folder(out, overwrite=overwrite) as folder, one_blas_thread():
        with progress.stage("Reading", until=0.05):
            reference = readers.pop(times_s[0])()
            if 1 in reference.grid.size:
                raise InputError("The first scan is a single slice. Drift needs 3D scans.")
            structures = drawn_on(reference, segmentation, warn=progress.warn)
            structures = _followed(structures, target, [gi] if isinstance(gi, str) else list(gi))
            roles = roles_of(structures, target, structures.names, progress)
            planned = None if dose is None else as_dose(dose, reference.grid, warn=progress.warn)
        from organmotion.prediction.scan_drift import forecast_into

        span_s = times_s[0], until_s
        results = forecast_into(folder, reference, structures, roles, span_s, readers, planned, settings, progress)
        hashes = write_anatomy(folder, reference, structures) | (write_dose(folder, planned) if planned else {})
        chosen = {"training": asdict(roles), "forecast": asdict(settings), "scan_times_s": times_s, "until_s": until_s}
        record = RunRecord("drift-prediction", chosen, hashes, results, progress.warnings, progress.timings_s)
        finish_run(DriftRun(folder, record), progress)
    return load_run(out)


def _followed(structures: Structures, target: str | int | None, gi: list[str | int]) -> Structures:
    """A segment that is not registered would seem to stand still, so it is left out of the run."""
    wanted = [structures.find(each) for each in [*gi, target] if each is not None]
    wanted += [] if gi else [each for each in structures if structures.mask(each).array.any()]
    kept = tuple(each for each in structures if each in wanted)
    labels = ([each.label for each in kept if each.layer == number] for number in range(len(structures.layers)))
    layers = tuple(layer * np.isin(layer, own) for layer, own in zip(structures.layers, labels, strict=True))
    return replace(structures, layers=layers, segments=kept)
