"""Radial k-space as a BART array: a .hdr with the dimensions, and a .cfl with the samples."""

import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.io.kspace.options import RawOptions
from organmotion.io.kspace.scan import Encoding, RawScan, centred_grid
from organmotion.io.kspace.stacks import stated_angles_rad
from organmotion.io.text import read_text

TITLE = "a BART array"
_N_DIMENSIONS, _COILS, _TIME, _SLICES = 16, 3, 10, 13
_OVERSAMPLING = 2


def read_bart(path: Path, options: RawOptions, files: ExitStack) -> RawScan:
    """The scan in an array with samples, spokes and coils in dimensions 0, 1 and 3; or in 1, 2 and 3, as for `nufft`.

    Frames (dimension 10) hold further spokes. Partitions lie in dimension 13, or in 2 where that is free.
    """
    text = read_text(path.with_suffix(".hdr")).splitlines()
    sizes = [int(size) for size in next((line for line in text if line.strip() and line[0] != "#"), "").split()]
    sizes += [1] * (_N_DIMENSIONS - len(sizes))
    samples_path = path.with_suffix(".cfl")
    if (stored := samples_path.stat().st_size) != (needed := 8 * math.prod(sizes)):
        raise InputError(
            f"It is truncated: it holds {stored:,} bytes, and its header describes {needed:,}. Copy it again."
        )
    readout = int(sizes[0] == 1)
    partitions = 2 if readout == 0 and sizes[2] > 1 else _SLICES
    used = (partitions, _COILS, readout, readout + 1, _TIME)
    n_partitions, n_coils, n_samples, n_views, n_frames = (sizes[axis] for axis in used)
    if math.prod(sizes[axis] for axis in used) != math.prod(sizes):
        raise InputError("It has dimensions besides samples, spokes, coils, frames and partitions. Use `bart slice`.")

    pixel_mm, slice_mm = options.voxel_mm or (1, 1)
    size = (n_samples // _OVERSAMPLING, n_samples // _OVERSAMPLING, n_partitions)
    grid = centred_grid(size, (pixel_mm, pixel_mm, slice_mm), np.zeros(3), np.eye(3))
    encoding = Encoding(grid, n_coils, n_samples, n_partitions, tuple(range(n_partitions)))
    frames, views = np.divmod(np.arange(n_frames * n_views), n_views)
    strides = [8 * math.prod(sizes[:axis]) for axis in used]
    file = files.enter_context(samples_path.open("rb", buffering=0))

    def read_lines(index: int) -> Array:
        lines = np.empty((n_partitions, n_coils, n_samples), np.complex64)
        for partition, coil in np.ndindex(n_partitions, n_coils):
            file.seek(int(np.dot(strides, (partition, coil, 0, views[index], frames[index]))))
            lines[partition, coil] = np.frombuffer(file.read(8 * n_samples), np.complex64)
        return lines

    angles_rad = stated_angles_rad(options.angles, views, read_lines)

    note = "A BART array has no geometry. It was taken as axial, with a readout oversampled twice"
    note += "." if options.voxel_mm else " and voxels of 1 mm: give `voxel_mm`."
    times_s = np.round((options.spoke_interval_s or 0) * np.arange(len(views), dtype=float), 6)
    return RawScan(path, encoding, times_s, lambda index: (float(angles_rad[index]), read_lines(index)), None, [note])
