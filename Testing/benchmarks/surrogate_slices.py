"""Accuracy, time and memory of a 3D model from unsorted slices, on a scan written by make_slice_scan.py.

python Testing/benchmarks/surrogate_slices.py SCAN OUT
"""

import csv
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import organmotion as om

LABELS = {"tumour": 2, "stomach": 3, "duodenum": 4}


def plain_average(slices, grid):
    """The mean of the slices that pass through each voxel."""
    total, count = np.zeros((2, *grid.shape))
    for image in slices.images:
        box = grid.box_around(image.grid.corners_mm, image.grid.spacing_mm[2])
        values = image.on(grid.crop(box), nearest=True, outside=np.nan).array
        total[box] += np.nan_to_num(values)
        count[box] += np.isfinite(values)
    return total / count.clip(min=1)


def main(scan: Path, out: Path) -> None:
    command = [sys.executable, "-m", "organmotion", "surrogate"]
    inputs = [
        "--motion",
        scan / "slices",
        "--planning-scan",
        scan / "rest.nrrd",
        "--segmentation",
        scan / "labels.nrrd",
    ]
    start_s = time.perf_counter()
    subprocess.run([*command, "fit", scan / "navigator", *inputs, "--target", "2", "--out", out / "fit"], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall_s, cpu_s = time.perf_counter() - start_s, used.ru_utime + used.ru_stime
    print(f"Fit: {wall_s:.0f} s, {cpu_s:.0f} s of CPU, {used.ru_maxrss / 2**20:.2f} GB")
    subprocess.run([*command, "apply", out / "fit", scan / "later", "--out", out / "later"], check=True)

    run, later = om.load_run(out / "fit"), om.load_run(out / "later")
    rows = list(csv.reader((scan / "truth.csv").read_text().splitlines()))
    for name, label in LABELS.items():
        true_mm = np.array([row[2:] for row in rows if row[1] == name], float)
        errors_mm = np.linalg.norm(later.centroids_mm(run.structures.find(label).name) - true_mm, axis=1)
        still_mm = np.linalg.norm(true_mm - true_mm.mean(axis=0), axis=1).mean()
        figures = f"mean {errors_mm.mean():.2f} mm, 95th percentile {np.percentile(errors_mm, 95):.2f}"
        print(f"{name}: {figures}; held at its mean position {still_mm:.2f}")

    rest, organs = om.read_image(scan / "rest.nrrd"), om.read_image(scan / "labels.nrrd").array > 0
    slices = om.read_slices(scan / "slices")
    slices = om.Slices([om.Image(one.array.astype(np.float32), one.grid) for one in slices.images], slices.times_s)
    for name, values in (
        ("reference", run.reference.on(rest.grid).array),
        ("plain average", plain_average(slices, rest.grid)),
    ):
        print(f"RMSE of the {name} in the organs: {np.sqrt(np.mean((values / 1000 - rest.array)[organs] ** 2)):.4f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
