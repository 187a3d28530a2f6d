"""Stack-of-stars scans in ISMRMRD's HDF5 files."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.io.raw_scan import (
    Encoding,
    RawOptions,
    RawScan,
    Spoke,
    centred_echo,
    centred_grid,
    full_echo_length,
    gather_stacks,
    stated_angles_rad,
)

with warnings.catch_warnings():  # importing it would turn on every warning of the program around us
    import ismrmrd

TITLE = "ISMRMRD"
MAX_LINES = 20_000_000
_ROWS_AT_ONCE = 1024
_MOST_NOISE_LINES = 256
_NOISE = 1 << (ismrmrd.ACQ_IS_NOISE_MEASUREMENT - 1)
_REVERSED = 1 << (ismrmrd.ACQ_IS_REVERSE - 1)
_NOT_IMAGING = _NOISE + sum(
    1 << (flag - 1)
    for flag in (
        ismrmrd.ACQ_IS_PARALLEL_CALIBRATION,
        ismrmrd.ACQ_IS_NAVIGATION_DATA,
        ismrmrd.ACQ_IS_PHASECORR_DATA,
        ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
        ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
        ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
        ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
        ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
        ismrmrd.ACQ_IS_PHASE_STABILIZATION,
    )
)
_COUNTERS = ("kspace_encode_step_1", "repetition", "average", "kspace_encode_step_2", "contrast", "slice")
_SUMMARY = np.dtype([("flags", "u8"), ("acquisition_time_stamp", "u4"), *((name, "u2") for name in _COUNTERS)])


def read_scan(path: Path, options: RawOptions, files: ExitStack) -> RawScan:
    file = files.enter_context(h5py.File(path, "r"))
    groups = [group for group in file.values() if isinstance(group, h5py.Group) and "xml" in group and "data" in group]
    if not groups:
        raise InputError("It holds no ISMRMRD header with acquisitions. Convert the scanner's file again.")
    group = max(groups, key=lambda candidate: len(candidate["data"]))
    header, table = ElementTree.fromstring(group["xml"][0]), group["data"]
    kind = (_text(header, "trajectory") or "").strip().lower()
    if kind in ("cartesian", "epi", "spiral"):
        raise InputError(f"Its trajectory is {kind.capitalize()}, not radial. Give a radial stack-of-stars scan.")

    summary = _summarise(table)
    rows = np.flatnonzero((summary["flags"] & _NOT_IMAGING == 0) & (summary["contrast"] == 0))
    if not rows.size:
        raise InputError("It holds no imaging lines. Give the imaging scan, not the noise or adjustment scan.")
    imaging = summary[rows]
    if np.ptp(imaging["slice"]):
        raise InputError("It holds several slices or slabs. Give one stack of stars.")
    counters = np.column_stack([imaging[name] for name in _COUNTERS[:3]])
    stacks = gather_stacks(counters, imaging["kspace_encode_step_2"], imaging["acquisition_time_stamp"], options)
    spoke_rows = rows[stacks.lines].astype(np.int32)

    head = table[int(spoke_rows[0, 0])]["head"]
    n_stored, n_coils = int(head["number_of_samples"]), int(head["active_channels"])
    kept = slice(int(head["discard_pre"]), n_stored - int(head["discard_post"]))
    centre = (int(head["center_sample"]) or n_stored // 2) - kept.start
    n_samples = full_echo_length(kept.stop - kept.start, centre)
    encoding, notes = _encoding(header, head, stacks.acquired, n_samples)
    angles_rad = None
    if options.angles or head["trajectory_dimensions"] < 2:
        views, repetitions = counters[stacks.lines[:, 0], :2].T.astype(int)
        angles_rad = stated_angles_rad(
            options.angles or ("golden" if kind == "goldenangle" else None), views, repetitions
        )

    def read(index: int) -> tuple[float, Array]:
        own = spoke_rows[index]
        block = table[own.min() : own.max() + 1][own - own.min()]
        if (block["head"]["flags"] & _REVERSED).any():
            raise InputError(f"{path} holds reversed readouts. Export the first echo alone.")
        lines = np.stack(block["data"]).view(np.complex64).reshape(len(own), n_coils, n_stored)
        lines = centred_echo(lines[..., kept], centre, n_samples)
        if angles_rad is not None:
            return float(angles_rad[index]), lines
        return _angle_rad(path, block["traj"][0].reshape(n_stored, -1)[kept, :2], centre), lines

    noise = [
        table[int(row)]["data"].view(np.complex64).reshape(n_coils, -1)
        for row in np.flatnonzero(summary["flags"] & _NOISE)[:_MOST_NOISE_LINES]
    ]
    return RawScan(path, encoding, stacks.times_s, read, np.hstack(noise) if noise else None, stacks.notes + notes)


def write_scan(path: Path, encoding: Encoding, spokes: Iterable[Spoke], interval_s: float, noise: Array) -> None:
    """Golden-angle spokes, after one line of `noise` [coil, sample]."""
    n_lines, grid, tick_s = len(encoding.acquired), encoding.grid, RawOptions.tick_ms / 1000
    rows = np.zeros(n_lines, ismrmrd.hdf5.acquisition_dtype)
    head = rows["head"]
    head["version"], head["trajectory_dimensions"] = 1, 2
    head["number_of_samples"], head["center_sample"] = encoding.n_samples, encoding.n_samples // 2
    head["active_channels"] = head["available_channels"] = encoding.n_coils
    head["position"] = grid.to_mm(np.array(grid.size) // 2)
    head["read_dir"], head["phase_dir"], head["slice_dir"] = grid.axes.T
    head["idx"]["kspace_encode_step_2"] = encoding.acquired
    radii = np.arange(encoding.n_samples) / encoding.n_samples - 0.5
    with h5py.File(path, "w") as file:
        file.create_dataset("dataset/xml", data=[_xml_header(encoding).encode()], dtype=h5py.string_dtype("ascii"))
        table = file.create_dataset("dataset/data", (1,), rows.dtype, maxshape=(None,), chunks=(n_lines,))
        first = rows[:1].copy()
        first["head"]["flags"], first["head"]["trajectory_dimensions"] = _NOISE, 0
        first["head"]["number_of_samples"] = noise.shape[1]
        first["traj"][0], first["data"][0] = np.zeros(0, np.float32), noise.astype(np.complex64).view("f4").ravel()
        table[:1] = first
        for spoke in spokes:
            head["idx"]["kspace_encode_step_1"] = round(spoke.time_s / interval_s)
            head["scan_counter"] = len(table) + np.arange(n_lines)
            head["acquisition_time_stamp"] = np.rint(
                (spoke.time_s + np.arange(n_lines) * interval_s / n_lines) / tick_s
            )
            trajectory = np.outer(radii, [np.cos(spoke.angle_rad), np.sin(spoke.angle_rad)]).astype(np.float32).ravel()
            for row, line in enumerate(np.ascontiguousarray(spoke.lines, np.complex64)):
                rows["traj"][row], rows["data"][row] = trajectory, line.view(np.float32).ravel()
            table.resize((len(table) + n_lines,))
            table[-n_lines:] = rows


def _summarise(table: h5py.Dataset) -> Array:
    if len(table) > MAX_LINES:
        raise InputError(f"It claims {len(table):,} lines, and the limit is {MAX_LINES:,}. Give a shorter scan.")
    summary = np.empty(len(table), _SUMMARY)
    chunk = table.chunks[0] if table.chunks else 1
    step = chunk * max(_ROWS_AT_ONCE // chunk, 1)
    for start in range(0, len(table), step):
        heads = _heads(table, start, min(start + step, len(table)))
        for name in _SUMMARY.names or ():
            summary[name][start : start + step] = (heads["idx"] if name in _COUNTERS else heads)[name]
    return summary


def _heads(table: h5py.Dataset, start: int, stop: int) -> Array:
    """Asked for the headers alone, HDF5 reads all samples too and never frees them. Plain chunks hold just pointers."""
    if not table.chunks or table.id.get_create_plist().get_nfilters():
        return table[start:stop]["head"]
    head, offset = table.dtype.fields["head"]
    stored = np.dtype(
        {"names": ["head"], "formats": [head], "offsets": [offset], "itemsize": table.id.get_type().get_size()}
    )
    chunks = b"".join(table.id.read_direct_chunk((row,))[1] for row in range(start, stop, table.chunks[0]))
    return np.frombuffer(chunks, stored, stop - start)["head"]


def _text(header: ElementTree.Element, path: str) -> str | None:
    return header.findtext("/".join(f"{{*}}{name}" for name in f"encoding/{path}".split("/")))


def _encoding(
    header: ElementTree.Element, head: Array, partitions: tuple[int, ...], n_samples: int
) -> tuple[Encoding, list[str]]:
    def along_x_and_z(path: str) -> Array:
        return np.array([float(_text(header, f"{path}/{axis}") or "") for axis in "xz"])

    matrix = along_x_and_z("encodedSpace/matrixSize")
    if not matrix.all() or not (extent_mm := along_x_and_z("encodedSpace/fieldOfView_mm")).all():
        raise InputError("Its header gives no matrix or no field of view. Convert the scanner's file again.")
    pixel_mm, slice_mm = voxel_mm = extent_mm / matrix
    n_pixels, n_slices = np.rint(along_x_and_z("reconSpace/fieldOfView_mm") / voxel_mm).astype(int).tolist()
    n_partitions = int(matrix[1])
    centre = int(_text(header, "encodingLimits/kspace_encoding_step_2/center") or n_partitions // 2)
    axes, notes = np.column_stack([head[name] for name in ("read_dir", "phase_dir", "slice_dir")]).astype(float), []
    if not axes.any():
        axes, notes = np.eye(3), ["The file gives no orientation. It was taken as axial: check left, front and head."]
    size = (n_pixels, n_pixels, min(n_slices, n_partitions))
    grid = centred_grid(size, (pixel_mm, pixel_mm, slice_mm), head["position"].astype(float), axes)
    acquired = tuple(partition - centre + n_partitions // 2 for partition in partitions)
    return Encoding(grid, int(head["active_channels"]), n_samples, n_partitions, acquired), notes


def _angle_rad(path: Path, trajectory: Array, centre: int) -> float:
    """Only the direction is read, so the trajectory's unit does not matter."""
    along = trajectory[-1] - trajectory[0]
    if not np.linalg.norm(trajectory[centre]) < 0.02 * np.linalg.norm(along):
        raise InputError(f"{path} is not radial: its lines miss the centre of k-space. Give a stack-of-stars scan.")
    return float(np.arctan2(along[1], along[0], dtype=float))


