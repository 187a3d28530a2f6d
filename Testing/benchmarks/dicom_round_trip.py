"""Send a twin of a real CT to Plastimatch as DICOM, and score the field that comes back in two ways.

python Testing/benchmarks/dicom_round_trip.py TWIN

TWIN is the folder of `organmotion twin build`. Needs plastimatch and dciodvfy.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import organmotion

REGISTRATION = """[GLOBAL]
fixed={0}/dicom/reference
moving={0}/dicom/state_{1:03}
vf_out={0}/field.mha
xform_out={0}/coefficients.txt
[STAGE]
xform=bspline
max_its=25
res=1 1 1
grid_spac=12 12 12
regularization_lambda=0.005
"""


def run(*command):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def largest_difference(path, ours):
    """Between Plastimatch's volume and ours, voxel by voxel. Infinite if they are not the same lattice."""
    theirs, ours = (sitk.DICOMOrient(image, "LPS") for image in (sitk.ReadImage(path), ours.to_sitk()))
    if not organmotion.Grid.of(theirs).matches(organmotion.Grid.of(ours)):
        return np.inf
    return np.abs(sitk.GetArrayFromImage(theirs).astype(float) - sitk.GetArrayFromImage(ours)).max()


def compare_reading(series, image, structures, dose, folder):
    masks = "--output-prefix", folder / "masks", "--prefix-format", "nrrd"
    run("plastimatch", "convert", "--input", series, "--output-img", folder / "image.nrrd", *masks)
    run("plastimatch", "convert", "--input", series / "RTDOSE.dcm", "--output-dose-img", folder / "dose.nrrd")
    drawn = [segment for segment in structures if structures.mask(segment).array.any()]
    same = sum(largest_difference(folder / f"masks/{one.name}.nrrd", structures.mask(one)) == 0 for one in drawn)
    image_off, dose_off = (
        largest_difference(folder / "image.nrrd", image),
        largest_difference(folder / "dose.nrrd", dose),
    )
    print(
        f"Plastimatch's reading of {series.name}: image within {image_off:g}, "
        f"{same} of {len(drawn)} structures identical, dose within {dose_off:.4f} Gy"
    )


def simpleitk_tre_mm(field_path, truth_path, points_mm):
    field, truth = (
        sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))
        for path in (field_path, truth_path)
    )
    errors = [np.subtract(field.TransformPoint(point), truth.TransformPoint(point)) for point in points_mm.tolist()]
    return np.linalg.norm(errors, axis=1).mean()


def round_trip(twin, folder):
    phase, grid = twin.worst_phase, twin.reference.grid
    coarse = grid.crop(np.s_[4:-4:2, 4:-4:2, 4:-4:2])
    blob_gy = 50 * np.exp(-np.square(coarse.points_mm() - coarse.centre_mm - (20, -10, 5)).sum(axis=-1) / 3000)
    dose = twin.dose or organmotion.Image(blob_gy, coarse)
    what, began = ("image", "segmentation", "forward", "backward", "dose"), time.perf_counter()
    out = organmotion.export(twin, folder / "dicom", states=[phase], what=what, dose=dose, format="dicom")
    files = sorted(out.rglob("*.dcm"))
    print(f"Exported {len(files)} files in {time.perf_counter() - began:.1f} s")
    lines = "".join(run("dciodvfy", path) for path in files).splitlines()
    print(f"dciodvfy: {sum('Error' in line for line in lines)} errors; warnings: {set(filter(is_warning, lines))}")

    plain = organmotion.export(twin, folder / "nrrd", states=[phase], what=what[:3])
    compare_reading(out / "reference", twin.reference, twin.structures, dose, folder)
    moved = organmotion.read_segmentation(plain / f"segmentation_{phase:03}.seg.nrrd")
    compare_reading(out / f"state_{phase:03}", twin.motion.image(phase), moved, dose, folder)

    (folder / "job.txt").write_text(REGISTRATION.format(folder, phase))
    run("plastimatch", "register", folder / "job.txt")
    fields = {"field": folder / "field.mha", "coefficients": folder / "coefficients.txt"}
    scores = organmotion.evaluate_twin(twin, folder / "scores", fields=fields, phase=phase).metrics
    for organ in twin.organs:
        points_mm = twin.shells_mm[organ].reshape(-1, 3)
        alone_mm = simpleitk_tre_mm(
            fields["field"], plain / f"forward_{phase:03}.nrrd", points_mm[grid.contains(points_mm)]
        )
        ours = ", ".join(f"{name} {scores[name, organ, 'tre_mean_mm']:.4f}" for name in ("none", *fields))
        print(f"Mean TRE in the {organ}, mm: {ours}; SimpleITK alone {alone_mm:.4f}")


def is_warning(line):
    return "Warning" in line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("twin", type=organmotion.load_run)
    with tempfile.TemporaryDirectory() as scratch:
        round_trip(parser.parse_args().twin, Path(scratch))
