"""Writing a stack-of-stars scan as ISMRMRD."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import ismrmrd
import numpy as np

from organmotion.core.arrays import Array
from organmotion.io.kspace.scan import Encoding, Spoke
from organmotion.io.kspace.stacks import SIEMENS_TICK_MS

_NOISE = 1 << (ismrmrd.ACQ_IS_NOISE_MEASUREMENT - 1)


def write_scan(path: Path, encoding: Encoding, spokes: Iterable[Spoke], interval_s: float, noise: Array) -> None:
    """Golden-angle spokes, after one line of `noise` [coil, sample]."""
    n_lines, tick_s = len(encoding.acquired), SIEMENS_TICK_MS / 1000
    rows = np.zeros(n_lines, ismrmrd.hdf5.acquisition_dtype)
    rows["head"] = line_heads(encoding)
    head = rows["head"]
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "dataset/xml",
            data=[xml_header(encoding, 1000 * interval_s / n_lines).encode()],
            dtype=h5py.string_dtype("ascii"),
        )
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
            trajectory = trajectory_of(encoding, spoke).ravel()
            for row, line in enumerate(np.ascontiguousarray(spoke.lines, np.complex64)):
                rows["traj"][row], rows["data"][row] = trajectory, line.view(np.float32).ravel()
            table.resize((len(table) + n_lines,))
            table[-n_lines:] = rows


def line_heads(encoding: Encoding) -> Array:
    """The headers of a spoke's lines, without their counters and times."""
    grid, head = encoding.grid, np.zeros(len(encoding.acquired), ismrmrd.hdf5.acquisition_header_dtype)
    head["version"], head["trajectory_dimensions"] = 1, 2
    head["number_of_samples"], head["center_sample"] = encoding.n_samples, encoding.n_samples // 2
    head["active_channels"] = head["available_channels"] = encoding.n_coils
    head["position"] = grid.to_mm(np.array(grid.size) // 2)
    head["read_dir"], head["phase_dir"], head["slice_dir"] = grid.axes.T
    head["idx"]["kspace_encode_step_2"] = encoding.acquired
    return head


def trajectory_of(encoding: Encoding, spoke: Spoke) -> Array:
    radii = np.arange(encoding.n_samples) / encoding.n_samples - 0.5
    return np.outer(radii, [np.cos(spoke.angle_rad), np.sin(spoke.angle_rad)]).astype(np.float32)


def xml_header(encoding: Encoding, tr_ms: float, vendor: str | None = None) -> str:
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
            acquisitionSystemInformation=xsd.acquisitionSystemInformationType(
                systemVendor=vendor, receiverChannels=encoding.n_coils
            ),
            encoding=[described],
            sequenceParameters=xsd.sequenceParametersType(TR=[tr_ms]),
        )
    )