def _xml_header(encoding: Encoding) -> str:
    xsd, (pixel_mm, _, slice_mm) = ismrmrd.xsd, encoding.grid.spacing_mm
    n_pixels, _, n_slices = encoding.grid.size

    def space(x: int, z: int) -> object:
        return xsd.encodingSpaceType(
            matrixSize=xsd.matrixSizeType(x=x, y=n_pixels, z=z),
            fieldOfView_mm=xsd.fieldOfViewMm(x=x * pixel_mm, y=n_pixels * pixel_mm, z=z * slice_mm),
        )

    limits = xsd.limitType(
        minimum=min(encoding.acquired), maximum=max(encoding.acquired), center=encoding.n_partitions // 2
    )
    described = xsd.encodingType(
        encodedSpace=space(encoding.n_samples, encoding.n_partitions),
        reconSpace=space(n_pixels, n_slices),
        encodingLimits=xsd.encodingLimitsType(kspace_encoding_step_2=limits),
        trajectory=xsd.trajectoryType.GOLDENANGLE,
    )
    return xsd.ToXML(
        xsd.ismrmrdHeader(
            experimentalConditions=xsd.experimentalConditionsType(H1resonanceFrequency_Hz=63_870_000),
            acquisitionSystemInformation=xsd.acquisitionSystemInformationType(receiverChannels=encoding.n_coils),
            encoding=[described],
        )
    )
