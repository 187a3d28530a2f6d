"""Small raw files of two Gaussian blobs, from the analytic Fourier transform and the ismrmrd package's own writer."""

import struct

import ismrmrd
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from organmotion.io.kspace.read import open_raw
from organmotion.radial.calibration import calibrate
from organmotion.radial.gridding import coil_maps, coil_spectra, grid_coils, grid_combined
from organmotion.radial.store import SpokeStore

PIXELS, SLICES, VOXEL_MM = 24, 8, np.array([4.0, 4.0, 6.0])
AXES = Rotation.from_euler("xyz", (20, -35, 110), degrees=True).as_matrix()
CENTRE_MM = np.array([-31.0, 17.0, 120.0])
BLOBS = ((np.array([16.0, -8.0, 6.0]), 1.0), (np.array([-20.0, 12.0, -6.0]), 0.5))  # along the slab's axes
SIGMA_MM = 6.5
GAINS = np.array([0.6, 0.8j])
GOLDEN = np.deg2rad(111.246117975)


def blobs_at(points_mm):
    local_mm = (points_mm - CENTRE_MM) @ AXES
    return sum(peak * np.exp(-np.square(local_mm - at).sum(axis=-1) / (2 * SIGMA_MM**2)) for at, peak in BLOBS)


def spoke_lines(angle, delay=0.0, partitions=SLICES):
    """[partition, coil, sample], oversampled twice."""
    radii = (np.arange(2 * PIXELS) - PIXELS + delay) / (2 * PIXELS)
    kz = (np.arange(partitions)[:, None] - partitions // 2) / partitions
    k = np.stack(np.broadcast_arrays(radii * np.cos(angle), radii * np.sin(angle), kz), axis=-1) / VOXEL_MM
    envelope = (
        (2 * np.pi * SIGMA_MM**2) ** 1.5 / VOXEL_MM.prod() * np.exp(-2 * (np.pi * SIGMA_MM) ** 2 * (k**2).sum(-1))
    )
    signal = envelope * sum(peak * np.exp(-2j * np.pi * k @ at) for at, peak in BLOBS)
    return (signal[:, None] * GAINS[:, None]).astype(np.complex64)


def header(trajectory, partitions, vendor="", tr_ms=None, centre=None, first_view=0):
    def space(name, x, z):
        return (
            f"<{name}><matrixSize><x>{x}</x><y>{PIXELS}</y><z>{z}</z></matrixSize><fieldOfView_mm>"
            f"<x>{x * VOXEL_MM[0]}</x><y>{PIXELS * VOXEL_MM[1]}</y><z>{z * VOXEL_MM[2]}</z></fieldOfView_mm></{name}>"
        )

    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">'
        f"<acquisitionSystemInformation><systemVendor>{vendor}</systemVendor></acquisitionSystemInformation>"
        f"<sequenceParameters>{f'<TR>{tr_ms}</TR>' if tr_ms else ''}</sequenceParameters>"
        f"<encoding>{space('encodedSpace', 2 * PIXELS, partitions)}{space('reconSpace', PIXELS, SLICES)}"
        f"<encodingLimits><kspace_encoding_step_1><minimum>{first_view}</minimum></kspace_encoding_step_1>"
        f"<kspace_encoding_step_2><center>{partitions // 2 if centre is None else centre}</center>"
        "</kspace_encoding_step_2></encodingLimits>"
        f"<trajectory>{trajectory}</trajectory></encoding></ismrmrdHeader>"
    )


def acquisition(data, trajectory=None, flag=None):
    line = ismrmrd.Acquisition.from_array(data, trajectory)
    line.position[:], line.read_dir[:], line.phase_dir[:], line.slice_dir[:] = CENTRE_MM, *AXES.T
    if flag:
        line.set_flag(flag)
    return line


