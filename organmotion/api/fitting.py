"""Fitting a twin's wave to measured motion."""

from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from organmotion.api.inputs import FieldLike, ImageLike, as_field, as_image
from organmotion.api.runs import as_run, check_apart, load_run
from organmotion.commissioning.returned import as_forward
from organmotion.commissioning.submissions import PHASE_MARK, of_phase
from organmotion.core.checks import check_choice, check_count, check_range
from organmotion.core.errors import InputError, SettingError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.evaluation.readings import DIRECTIONS
from organmotion.io.images import PathLike
from organmotion.registration.methods import register
from organmotion.report.twin_fit import write_fit_report
from organmotion.runs.record import RunRecord, content_hash, new_run_folder, write_record
from organmotion.twin.fitting.compare import around_organ, fit_into
from organmotion.twin.fitting.readings import GivenFields
from organmotion.twin.fitting.result import KIND, FitRun
from organmotion.twin.result import TwinRun

_PHASES = (4, 200)
Measured = TypeVar("Measured", Image, Field)


def fit_twin(
    twin: PathLike | TwinRun,
    out: PathLike,
    *,
    interval_s: float,
    fields: PathLike | Sequence[FieldLike] | None = None,
    images: PathLike | Sequence[ImageLike] | None = None,
    organ: str | None = None,
    per_phase: bool = False,
    field_direction: str | None = None,
    field_format: str = "auto",
    as_given: bool = False,
    method: str = "bspline",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> FitRun:
    """Fit a peristaltic wave to measured `fields`, or to the `images` of a breathing-free 4D series.

    Give either in order, `interval_s` apart, or as one path in which `{phase}` stands for 000, 001, ...
    The twin gives the reference scan and the organ's shape; its own wave does not matter.
    Fields that seem to be read the wrong way are refused, unless `as_given`. Any `images` beside them serve only to
    check that. Without a `field_direction` they must show themselves to be "forward".
    """
    progress, run = progress or Progress(), as_run(twin, TwinRun, "the folder of `twin build`")
    organ = organ or next(iter(run.organs))
    check_choice("organ of this twin", organ, run.organs)
    check_choice("field direction", direction := field_direction or DIRECTIONS[0], DIRECTIONS)
    check_range("interval_s", interval_s, 0.01, 600)
    if fields is None and images is None:
        raise SettingError("Give measured fields (--fields), the images of a 4D series (--images), or both.")
    scans = [] if images is None else _each_phase(images)
    given = scans if fields is None else _each_phase(fields)
    if scans and len(scans) != len(given):
        raise SettingError(f"There are {len(given)} fields and {len(scans)} images. Give one of each for every phase.")
    check_count("The number of phases", len(given), *_PHASES)
    check_apart(out, run, *given, *scans)
    grid, wall_mm = around_organ(run, organ), run.shell_points_mm(organ)[:, 0]
    hashes, forwards, series, as_read = dict(run.record.inputs), [], [], []

    def read_field(phase: int) -> Field:
        return as_field(given[phase], field_format=field_format, grid=run.reference.grid, warn=progress.warn)

    def covering(phase: int, found: Measured) -> Measured:
        seen_mm = wall_mm[grid.contains(wall_mm)]
        if np.isfinite(found.at(seen_mm, outside=np.nan)).mean() < 0.95:
            raise InputError(f"Phase {phase} does not cover the {organ}. Give phases in the twin's own space.")
        return found

    def around(image: Image) -> Image:
        return image.on(grid, outside=float(image.array.min()))

    def registered(image: Image) -> Field:
        return register(run.reference.on(grid), image, method, progress=progress)

    with new_run_folder(out, overwrite=overwrite) as folder:
        for phase in range(len(given)):
            with progress.stage("Registering" if fields is None else "Reading", until=0.5 * (phase + 1) / len(given)):
                if fields is None:
                    image = covering(phase, as_image(scans[phase], warn=progress.warn))
                    hashes[f"phase {phase}"] = content_hash(image.grid, image.array)
                    series.append(around(image))
                    forwards.append(registered(series[-1]).zero_padded().on(grid))
                    continue
                field = covering(phase, read_field(phase))
                hashes[f"phase {phase}"] = content_hash(field.grid, field.vectors_mm)
                as_read.append(field.zero_padded().on(grid))
                inverse = as_forward(f"phase {phase}", field, progress) if direction == "backward" else None
                forwards.append(inverse.zero_padded().on(grid) if inverse else as_read[-1])
        times_s = interval_s * np.arange(len(given))
        own = (
            (lambda phase: registered(around(covering(phase, as_image(scans[phase], warn=progress.warn)))))
            if scans
            else None
        )
        to_check = None if series or as_given else GivenFields(as_read, read_field, field_direction, own)
        results = fit_into(folder, run, organ, times_s, forwards, series, per_phase, to_check, progress)
        read = {"method": method} if series else {"method": "", "direction": direction, "format": field_format}
        settings = {
            "organ": organ,
            "interval_s": interval_s,
            "per_phase": per_phase,
            **read,
            "twin": run.record.settings,
        }
        record = RunRecord(KIND, settings, hashes, results, progress.warnings, progress.timings_s)
        with progress.stage("Writing the report", until=1):
            write_fit_report(FitRun(folder, record))
        write_record(folder, record)
    return load_run(out)


def _each_phase(given: Any) -> list[Any]:
    given = [given] if isinstance(given, str | Path) else list(given)
    if len(given) == 1 and PHASE_MARK in str(given[0]):
        if not Path(first := of_phase(given[0], 0)).exists():
            raise InputError(f"{first} is missing. {PHASE_MARK} stands for 000, 001, ... Else list the files.")
        return list(takewhile(lambda path: Path(path).exists(), (of_phase(given[0], phase) for phase in count())))
    return given
