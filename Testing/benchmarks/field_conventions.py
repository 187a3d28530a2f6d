"""Have other tools write a twin's true field, import each file, and check that a misread one is refused.

python Testing/benchmarks/field_conventions.py TWIN

Needs plastimatch, transformix, reg_transform and reg_resample.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk
from dicom_round_trip import run
from scipy.spatial.transform import Rotation

import organmotion

TRANSFORMIX = """(Transform "DeformationFieldTransform")
(DeformationFieldFileName "{path}")
(DeformationFieldInterpolationOrder 1)
(NumberOfParameters 0)
(FixedImageDimension 3)
(MovingImageDimension 3)
(FixedInternalImagePixelType "float")
(MovingInternalImagePixelType "float")
(Size {size})
(Index 0 0 0)
(Spacing {spacing})
(Origin {origin})
(Direction {direction})
(UseDirectionCosines "true")
(ResultImageFormat "nii")
"""


def written_by_tools(field, image, folder):
    """{name: (file, declared format)}. `image` is the one that the field warps."""
    folder.mkdir()
    grid, volume = field.grid, field.to_sitk()
    for name in ("itk.nrrd", "itk.mha", "itk.nii"):
        sitk.WriteImage(volume, folder / name)
    sitk.WriteTransform(sitk.DisplacementFieldTransform(sitk.Cast(volume, sitk.sitkVectorFloat64)), folder / "itk.h5")

    sitk.WriteImage(sitk.Cast(image.to_sitk(), sitk.sitkFloat32), scan := folder / "scan.nii")
    outputs = "--output-img", folder / "warped.nrrd", "--output-vf", folder / "plm.nrrd"
    run("plastimatch", "warp", "--input", scan, "--xf", folder / "itk.mha", *outputs)

    layout = {"size": grid.size, "spacing": grid.spacing_mm, "origin": grid.origin_mm, "direction": grid.axes.T.ravel()}
    words = {name: " ".join(f"{value:.10g}" for value in values) for name, values in layout.items()}
    (folder / "elastix.txt").write_text(TRANSFORMIX.format(path=folder / "itk.mha", **words))
    run("transformix", "-def", "all", "-tp", folder / "elastix.txt", "-out", folder)

    # NiftyReg reads no other tool's fields. That its own warp gives the same image shows that this one is right.
    affine, by_xyz = nibabel.load(scan).affine, field.vectors_mm.transpose(2, 1, 0, 3)
    seed = nibabel.Nifti1Image((by_xyz * np.float32([-1, -1, 1]))[:, :, :, None], affine)
    seed.header["intent_code"], seed.header["intent_name"], seed.header["intent_p1"] = 1007, "NREG_TRANS", 1
    seed.to_filename(folder / "seed.nii")
    seed.header["intent_code"], seed.header["intent_name"], seed.header["intent_p1"] = 1006, "", 0
    seed.to_filename(folder / "ras.nii")  # SimpleITK cannot write this intent
    run("reg_transform", "-ref", scan, "-def", folder / "seed.nii", folder / "def.nii")
    run("reg_transform", "-ref", scan, "-disp", folder / "def.nii", folder / "disp.nii")
    run("reg_resample", "-ref", scan, "-flo", scan, "-trans", folder / "def.nii", "-inter", 1, "-res", folder / "r.nii")
    difference = organmotion.read_image(folder / "r.nii").array - organmotion.warp_image(image, field).array
    assert np.abs(difference[4:-4, 4:-4, 4:-4]).max() < 1

    in_voxels = (by_xyz @ np.linalg.inv(grid.affine[:3, :3]).T).astype(np.float32)
    nibabel.Nifti1Image(in_voxels, affine).to_filename(folder / "voxels.nii")
    np.save(folder / "voxels.npy", np.moveaxis(in_voxels, -1, 0))
    return {
        "SimpleITK NRRD": (folder / "itk.nrrd", "auto"),
        "SimpleITK NIfTI 1007": (folder / "itk.nii", "auto"),
        "NIfTI 1006 (nibabel)": (folder / "ras.nii", "auto"),
        "SimpleITK transform": (folder / "itk.h5", "auto"),
        "Plastimatch": (folder / "plm.nrrd", "auto"),
        "Transformix": (folder / "deformationField.nii", "auto"),
        "NiftyReg positions": (folder / "def.nii", "auto"),
        "NiftyReg displacements": (folder / "disp.nii", "auto"),
        "voxel units, NIfTI (nibabel)": (folder / "voxels.nii", "voxelmorph"),
        "voxel units, array (numpy)": (folder / "voxels.npy", "voxelmorph"),
    }


def tre_mm(twin, path, file_format, truth):
    """The largest error at any of the organs' shell points."""
    field = organmotion.read_field(path, format=file_format, grid=twin.reference.grid)
    points_mm = np.vstack([twin.shells_mm[organ].reshape(-1, 3) for organ in twin.organs])
    points_mm = points_mm[twin.reference.grid.contains(points_mm)]
    return np.linalg.norm(field.at(points_mm) - truth.at(points_mm), axis=1).max()


