"""Write runs.tar.xz: a run of every kind as version 0.1.0 stored it, and what that version read from each.

    PYTHONPATH=CHECKOUT_OF_0.1.0:Testing python Testing/format_1/make_runs.py

To keep it small, the reports are left out and large arrays are rounded. That version checks only a file's size.
"""

import json
import shutil
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from support import every_job

import organmotion as om

_LARGE = 2000
_LEVELS = 64


def rounded(array):
    if array.dtype.kind != "f" or array.size < _LARGE or not np.isfinite(array).all() or not array.any():
        return array
    step = 2.0 ** np.floor(np.log2(np.abs(array).max() / _LEVELS))
    return (np.round(array / step) * step + 0.0).astype(array.dtype, order="K")


def shrink(path):
    if path.suffix == ".html":
        path.unlink()
    elif path.suffix == ".npy":
        np.save(path, rounded(np.load(path)))
    elif path.suffix == ".npz":
        with np.load(path) as stored:
            arrays = {name: rounded(array) for name, array in stored.items()}
        np.savez(path, **arrays)
    elif path.suffix == ".nrrd" and b"encoding: raw" in (content := path.read_bytes()):
        voxels = rounded(sitk.GetArrayFromImage(sitk.ReadImage(path))).tobytes()
        path.write_bytes(content[: -len(voxels)] + voxels)


def main():
    assert om.__version__ == "0.1.0" and find_spec("organmotion.runs") is None
    with tempfile.TemporaryDirectory() as home:
        inputs, results = Path(home), Path(home, "runs")
        every_job.write_inputs(inputs)
        for name, command in every_job.JOBS.items():
            every_job.run(command, inputs, results, results / name, prefix=f"{every_job.PATIENT}_")
        shutil.rmtree(results / "fields")
        om.simulate_radial_scan(
            results / "simulated-scan",
            settings={"duration_s": 1, "matrix": 16, "slices": 8, "coils": 1},
            overwrite=True,
        )
        for path in list(results.rglob("*")):
            shrink(path)
        read = {folder.name: every_job.summary_of(folder, inputs / "export") for folder in sorted(results.iterdir())}
        (results / "read.json").write_text(json.dumps(read))
        with tarfile.open(Path(__file__).with_name("runs.tar.xz"), "w:xz", preset=9) as archive:
            archive.add(
                results, ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
            )


if __name__ == "__main__":
    main()