def write_ismrmrd(
    path,
    *,
    spokes=range(34),
    step=GOLDEN,
    reach=0.5,
    trajectory="goldenangle",
    extras=False,
    delays=(0, 0),
    partitions=SLICES,
    first_partition=0,
    first_sample=0,
    first_tick=1000,
    lost_lines=(),
    cartesian=False,
    edit=lambda line, spoke, partition: None,
    **stated,
):
    """`reach` is the trajectory's value at the edge of k-space, or None to store none. `stated` is for the header."""
    rng, lines = np.random.default_rng(0), []

    def noise(scale):
        return (scale * rng.standard_normal((2, 4 * PIXELS))).astype(np.float32).view(np.complex64)

    if extras:
        lines += [acquisition(noise(0.01), flag=ismrmrd.ACQ_IS_NOISE_MEASUREMENT) for _ in range(8)]
        lines.append(acquisition(noise(1e3), flag=ismrmrd.ACQ_IS_DUMMYSCAN_DATA))
    for spoke in spokes:
        angle = spoke * step
        data = spoke_lines(angle, np.dot(delays, (np.cos(angle) ** 2, np.sin(angle) ** 2)), partitions)
        radii = (np.arange(first_sample, 2 * PIXELS) / PIXELS - 1) * (reach or 0)
        points = (
            np.c_[radii, 0 * radii + spoke / 40 - 0.4] if cartesian else np.outer(radii, (np.cos(angle), np.sin(angle)))
        )
        for partition in range(first_partition, partitions):
            line = acquisition(data[partition, :, first_sample:], points.astype(np.float32) if reach else None)
            line.idx.kspace_encode_step_1, line.idx.kspace_encode_step_2 = spoke, partition
            line.center_sample = PIXELS - first_sample
            line.acquisition_time_stamp = (first_tick + 68 * spoke + 2 * partition) % 34_560_000
            edit(line, spoke, partition)
            if (spoke, partition) not in lost_lines:
                lines.append(line)
            if extras and partition == 3:
                lines.append(acquisition(noise(1e3), flag=ismrmrd.ACQ_IS_NAVIGATION_DATA))
    with ismrmrd.File(path, "w") as file:
        file["dataset"].acquisitions = lines
    with ismrmrd.Dataset(path) as dataset:
        dataset.write_xml_header(header(trajectory, partitions, **stated))
    return path


def write_twix(path, partitions=SLICES + 2, first_partition=2):
    """Oversampled in z, with partial kz. The sign of Siemens' k is ours reversed, and so are the quaternion's axes."""
    twixtools = pytest.importorskip("twixtools")
    slab = {"dReadoutFOV": PIXELS * VOXEL_MM[0], "dPhaseFOV": PIXELS * VOXEL_MM[1], "dThickness": SLICES * VOXEL_MM[2]}
    slab |= {f"sPosition.{axis}": mm for axis, mm in zip(("dSag", "dCor", "dTra"), CENTRE_MM, strict=True)}
    space = {"ucDimension": 4, "lBaseResolution": PIXELS, "lPhaseEncodingLines": PIXELS, "lPartitions": partitions}
    space["dSliceOversamplingForDialog"] = partitions / SLICES - 1
    protocol = [f"sSliceArray.asSlice[0].{name} = {value}" for name, value in slab.items()]
    protocol += [f"sKSpace.{name} = {value}" for name, value in space.items()]
    parts = {
        "Config": '<ParamString."chronSliceIndices"> { "-1 -1" }',
        "Meas": '<ParamString."tPatientPosition"> { "HFS" }',
        "MeasYaps": "\n".join(["### ASCCONV BEGIN ###", *protocol, "", "### ASCCONV END ###"]),
    }
    text = b"".join(f"{name}\0".encode() + struct.pack("<I", len(part)) + part.encode() for name, part in parts.items())
    blocks = []
    for spoke in range(34):
        for partition, data in enumerate(spoke_lines(spoke * GOLDEN, partitions=partitions)[first_partition:]):
            blocks.append(block := twixtools.mdb.Mdb_local(data))
            block.mdh.Counter.Lin, block.mdh.Counter.Par, block.mdh.TimeStamp = spoke, partition, 68 * spoke + partition
            block.mdh.CenterCol, block.mdh.CenterPar = PIXELS, partitions // 2 - first_partition
            block.mdh.SliceData.Quaternion[:] = np.roll(Rotation.from_matrix(-AXES[:, [1, 0, 2]]).as_quat(), 1)
    header = np.frombuffer(struct.pack("<II", 8 + len(text), len(parts)) + text, "S1")
    twixtools.write_twix({"hdr_str": header, "mdb": blocks}, str(path))
    return path


def still_image(path, options=None):
    """The gridded image, scaled to a peak of 1, with its scan and calibration."""
    with open_raw(path, options) as scan, SpokeStore(calibrate(scan, scan.between())) as store:
        for spoke in scan.spokes():
            store.add(spoke)
        views = store.views(np.arange(len(scan)))
    volume = grid_combined(views, coil_maps(coil_spectra(grid_coils(views)), scan.encoding))
    return volume / volume.max(), scan, store.calibration
