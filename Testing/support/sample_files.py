"""A small valid file for each reader, and ways to damage it."""

import json
import re
from functools import partial

import nibabel
import numpy as np
import SimpleITK as sitk
from pydicom import uid
from scipy.spatial.transform import Rotation

import organmotion as om
from organmotion.io.markups import read_points, write_points
from organmotion.io.traces import read_times
from organmotion.runs.record import RunRecord, write_record
from organmotion.study.plan import read_study
from support import dicom_files as dicom
from support.radial_files import GOLDEN, spoke_lines, write_ismrmrd
from support.run_folders import new_run_folder

GRID = om.Grid((6, 5, 4), (1.5, 2, 3), (-31, 17, 12), Rotation.from_euler("xyz", (0.3, -0.6, 1.9)).as_matrix())
_VALUES = np.arange(GRID.n_voxels, dtype=np.int16).reshape(GRID.shape)
_VECTORS = np.stack([_VALUES / 100] * 3, axis=-1).astype(np.float32)
_TIMES_S = np.arange(24) / 4
_NUMBER = re.compile(rb"-?\d+(\.\d+)?")
_ODD_VALUES = (b"0", b"-1", b"", b"nan", b"inf", b"1e308", b"1e-30", b"0.5", b"9999", b"9" * 13, b"x", b"[]", b"null")


def read_spokes(path):
    with om.open_raw(path, om.RawOptions("golden")) as scan:
        return list(scan.spokes())


