"""Radial scans in Siemens twix files, through the extra `twix`."""

import io
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, MissingPackageError
from organmotion.io.kspace.options import RawOptions
from organmotion.io.kspace.scan import Encoding, RawScan, centred_echo, centred_grid, full_echo_length
from organmotion.io.kspace.stacks import (
    SIEMENS_NOTE,
    SIEMENS_TICK_MS,
    Stacks,
    gather_stacks,
    left_out_notes,
    stated_angles_rad,
)

try:
    import twixtools
except ImportError:
    raise MissingPackageError("Siemens twix needs the extra 'twix'. Install it: pip install twixtools") from None

TITLE = "Siemens twix"
_MOST_NOISE_LINES = 256


def read_twix(path: Path, options: RawOptions, files: ExitStack) -> RawScan:
    """Read the last measurement, which is the imaging scan. Adjustments before it may hold its noise scan."""
    with redirect_stdout(io.StringIO()):  # it prints what it finds
        measurements = twixtools.read_twix(str(path), parse_data=False, parse_geometry=False, verbose=False)
    file, imaging = files.enter_context(path.open("rb")), measurements[-1]

    rows, noise, n_lines = [], deque[Any](maxlen=_MOST_NOISE_LINES), Counter[str]()
    for measurement in measurements:
        for block in _blocks(file, measurement):
            count = block.mdh.Counter
            if block.is_flag_set("NOISEADJSCAN"):
                noise.append(block)
            elif measurement is not imaging:
                continue
            elif not block.is_image_scan():
                n_lines["serve calibration alone"] += block.is_flag_set("PATREFSCAN")
            elif count.Eco:
                n_lines["belong to later echoes"] += 1
            else:
                counters = count.Lin, count.Rep, count.Ave, count.Phs, count.Seg, count.Set
                rows.append((*counters, count.Par, block.mdh.TimeStamp, count.Sli, block.mem_pos))
    if not rows:
        raise InputError("It holds no imaging lines. Give the imaging scan, not the noise or adjustment scan.")
    table = np.array(rows)
    partitions, ticks, slabs, offsets = table.T[6:]
    if np.ptp(slabs):
        raise InputError("It holds several slices or slabs. Give one stack of stars.")
    stacks = gather_stacks(table[:, :4], table[:, 4:6], partitions)
    times_s, offsets = stacks.times_s(ticks, options.tick_ms or SIEMENS_TICK_MS, options), offsets[stacks.lines]
    first = _block_at(file, imaging, offsets[0, 0])
    encoding = _encoding(imaging["hdr"], first, stacks)

    def read_lines(index: int) -> Array:
        lines = np.stack([_block_at(file, imaging, offset).data for offset in offsets[index]])
        return centred_echo(lines, first.mdh.CenterCol, encoding.n_samples)

    def read(index: int) -> tuple[float, Array]:
        return float(angles_rad[index]), read_lines(index)

    angles_rad = stated_angles_rad(options.angles, stacks.views, read_lines)
    samples = [block.data for block in noise if block.mdh.UsedChannels == encoding.n_coils]
    notes = [*stacks.notes, *left_out_notes(n_lines), SIEMENS_NOTE]
    return RawScan(path, encoding, times_s, read, np.hstack(samples) if samples else None, notes)


def _block_at(file: BinaryIO, measurement: dict[str, Any], offset: int) -> Any:
    file.seek(offset)
    return twixtools.mdb.Mdb(file, version_is_ve="raidfile_hdr" in measurement)


def _blocks(file: BinaryIO, measurement: dict[str, Any]) -> Iterator[Any]:
    """The measurement's data blocks, one at a time: twixtools' list holds an object for every coil of every line."""
    offset = int(measurement["raidfile_hdr"]["off_"]) if "raidfile_hdr" in measurement else 0
    offset, size = offset + len(measurement["hdr_str"]), file.seek(0, io.SEEK_END)
    while not (block := _block_at(file, measurement, offset)).is_flag_set("ACQEND"):
        if not 0 < block.dma_len < size - offset:
            raise InputError("It is truncated: the measurement has no end mark. Copy it again.")
        yield block
        offset += int(block.dma_len)


def _encoding(header: dict[str, Any], line: Any, stacks: Stacks) -> Encoding:
    space, head = header["MeasYaps"]["sKSpace"], line.mdh
    geometry = twixtools.geometry.Geometry({"hdr": header, "mdb": [line]}, n_slice=0)
    n_samples = full_echo_length(head.SamplesInScan, head.CenterCol)
    n_pixels = min(space["lBaseResolution"], n_samples)
    n_partitions = space["lPartitions"] if len(stacks.acquired) > 1 else 1
    n_slices = n_partitions / (1 + space.get("dSliceOversamplingForDialog", 0)) if n_partitions > 1 else 1
    pixel_mm, slab_mm = geometry.voxelsize[0], geometry.fov[2]
    # Siemens' k has the opposite sign to ours, so all three axes run against those of its quaternion.
    axes = geometry.prs_to_pcs() @ geometry.rps_to_prs()
    size, spacing_mm = (n_pixels, n_pixels, round(n_slices)), (pixel_mm, pixel_mm, slab_mm / n_slices)
    grid = centred_grid(size, spacing_mm, np.array(geometry.offset, float), axes.astype(float))
    acquired = tuple(partition - head.CenterPar + n_partitions // 2 for partition in stacks.acquired)
    return Encoding(grid, head.UsedChannels, n_samples, n_partitions, acquired)