def verdict(twin, path, file_format, out):
    try:
        options = {"field_format": file_format, "phase": twin.worst_phase, "overwrite": True}
        metrics = organmotion.evaluate_twin(twin, out, fields={"it": path}, **options).metrics
    except organmotion.OrganMotionError as error:
        return f"refused: {error}"
    return f"scored, mean TRE {max(metrics['it', organ, 'tre_mean_mm'] for organ in twin.organs):.5f} mm"


def measure(twin, folder):
    phase, directions = twin.worst_phase, ("forward", "backward")
    plain = organmotion.export(twin, folder / "nrrd", states=[phase], what=directions)
    dicom = organmotion.export(twin, folder / "dicom", states=[phase], what=directions, format="dicom")
    forward, backward = (organmotion.read_field(plain / f"{name}_{phase:03}.nrrd") for name in directions)
    for name in directions:
        print(f"DICOM {name} (our own): {verdict(twin, dicom / f'{name}_{phase:03}.dcm', 'auto', folder / 'out')}")
    for tool, file in written_by_tools(forward, twin.reference, folder / "true").items():
        print(f"true, {tool}: largest TRE {tre_mm(twin, *file, forward):.5f} mm")
    for tool, file in written_by_tools(backward, twin.reference, folder / "reversed").items():
        print(f"reversed, {tool}: {verdict(twin, *file, folder / 'out')}")
    for axis, name in enumerate("xyz"):  # each tool gets one of the three flips
        flipped = organmotion.Field(forward.vectors_mm * (1 - 2 * np.eye(3)[axis]), forward.grid)
        for tool, file in list(written_by_tools(flipped, twin.reference, folder / name).items())[axis::3]:
            print(f"{name} flipped, {tool}: {verdict(twin, *file, folder / 'out')}")


def oblique_copy(twin, out):
    """The same voxels, stretched unequally and turned about all three axes."""
    scan = twin.reference.grid
    turn = Rotation.from_euler("xyz", (20, -35, 110), degrees=True).as_matrix()
    grid = replace(scan, spacing_mm=np.multiply(scan.spacing_mm, (0.9, 1, 1.1)), direction=turn @ scan.axes)
    organs = {kind: segment.name for kind, segment in twin.organ_segments.items()}
    image, structures = replace(twin.reference, grid=grid), replace(twin.structures, grid=grid)
    return organmotion.build_twin(image, structures, organs, out, phases=len(twin.times_s))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("twin", type=organmotion.load_run)
    given = parser.parse_args().twin
    with tempfile.TemporaryDirectory() as scratch:
        for label, twin in (("given", given), ("oblique", oblique_copy(given, Path(scratch) / "twin"))):
            print(f"The {label} twin", flush=True)
            measure(twin, Path(scratch) / label)
