"""Files that claim more than the limits are refused unread, in a process that could not hold them."""

import io
import json
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pydicom
import pytest
from support.sample_files import write_samples

from organmotion.core.errors import InputError

READ_UNDER_A_CAP = """
import json, resource, sys
from pathlib import Path
import organmotion, SimpleITK
from support.sample_files import write_samples
from test_limits import claim_too_much

SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
readers = write_samples(Path(sys.argv[1]))
paths = claim_too_much({path.name: path for path in readers})
in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)
messages = {}
for path in paths:
    try:
        readers[path](path)
    except organmotion.OrganMotionError as error:
        messages[path.name] = str(error)
print(json.dumps(messages))
"""
SIDE = 10_000
VOXELS = r"1,000,000,000,000 voxels, and the limit is 1,000,000,000"
EXPECTED = {
    **dict.fromkeys(("image.nrrd", "image.nii", "image.mha", "field.nrrd", "field.nii", "organs.seg.nrrd"), VOXELS),
    **dict.fromkeys(("labels.nii", "cine.nrrd", "cine.nii", "cine.dcm", "dose.dcm", "spline.tfm"), VOXELS),
    "phases.nii": "4,000,000,000,000 voxels",
    **dict.fromkeys(("registration.dcm", "elastix.txt", "plastimatch.txt"), "1 to 1,000,000,000 voxels"),
    "structures.dcm": "1 to 1,000,000,000 voxels",
    **dict.fromkeys(("field.npy", "field.npz"), "more values than fit in memory"),
    **dict.fromkeys(("trace.csv", "times.csv", "points.mrk.json", "study.toml", "run.json"), "limit of 100 MB"),
    "scan.h5": "1,000,000,000,000 lines",
    "bart.hdr": "its header describes 8,000,000,000,000",
}


def claim_too_much(paths):
    def replace(name, old, new):
        paths[name].write_bytes(paths[name].read_bytes().replace(old.encode(), new.encode(), 1))

    def change(name, edit):
        edit(dataset := pydicom.dcmread(paths[name]))
        dataset.save_as(paths[name])

    cube = f"{SIDE} {SIDE} {SIDE}"
    for name in ("image.nrrd", "image.mha", "field.nrrd", "organs.seg.nrrd", "elastix.txt", "plastimatch.txt"):
        replace(name, "6 5 4", cube)
    replace("cine.nrrd", "6 5 1 4", f"{SIDE} {SIDE} 1 {SIDE}")
    replace("spline.tfm", "FixedParameters: 4 4 4", f"FixedParameters: {cube}")
    replace("bart.hdr", "48 3 8 2", f"{cube} 1")
    for name in ("image.nii", "field.nii", "labels.nii", "phases.nii", "cine.nii"):
        with paths[name].open("r+b") as file:
            file.seek(42)
            file.write(
                struct.pack("<4h", SIDE, SIDE, 1, SIDE) if name == "cine.nii" else struct.pack("<3h", *[SIDE] * 3)
            )
    for name in ("cine.dcm", "dose.dcm"):
        change(name, lambda dataset: dataset.update(dict.fromkeys(("Rows", "Columns", "NumberOfFrames"), SIDE)))
    change(
        "registration.dcm",
        lambda dataset: setattr(
            dataset.DeformableRegistrationSequence[0].DeformableRegistrationGridSequence[0],
            "GridDimensions",
            [SIDE] * 3,
        ),
    )

    def widen_contours(dataset):
        for contour in dataset.ROIContourSequence[0].ContourSequence:
            corners = np.reshape(np.array(contour.ContourData, float), (-1, 3))
            contour.ContourData = [f"{mm:.3f}" for mm in (corners + 2e5 * (corners - corners.mean(axis=0))).ravel()]
        del dataset.ROIContourSequence[0].ContourSequence[1]

    change("structures.dcm", widen_contours)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (*[SIDE] * 3, 3)})
    paths["field.npy"].write_bytes(header.getvalue())
    with zipfile.ZipFile(paths["field.npz"], "w") as archive:
        archive.writestr("vol.npy", header.getvalue())
    for name in ("trace.csv", "times.csv", "points.mrk.json", "study.toml", "run.json"):
        with paths[name].open("r+b") as file:
            file.truncate(10**9)  # sparse, so it takes no room
    with h5py.File(paths["scan.h5"], "r+") as file:
        file["dataset/data"].resize((SIDE**3,))
    return [paths[name] for name in EXPECTED]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_a_header_that_claims_a_million_million_voxels_is_refused_under_a_memory_cap(tmp_path):
    folders = [str(folder) for folder in Path(__file__).parents[:2]]
    script = f"import sys; sys.path += {folders!r}\n{READ_UNDER_A_CAP}"
    messages = json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path]))
    assert {name: messages.get(name) for name, words in EXPECTED.items() if words not in messages.get(name, "")} == {}
    assert all(name in message for name, message in messages.items())


def test_a_segmentation_of_too_many_segments_is_refused(tmp_path):
    readers, path = write_samples(tmp_path), tmp_path / "organs.seg.nrrd"
    more = "".join(f"Segment{i}_Name:=s\n" for i in range(2, 1001))
    path.write_bytes(path.read_bytes().replace(b"Segment0_Name", f"{more}Segment0_Name".encode()))
    with pytest.raises(InputError, match="1,001 segments, and the limit is 1,000"):
        readers[path](path)
