"""Simulating a free-breathing radial scan."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from organmotion.anatomy.belonging import check_belongs
from organmotion.api.inputs import ImageLike, StructuresLike, as_image, as_structures
from organmotion.api.runs import as_run, check_apart, load_run
from organmotion.core.changes import changed
from organmotion.core.cine import Trace
from organmotion.core.errors import SettingError
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike, write_image
from organmotion.io.segmentations import write_segmentation
from organmotion.io.traces import read_trace
from organmotion.phantom import radial_patient
from organmotion.phantom.radial_patient import GUT, Scenario
from organmotion.phantom.radial_scan import MovingPatient, write_radial_scan
from organmotion.phantom.torso import make_torso
from organmotion.prediction.scans import SimulationRun
from organmotion.runs.record import RunRecord, content_hash, new_run_folder, write_record
from organmotion.runs.staging import check_free_space
from organmotion.runs.tables import write_table
from organmotion.twin.result import TwinRun

_SAMPLE_STRUCTURES = ("tumour", "liver", *GUT)


def simulate_radial_scan(
    out: PathLike,
    *,
    image: ImageLike | None = None,
    segmentation: StructuresLike | None = None,
    twin: PathLike | TwinRun | None = None,
    trace: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> SimulationRun:
    """Write scan.h5 (ISMRMRD), the anatomy at rest with its structures, and their true centroids at each spoke.

    The anatomy is the built-in torso, an `image`, or a `twin`'s scan with its peristalsis. `settings` change the
    `Scenario`. What drifts are the segments named stomach, duodenum, small bowel and colon.
    """
    progress, scenario = progress or Progress(), changed(Scenario(), settings or {})
    if (twin is not None and image is not None) or (segmentation is not None and image is None):
        raise SettingError("Give an image, with or without its segmentation, or a twin, or neither.")
    check_apart(out, image, segmentation, twin, trace)
    with new_run_folder(out, overwrite=overwrite) as folder:
        check_free_space(folder, len(scenario.times_s) * scenario.slices * scenario.matrix * 16 * (scenario.coils + 1))
        with progress.stage("Making the patient", until=0.1):
            recorded = None if trace is None else read_trace(trace, warn=progress.warn)
            patient, structures = make_patient(scenario, image, segmentation, twin, recorded)
            run = SimulationRun(folder, _record(scenario, patient, progress))
            write_image(patient.rest, folder / "rest.nrrd")
            if structures.segments:
                write_segmentation(structures, run.segmentation)
        with progress.stage("Scanning", until=0.85):
            write_radial_scan(run.raw, patient, scenario.scanner, progress)
        with progress.stage("Writing the truth", until=1):
            from organmotion.report.prediction.scans import write_simulation_report

            write_table(
                folder / "truth.csv", ("time_s", "structure", "x_mm", "y_mm", "z_mm"), _truth(patient, structures)
            )
            write_simulation_report(run)
        write_record(folder, run.record)
    return load_run(out)


def make_patient(
    scenario: Scenario,
    image: ImageLike | None = None,
    segmentation: StructuresLike | None = None,
    twin: PathLike | TwinRun | None = None,
    trace: Trace | None = None,
) -> tuple[MovingPatient, Structures]:
    """The patient of `simulate_radial_scan`, who knows where every point is at every spoke."""
    peristalsis = None if twin is None else as_run(twin, TwinRun, "the folder of `twin build`").motion
    if peristalsis:
        image, segmentation = peristalsis.reference, peristalsis.structures
    scan = None if image is None else as_image(image)
    grid = radial_patient.field_of_view(scenario, scan.grid if scan else None)
    if scan:
        structures = Structures.from_masks((), grid) if segmentation is None else as_structures(segmentation, grid)
        check_belongs(structures, scan.on(grid, outside=float(scan.array.min())))
    else:
        torso = make_torso(grid, noise=False)
        scan, kept = torso.mr, tuple(map(torso.structures.find, _SAMPLE_STRUCTURES))
        labels = torso.structures.layers[0]
        structures = replace(
            torso.structures, layers=(labels * np.isin(labels, [s.label for s in kept]),), segments=kept
        )
    patient = radial_patient.moving_patient(
        radial_patient.as_signal(scan, grid),
        structures,
        scenario,
        is_torso=image is None,
        trace=(trace.times_s, trace.values) if trace else None,
        peristalsis=peristalsis,
    )
    return patient, structures


def _record(scenario: Scenario, patient: MovingPatient, progress: Progress) -> RunRecord:
    hashes = {"image": content_hash(patient.rest.grid, patient.rest.array)}
    results = {"n_spokes": len(patient.times_s)}
    return RunRecord("simulated-scan", asdict(scenario), hashes, results, progress.warnings, progress.timings_s)


def _truth(patient: MovingPatient, structures: Structures) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = []
    for segment in structures:
        inside_mm = structures.grid.points_mm(structures.mask(segment).array)
        if len(inside_mm):
            track_mm = patient.centroids_mm(inside_mm)
            rows += [
                (time_s, segment.name, *point) for time_s, point in zip(patient.times_s, track_mm.tolist(), strict=True)
            ]
    return rows
