"""Building a twin into a run folder."""

from dataclasses import asdict
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from geomdl import exchange

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.fields import write_preview_field
from organmotion.io.images import write_image
from organmotion.runs.modes import write_modes
from organmotion.runs.motion_run import write_reference
from organmotion.runs.record import RunRecord
from organmotion.runs.tables import write_table
from organmotion.twin.build import Twin, build
from organmotion.twin.extras import BAG
from organmotion.twin.geometry.tract import Tract
from organmotion.twin.motion.bag import bag_points_mm
from organmotion.twin.motion.breathing import BreathSource
from organmotion.twin.result import KIND, preview_path
from organmotion.twin.settings import Organ, TwinSettings
from organmotion.twin.statistics import AmplitudeRow, MotionRow, worst_phase

SHELL_DEPTHS = (0, 0.25, 0.5, 0.75)
_PREVIEW_STEP = 2


def build_into(
    folder: Path,
    scan: Image,
    structures: Structures,
    settings: TwinSettings,
    breath_source: BreathSource,
    progress: Progress,
) -> RunRecord:
    preview_path(folder, 0).parent.mkdir()

    def write_preview(phase: int, backward: Field, forward: Field | None) -> None:
        if forward:
            write_preview_field(forward, preview_path(folder, phase, "forward"))
        else:
            backward = backward.crop((slice(None, None, _PREVIEW_STEP),) * 3)
        write_preview_field(backward, preview_path(folder, phase))

    twin = build(scan, structures, settings, progress, write_preview, breath_source)
    with progress.stage("Saving", until=0.9):
        hashes = write_reference(folder, twin.motion)
        write_modes(twin.motion.modes, folder / "modes")
        write_image(twin.peak, folder / "peak_displacement.nrrd")
        write_table(folder / "motion.csv", MotionRow._fields, twin.statistics)
        write_table(folder / "amplitude.csv", AmplitudeRow._fields, twin.amplitudes)
        (folder / "surfaces").mkdir()
        for kind, tract in twin.tracts.items():
            _write_surfaces(folder / "surfaces", kind, tract)
        if settings.bag:
            points_mm = bag_points_mm(twin.motion.structures.mask(settings.bag.segment), len(SHELL_DEPTHS))
            np.save(folder / "surfaces" / f"{BAG}_shells.npy", points_mm)
        if breathing := twin.motion.breathing:
            write_modes(breathing, folder / "breathing")
            sizes_mm = (breathing.field(phase).magnitude().array for phase in range(settings.phases))
            write_image(Image(reduce(np.maximum, sizes_mm), breathing.grid), folder / "peak_breathing.nrrd")
        organs = {organ.kind: _summary(twin, organ) for organ in settings.organs}
    results = {
        "times_s": twin.motion.times_s.tolist(),
        "worst_phase": worst_phase(twin.statistics, twin.volumes_cm3),
        "least_jacobian": twin.least_jacobian,
        "preview_step": _PREVIEW_STEP,
        "organs": organs,
    }
    return RunRecord(KIND, asdict(settings), hashes, results, progress.warnings, progress.timings_s)


def _summary(twin: Twin, organ: Organ) -> dict[str, Any]:
    tract = twin.tracts[organ.kind]
    lumen, peak_mm = tract.lumen, twin.peak.at(tract.lumen.points_mm)
    return {
        "volume_cm3": lumen.cubic_cm(len(lumen.voxels)),
        "length_mm": tract.length_mm,
        "cycle_s": organ.wave.cycle_s(tract.length_mm),
        "dice": tract.dice,
        "uncovered_cm3": tract.uncovered_cm3,
        "wall_median_mm": float(np.median(twin.peak.at(_shell_points_mm(tract)[:, 0]))),
        "peak_mm": float(peak_mm.max()),
        "moving_percent": float(100 * np.mean(peak_mm >= 0.5)),
        "centerlines_mm": [np.round(tube.centres_mm, 2).tolist() for tube in tract.tubes],
    }


def _shell_points_mm(tract: Tract) -> Array:
    shells = [np.stack([tube.shell_mm(depth)[::2, ::2] for depth in SHELL_DEPTHS], axis=2) for tube in tract.tubes]
    return np.vstack(shells).reshape(-1, len(SHELL_DEPTHS), 3).astype(np.float32)


def _write_surfaces(folder: Path, kind: str, tract: Tract) -> None:
    np.save(folder / f"{kind}_shells.npy", _shell_points_mm(tract))
    for number, tube in enumerate(tract.tubes):
        exchange.export_json(tube.to_geomdl(), str(folder / f"{kind}_{number}.json"))
