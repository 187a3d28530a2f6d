"""`predict reconstruct`: the reference, the breathing states and the slow series, written into a run folder."""

from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.io.images import write_image
from organmotion.io.kspace.scan import RawScan
from organmotion.prediction import reconstruction
from organmotion.prediction.runs import REFERENCE
from organmotion.prediction.scans import slow_path, state_path
from organmotion.radial import iterative, slow
from organmotion.radial.calibration import calibrate
from organmotion.radial.gridding import coil_maps, grid_combined
from organmotion.radial.sorting import breathing_states, state_depths_mm
from organmotion.radial.store import SpokeStore
from organmotion.runs.tables import write_table

_MOST_STILL_SPOKES = 1597


def reconstruct_into(folder: Path, scan: RawScan, spokes: range, progress: Progress) -> dict[str, Any]:
    """Returns the results for the run's record."""
    grid, calibration = scan.encoding.grid, calibrate(scan, spokes)
    results: dict[str, Any] = {
        "encoding": scan.encoding.describe(),
        "n_spokes": len(spokes),
        "n_virtual_coils": len(calibration.mixing),
        "delay_samples": calibration.delay_samples,
        "state_depths_mm": [],
        "slow_times_s": [],
    }
    with SpokeStore(calibration, folder) as store:
        with progress.stage("Reading the spokes", until=0.2):
            profiles, angles_rad = reconstruction.load_spokes(scan, spokes, store, progress)
            maps = coil_maps(reconstruction.measure_coils(store), scan.encoding)
        if not (reason := reconstruction.why_no_breathing(scan, spokes)):
            with progress.stage("Registering breathing states", until=0.5):
                found = reconstruction.find_breathing(store, maps, profiles, angles_rad, progress)
            reason = reconstruction.NOTHING_BREATHES if found.is_still else None
        if reason:
            progress.warn(f"Only one still image was made. {reason}")
            with progress.stage("Making the image", until=0.9):
                write_image(Image(_still_image(store, maps), grid), folder / REFERENCE)
            return results

        reconstruction.check_pace(scan, found.times_s, found.depths_mm)
        write_table(folder / "signal.csv", ("time_s", "depth_mm"), np.c_[found.times_s, found.depths_mm].tolist())
        with progress.stage("Making 11 breathing states", until=0.65):
            state_path(folder, 0).parent.mkdir()
            for number, state in enumerate(breathing_states(store, maps, found.depths_mm, progress)):
                write_image(Image(state, grid), state_path(folder, number))
            results["state_depths_mm"] = state_depths_mm(found.depths_mm).tolist()
        with progress.stage("Making the slow series", until=0.93):
            slow_path(folder, 0).parent.mkdir()
            blocks = reconstruction.slow_blocks(store, maps, found)
            first_blocks = list(islice(blocks, reconstruction.REFERENCE_BLOCKS))
            write_image(reconstruction.make_reference(first_blocks, grid), folder / REFERENCE)
            for number, (time_s, image) in enumerate(reconstruction.slow_series(chain(first_blocks, blocks), grid)):
                write_image(image, slow_path(folder, number))
                results["slow_times_s"].append(time_s)
                progress.advance((number + 1) / (slow.block_of(found.times_s[-1]) + 1))
    return results


def _still_image(store: SpokeStore, maps: Array) -> Array:
    views = store.views(np.arange(min(len(store.times_s), _MOST_STILL_SPOKES)))
    return (iterative.solve_sense if iterative.is_undersampled(views) else grid_combined)(views, maps)