def write_samples(folder):
    """{file: the function that reads it}."""
    field = partial(om.read_field, grid=GRID)
    cine = partial(om.read_cine, frame_interval_s=0.25)
    segmentation = partial(om.read_segmentation, grid=GRID)
    readers = {}

    def path(name, reader):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        readers[folder / name] = reader
        return folder / name

    for ending in (".nrrd", ".nii", ".mha"):
        om.write_image(om.Image(_VALUES, GRID), path(f"image{ending}", om.read_image))
    om.write_field(om.Field(_VECTORS, GRID), path("field.nrrd", field))
    om.write_field(om.Field(_VECTORS, GRID), path("field.nii", field))
    masks = om.Structures.from_masks([("a", _VALUES > 50), ("b", _VALUES < 70)], GRID)
    om.write_segmentation(masks, path("organs.seg.nrrd", segmentation))
    labels = nibabel.Nifti1Image((_VALUES > 50).astype(np.uint8), np.eye(4))
    table = b'<CaretExtension><LabelTable><Label Key="1">liver</Label></LabelTable></CaretExtension>'
    labels.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, table))
    labels.to_filename(path("labels.nii", segmentation))
    np.save(path("field.npy", partial(field, format="voxelmorph-zyx")), _VECTORS)
    np.savez_compressed(path("field.npz", partial(field, format="voxelmorph-zyx")), _VECTORS)
    sitk.WriteTransform(sitk.BSplineTransform(3), path("spline.tfm", field))
    om.write_cine(om.Cine(_VALUES[:, None], GRID.crop(np.s_[:1, :, :]), _TIMES_S[:4]), path("cine.nrrd", om.read_cine))
    nibabel.Nifti1Image(_VALUES.T[:, :, None], np.eye(4)).to_filename(path("cine.nii", cine))
    nibabel.Nifti1Image(np.stack([_VALUES.T] * 4, -1), np.eye(4)).to_filename(path("phases.nii", om.read_phases))
    write_points([(1, 2, 3), (4.5, 5, 6)], path("points.mrk.json", read_points))

    zeros = " ".join(["0.5"] * 192)
    texts = {
        ("elastix.txt", field): (
            f'(Transform "BSplineTransform")\n(NumberOfParameters 192)\n(GridSize 4 4 4)\n(GridSpacing 50 50 50)\n'
            f"(GridOrigin -99 -60 -60)\n(Size 6 5 4)\n(Spacing 1 1 1)\n(Origin 0 0 0)\n"
            f"(BSplineTransformSplineOrder 3)\n(TransformParameters {zeros})\n"
        ),
        ("euler.txt", field): (
            '(Transform "EulerTransform")\n(NumberOfParameters 6)\n(TransformParameters 0.1 0 0 1 2 3)\n'
            '(CenterOfRotationPoint 0 0 0)\n(InitialTransformParameterFileName "NoInitialTransform")\n'
        ),
        ("plastimatch.txt", field): (
            "MGH_GPUIT_BSP <experimental>\nimg_origin = 0 0 0\nimg_spacing = 1 2 3\nimg_dim = 6 5 4\n"
            "roi_offset = 0 0 0\nroi_dim = 6 5 4\nvox_per_rgn = 6 6 6\n" + zeros.replace(" ", "\n")
        ),
        ("trace.csv", om.read_trace): "time_s,belt\n" + "".join(f"{t},{np.sin(2 * t):.3f}\n" for t in _TIMES_S),
        ("trace.vxp", om.read_trace): (
            "[Header]\nData_layout=amplitude,phase,timestamp,validflag\nScale_factor=10.0\n[Data]\n"
            + "".join(f"{np.cos(2 * t):.3f},{2 * t % 6.28:.2f},{1000 * t:.0f},0\n" for t in _TIMES_S)
        ),
        ("times.csv", read_times): "time_s\n" + "".join(f"{t}\n" for t in _TIMES_S),
        ("study.toml", partial(read_study, runs=folder / "runs")): (
            'title = "Study"\nmethods = ["bspline"]\n[patients.p1]\nimage = "ct.nii"\norgans = ["stomach=6"]\n'
            '[settings.few]\nphases = 4\n[steps]\ntwin = "twin build {image} --organ={organs} --phases {phases}"\n'
            'score = "twin evaluate {twin} --method {method}"\n'
        ),
        ("bart.hdr", read_spokes): "# Dimensions\n48 3 8 2 1\n",
    }
    for (name, reader), text in texts.items():
        path(name, reader).write_text(text)
    lines = np.array([spoke_lines(spoke * GOLDEN) for spoke in range(3)])
    (folder / "bart.cfl").write_bytes(lines.transpose(3, 0, 1, 2).tobytes(order="F"))
    write_ismrmrd(path("scan.h5", read_spokes), spokes=range(2))

    same = {"SeriesInstanceUID": "1.2.3.4", "SOPInstanceUID": "1.2.3.5"}
    readers[dicom.save_series(folder / "series", _VALUES, GRID, **same)[0]] = om.read_image
    dicom.save_dose(path("dose.dcm", om.read_dose), _VALUES, GRID, **same)
    square = [GRID.to_mm([(0.5, 0.5, z), (3.5, 0.5, z), (3.5, 2.5, z), (0.5, 2.5, z)]) for z in (1, 2)]
    dicom.save_structures(path("structures.dcm", segmentation), {(1, "liver"): square}, **same)
    dicom.save_registration(path("registration.dcm", field), dicom.deformation(_VECTORS, GRID), **same)
    frames = {"NumberOfFrames": 4, "FrameTime": "250", **dicom.plane(GRID), **dicom.pixels(_VALUES, GRID), **same}
    dicom.save(path("cine.dcm", om.read_cine), uid.MRImageStorage, "MR", **frames)

    with new_run_folder(folder / "run") as run:
        write_record(run, RunRecord("twin", {"phases": 4}, {}, {"worst_phase": 2}, [], {}, "2024-01-01"))
    readers[folder / "run/run.json"] = lambda path: json.dumps(om.load_run(path.parent).worst_phase)
    return readers


def damaged(content, rng):
    """With one change: to a number, a byte, a line or the length. Headers come first, so most changes fall there."""
    at = int(len(content) * rng.random() ** 2)
    kind, numbers = rng.integers(6), list(_NUMBER.finditer(content))
    if kind < 3 and numbers:
        number, value = numbers[int(len(numbers) * rng.random() ** 2)], _ODD_VALUES[rng.integers(len(_ODD_VALUES))]
        if b"\0" in content[:200]:  # in a binary file all else must stay where it is
            value = value.ljust(len(number[0]))[: len(number[0])]
        return content[: number.start()] + value + content[number.end() :]
    if kind < 5:
        return content[:at] + bytes([rng.choice([0, 127, 128, 255, rng.integers(256)])]) + content[at + 1 :]
    return content[:at] + (content[at:].partition(b"\n")[2] if rng.integers(2) else b"")
