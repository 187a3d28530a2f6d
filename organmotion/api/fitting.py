"""Fitting a twin's wave to measured motion."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from organmotion.api.job import as_result, job
from organmotion.commissioning.returned import as_forward
from organmotion.commissioning.submissions import PHASE_MARK, of_phase
from organmotion.core.checks import check_choice, check_count
from organmotion.core.errors import InputError, SettingError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.io.fields import FieldLike, as_field
from organmotion.io.images import ImageLike, PathLike, as_image
from organmotion.registration.methods import register
from organmotion.runs.record import content_hash
from organmotion.twin.fitting.fit import around_organ, fit_to_motion
from organmotion.twin.fitting.readings import GivenFields
from organmotion.twin.fitting.result import WaveFit
from organmotion.twin.fitting.settings import WaveFitSettings
from organmotion.twin.result import Twin

Measured = TypeVar("Measured", Image, Field)


@job
def fit_twin(
    twin: PathLike | Twin,
    out: PathLike | None = None,
    *,
    fields: PathLike | Sequence[FieldLike] | None = None,
    images: PathLike | Sequence[ImageLike] | None = None,
    settings: WaveFitSettings | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **keywords: Any,
) -> WaveFit:
    """Fit a peristaltic wave to measured DVFs, `fields`, or to the `images` of a breathing-free 4D series.

    Give either in order, `interval_s` apart, or as one path in which `{phase}` stands for 000, 001, ...
    With both, the images serve only to check how the DVFs are read.
    The twin gives the reference scan and the organ's shape; its own wave does not matter.
    Any setting of `WaveFitSettings` may be a keyword.
    """
    chosen, progress = WaveFitSettings.of(settings, **keywords), progress or Progress()
    twin = as_result(twin, Twin, "a twin")
    chosen = replace(chosen, organ=chosen.organ or next(iter(twin.organs)))
    check_choice("organ of this twin", chosen.organ, twin.organs)
    if not chosen.interval_s:
        raise SettingError("Give `interval_s`, the time between two measured phases.")
    if fields is None and images is None:
        raise SettingError("Give measured DVFs (`fields`), the images of a 4D series (`images`), or both.")
    scans = [] if images is None else _each_phase(images)
    given = scans if fields is None else _each_phase(fields)
    if scans and len(scans) != len(given):
        raise SettingError(f"There are {len(given)} fields and {len(scans)} images. Give one of each for every phase.")
    check_count("The number of phases", len(given), 4, 200)
    grid, wall_mm = around_organ(twin, chosen.organ), twin.shells_mm[chosen.organ][:, 0]
    hashes, forwards, series, as_read = dict(twin.input_hashes), [], [], []

    def covering(phase: int, found: Measured) -> Measured:
        if np.isfinite(found.at(wall_mm[grid.contains(wall_mm)], outside=np.nan)).mean() < 0.95:
            raise InputError(f"Phase {phase} does not cover the {chosen.organ}. Give phases in the twin's own space.")
        values = found.array if isinstance(found, Image) else found.vectors_mm
        hashes.setdefault(f"phase {phase}", content_hash(found.grid, values))
        return found

    def read_field(phase: int) -> Field:
        return as_field(given[phase], field_format=chosen.field_format, grid=twin.reference.grid, warn=progress.warn)

    def read_image(phase: int) -> Image:
        image = covering(phase, as_image(scans[phase], warn=progress.warn))
        return image.on(grid, outside=float(image.array.min()))

    def registered(image: Image) -> Field:
        return register(twin.reference.on(grid), image, chosen.method, progress=progress)

    for phase in range(len(given)):
        with progress.stage("Registering" if fields is None else "Reading", until=0.5 * (phase + 1) / len(given)):
            if fields is None:
                series.append(read_image(phase))
                forwards.append(registered(series[-1]).zero_padded().on(grid))
                continue
            field = covering(phase, read_field(phase))
            as_read.append(field.zero_padded().on(grid))
            inverse = as_forward(f"phase {phase}", field, progress) if chosen.field_direction == "backward" else None
            forwards.append(inverse.zero_padded().on(grid) if inverse else as_read[-1])
    own = (lambda phase: registered(read_image(phase))) if scans else None
    to_check = None if series or chosen.as_given else GivenFields(as_read, read_field, chosen.field_direction, own)
    return replace(fit_to_motion(twin, forwards, series, to_check, chosen, progress), input_hashes=hashes)


def _each_phase(given: Any) -> list[Any]:
    given = [given] if isinstance(given, str | Path) else list(given)
    if len(given) == 1 and PHASE_MARK in str(given[0]):
        if not Path(first := of_phase(given[0], 0)).exists():
            raise InputError(f"{first} is missing. {PHASE_MARK} stands for 000, 001, ... Else list the files.")
        return list(takewhile(lambda path: Path(path).exists(), (of_phase(given[0], phase) for phase in count())))
    return given
