"""Fitting a twin's wave to measured motion, and comparing the two, into a run folder."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.core.arrays import Array, bounding_box
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.fields.smooth import gaussian
from organmotion.runs.tables import write_table
from organmotion.twin.build import build
from organmotion.twin.fitting.readings import GivenFields
from organmotion.twin.fitting.result import AGREEMENT, FITTED, MEASURED, WAVE_SETTINGS
from organmotion.twin.fitting.wave import Probes, fit_each_phase, fit_wave
from organmotion.twin.geometry.lumen import Lumen
from organmotion.twin.geometry.tract import fit_tract
from organmotion.twin.motion.phases import TwinMotion
from organmotion.twin.motion.waves import Wave
from organmotion.twin.result import TwinRun
from organmotion.twin.statistics import MotionRow, motion_rows

SMOOTHING_MM = 2.0
_ROOM_MM = 25
_COMPARED = ("mean_mm", "max_mm", "log_jacobian_mean")


def around_organ(twin: TwinRun, kind: str) -> Grid:
    """The part of the scan that a fit needs."""
    mask = twin.structures.mask(twin.organ_segments[kind])
    box = bounding_box(mask.array, np.ceil(_ROOM_MM / np.array(mask.grid.spacing_mm[::-1])))
    assert box is not None
    return mask.grid.crop(box)


def fit_into(
    folder: Path,
    twin: TwinRun,
    kind: str,
    times_s: Array,
    fields: Sequence[Field],
    images: Sequence[Image],
    per_phase: bool,
    to_check: GivenFields | None,
    progress: Progress,
) -> dict[str, Any]:
    """`fields` are forward, and they and any `images` lie on `around_organ`. Returns the results for run.json.

    The reading of the fields `to_check` is checked.
    """
    organ, grid = next(organ for organ in twin.settings.organs if organ.kind == kind), fields[0].grid
    mask = twin.structures.mask(organ.segment)

    def build_motion(wave: Wave) -> TwinMotion:
        phases = int(np.clip(round(wave.cycle_s(0) / times_s[1]), 4, 24))
        alone = replace(twin.settings, organs=(replace(organ, wave=wave),), phases=phases, breathing=None, bag=None)
        return build(twin.reference, twin.structures, alone, Progress()).motion

    with progress.stage("Fitting the wave", until=0.9):
        probes = Probes.of(fit_tract(Lumen(mask, kind), organ), grid)
        measured_mm = probes.of_fields(fields)
        if to_check:
            to_check.check_before_fitting(probes, measured_mm, kind)
        series = (twin.reference.on(grid), images) if images else None
        fit, modes = fit_wave(probes, times_s, measured_mm, series, build_motion, progress)
        if to_check:
            to_check.check_against_wave(probes, measured_mm, modes)
        modes = fit_each_phase(probes, modes, measured_mm) if per_phase else modes

    with progress.stage("Comparing", until=0.95):
        inside, rows, squares = mask.on(grid, nearest=True).array, [], []
        for phase, measured in enumerate(fields):
            pair = {MEASURED: _smoothed(measured), FITTED: _smoothed(modes.field(phase).zero_padded().on(grid))}
            for name, field in pair.items():
                rows += motion_rows(phase, times_s[phase], field, {name: np.flatnonzero(inside)}, grid)[:1]
            seen_mm, fitted_mm = (field.vectors_mm[inside] for field in pair.values())
            squares.append([np.square(miss_mm).sum(axis=1).mean() for miss_mm in (seen_mm - fitted_mm, seen_mm)])
    table = np.array([[getattr(row, name) for name in _COMPARED] for row in rows])
    metrics = {name: float(getattr(fit.wave, name)) for name in WAVE_SETTINGS}
    metrics |= dict(zip(AGREEMENT, np.abs(table[0::2] - table[1::2]).max(axis=0).tolist(), strict=True))
    metrics |= dict(zip(("rmse_mm", "no_wave_rmse_mm"), np.sqrt(np.mean(squares, axis=0)).tolist(), strict=True))
    if metrics["rmse_mm"] > 0.75 * metrics["no_wave_rmse_mm"]:
        progress.warn("A travelling wave explains less than half of the measured motion. Is it free of breathing?")
    write_table(folder / "motion.csv", MotionRow._fields, rows)
    write_table(folder / "metrics.csv", ("structure", "metric", "value"), ((kind, *item) for item in metrics.items()))
    heights_mm = fit.wave.amplitude_mm * np.hypot(*modes.weights[:, :2].T) * (1 + fit.wave.contraction_only)
    start_s = fit.start_s % fit.wave.cycle_s(0)
    return {"wave": asdict(fit.wave), "start_s": start_s, "amplitudes_mm": heights_mm.tolist()}


def _smoothed(field: Field) -> Field:
    """Noise would raise the maximum and lower the log-Jacobian. Both fields are smoothed, so neither is favoured."""
    return Field(gaussian(field.vectors_mm, SMOOTHING_MM / np.array(field.grid.spacing_mm[::-1])), field.grid)
