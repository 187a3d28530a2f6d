"""4D-MRI from a radial scan: the reference, the breathing states and the slow series."""

from functools import partial
from itertools import chain, islice

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.kspace.options import ReconstructionSettings
from organmotion.io.kspace.scan import RawScan
from organmotion.prediction import reconstruction
from organmotion.prediction.scans import Reconstruction
from organmotion.radial import iterative, slow
from organmotion.radial.calibration import calibrate
from organmotion.radial.gridding import coil_maps, grid_combined
from organmotion.radial.sorting import breathing_states, state_depths_mm
from organmotion.radial.store import SpokeStore
from organmotion.runs.formats import IMAGE
from organmotion.runs.scratch import OnDisk, Scratch

_MOST_STILL_SPOKES = 1597


def reconstruct_4d(
    scan: RawScan, spokes: range, settings: ReconstructionSettings, progress: Progress
) -> Reconstruction:
    grid, calibration, scratch = scan.encoding.grid, calibrate(scan, spokes), Scratch()
    states, slow_states, slow_times_s = OnDisk[int, Image](IMAGE), OnDisk[int, Image](IMAGE), list[float]()
    result = partial(
        Reconstruction,
        settings=settings,
        structures=Structures.from_masks((), grid),
        encoding=scan.encoding.describe(),
        n_spokes=len(spokes),
        n_virtual_coils=len(calibration.mixing),
        delay_samples=tuple(calibration.delay_samples.tolist()),
        breathing_states=states,
        slow_states=slow_states,
        slow_times_s=slow_times_s,
    )
    with SpokeStore(calibration, scratch.folder) as store:
        with progress.stage("Reading the spokes", until=0.2):
            profiles, angles_rad = reconstruction.load_spokes(scan, spokes, store, progress)
            maps = coil_maps(coils := reconstruction.measure_coils(store), scan.encoding)
        found = None
        if not (reason := reconstruction.why_no_breathing(scan, spokes)):
            with progress.stage("Registering breathing states", until=0.5):
                found = reconstruction.find_breathing(store, coils, maps, profiles, angles_rad, progress)
        if not found:
            progress.warn(f"Only one still image was made. {reason or reconstruction.NOTHING_BREATHES}")
            with progress.stage("Making the image", until=0.9):
                return result(reference=Image(_still_image(store, maps), grid), state_depths_mm=[])

        reconstruction.check_pace(scan, found.times_s, found.depths_mm)
        with progress.stage("Making 11 breathing states", until=0.65):
            for number, state in enumerate(breathing_states(store, maps, found.depths_mm, progress)):
                states[number] = Image(state, grid)
        with progress.stage("Making the slow series", until=0.9):
            blocks = reconstruction.slow_blocks(store, maps, found)
            first_blocks = list(islice(blocks, reconstruction.REFERENCE_BLOCKS))
            reference = reconstruction.make_reference(first_blocks, grid)[0]
            for number, (time_s, image) in enumerate(reconstruction.slow_series(chain(first_blocks, blocks), grid)):
                slow_states[number] = image
                slow_times_s.append(time_s)
                progress.advance((number + 1) / (slow.block_of(found.times_s[-1]) + 1))
    signal = np.column_stack([found.times_s, found.depths_mm])
    return result(reference=reference, signal=signal, state_depths_mm=state_depths_mm(found.depths_mm).tolist())


def _still_image(store: SpokeStore, maps: Array) -> Array:
    views = store.views(np.arange(min(len(store.times_s), _MOST_STILL_SPOKES)))
    return (iterative.solve_sense if iterative.is_undersampled(views) else grid_combined)(views, maps)
