"""Building a digital twin."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from organmotion.anatomy.gi_organs import KINDS, organs_by_name
from organmotion.anatomy.total_segmentator import segment
from organmotion.api.inputs import (
    ImageLike,
    PointsLike,
    StructuresLike,
    as_dose,
    as_image,
    as_points,
    drawn_on,
)
from organmotion.api.runs import as_motion_result, check_apart, load_run
from organmotion.core.cine import Trace
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.motion import Motion
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike
from organmotion.io.traces import read_trace
from organmotion.runs.motion_result import MotionResult
from organmotion.runs.motion_run import MotionRun, write_dose
from organmotion.runs.record import content_hash, frame_hash, new_run_folder, write_record
from organmotion.twin.result import TwinRun
from organmotion.twin.settings import PRESETS, twin_settings, unused_changes


def build_twin(
    image: ImageLike,
    segmentation: StructuresLike,
    organs: Mapping[str, str | int] | None,
    out: PathLike,
    *,
    points: Mapping[str, PointsLike] | None = None,
    preset: str = PRESETS[0],
    phases: int = 21,
    still: Iterable[str | int] = (),
    settings: Mapping[str, Any] | None = None,
    dose: ImageLike | None = None,
    breathing: PathLike | Trace | MotionRun | MotionResult | Motion | None = None,
    bag: str | int | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> TwinRun:
    """Give the `organs` {kind: segment} of a scan known motion, and save the twin in the run folder `out`.

    `segmentation` may be "auto", to run TotalSegmentator. With `organs` None, they are found by their names.
    `points` {kind: markups file or LPS points} run from oral to anal; without them the ends are proposed.
    `settings` change the preset, as in {"stomach.wavelength_mm": 50, "reach_mm": 25}.
    `breathing` is "regular", a recorded trace, or a run whose motion to use. `bag` is a segment of small bowel to stir.
    """
    progress, points = progress or Progress(), points or {}
    points_mm = {kind: as_points(given) for kind, given in points.items()}
    source = _breath_source(breathing, progress)
    kind = (
        None if breathing is None else "regular" if source is None else "trace" if isinstance(source, Trace) else "run"
    )
    settings_for = partial(
        twin_settings,
        points=points_mm,
        preset=preset,
        phases=phases,
        still=tuple(still),
        changes=settings,
        breathing=kind,
        bag=bag,
    )
    chosen = settings_for(organs or dict.fromkeys(KINDS, ""))  # a wrong setting is refused before any long work
    for name in unused_changes(chosen, settings or {}):
        progress.warn(f"{name} has no effect on that organ's pattern. Set its pattern too.")
    check_apart(out, image, segmentation, dose, source and breathing, *points.values())
    with new_run_folder(out, overwrite=overwrite) as folder:
        with progress.stage("Reading", until=0.08):
            from organmotion.twin.save import build_into

            scan = as_image(image, warn=progress.warn)
            hashes = {} if dose is None else write_dose(folder, as_dose(dose, scan.grid, warn=progress.warn))
            is_automatic = isinstance(segmentation, str) and segmentation == "auto"
            structures = None if is_automatic else drawn_on(scan, segmentation, warn=progress.warn)
        structures = structures or _segmented(scan, progress)
        chosen = settings_for(
            {kind: structures.storable(name) for kind, name in (organs or _named_organs(structures)).items()},
            still=tuple(map(structures.storable, chosen.still)),
            bag=None if bag is None else structures.storable(bag),
        )
        record = build_into(folder, scan, structures, chosen, source, progress)
        record.inputs.update(hashes | _source_hash(source))
        record.results["frame_hash"] = frame_hash(scan.grid)
        with progress.stage("Writing the report", until=1):
            from organmotion.report.twin import write_twin_report

            write_twin_report(TwinRun(folder, record))
        write_record(folder, record)
    return load_run(out)


def _segmented(scan: Image, progress: Progress) -> Structures:
    part = progress.part(until=0.15)
    structures = segment(scan, part)
    progress.timings_s.update(part.timings_s)
    for warning in (*part.warnings, "The organs are model-labelled, by TotalSegmentator. Review their outlines."):
        progress.warn(warning)
    return structures


def _named_organs(structures: Structures) -> dict[str, str]:
    if organs := organs_by_name(structures):
        return organs
    raise InputError(
        "No segment is named like the stomach, duodenum or colon. Choose them, as in --organ stomach=6. The segments "
        f"are: {', '.join(structures.names) or 'none'}."
    )


def _breath_source(
    breathing: PathLike | Trace | MotionRun | MotionResult | Motion | None, progress: Progress
) -> Trace | Motion | None:
    if breathing is None or breathing == "regular":
        return None
    if isinstance(breathing, Trace | Motion):
        return breathing
    if isinstance(breathing, MotionRun | MotionResult) or Path(breathing).is_dir():
        return as_motion_result(breathing, "a run that holds motion").motion
    return read_trace(breathing, warn=progress.warn)


def _source_hash(source: Trace | Motion | None) -> dict[str, str]:
    if isinstance(source, Trace):
        return {"breathing": content_hash(Grid((1, 1, 1)), source.times_s, source.values)}
    if source is None:
        return {}
    return {"breathing": content_hash(source.reference.grid, source.times_s, source.backward(0).vectors_mm)}
