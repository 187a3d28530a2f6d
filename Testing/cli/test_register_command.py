import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from organmotion.cli.main import main
from organmotion.core.image import Image
from organmotion.io.images import write_image

REGISTER = ["register", "fixed.nrrd", "moving.nii.gz"]


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch, grid):
    monkeypatch.chdir(tmp_path)
    texture = 1000 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=grid.shape), 1.5, mode="wrap")
    write_image(Image(texture, grid), "fixed.nrrd")
    write_image(Image(np.roll(texture, 1, axis=1), grid), "moving.nii.gz")
    write_image(Image(np.ones(grid.shape, np.uint8), grid), "mask.nrrd")


@pytest.mark.parametrize("options", [["--method", "demons"], ["--method", "hsof", "--mask", "mask.nrrd"]])
def test_simpleitk_can_use_the_written_field_to_bring_moving_onto_fixed(options):
    assert main([*REGISTER, "--out", "field.nrrd", *options]) == 0
    fixed, moving = sitk.ReadImage("fixed.nrrd"), sitk.ReadImage("moving.nii.gz")
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage("field.nrrd", sitk.sitkVectorFloat64))
    before, after = (
        sitk.GetArrayFromImage(sitk.Resample(moving, fixed, moved) - fixed)[3:-3, 3:-3, 3:-3].std()
        for moved in (sitk.Transform(), transform)
    )
    assert after < before / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "field.nrrd", "--method", "magic"], "Choose from: bspline"),
        (["--out", "field.nrrd", "--method", "demons", "--mask", "mask.nrrd"], "cannot use a mask"),
        (["--out", "field.nrrd", "--method", "hsof", "--sliding-region", "mask.nrrd"], "cannot use a sliding region"),
        (["--out", "field.nrrd", "--mask", "absent.nrrd"], "absent.nrrd is missing"),
        (["--out", "field.txt"], "must end in"),
        (["--out", "fixed.nhdr"], "must end in"),
        (["--out", "mask.nrrd"], "exists"),
        (["--out", "fixed.nrrd", "--overwrite"], "one of the inputs"),
    ],
)
def test_a_mistake_is_explained_and_changes_no_file(options, message, tmp_path, capsys):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main([*REGISTER, *options]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("ending", [".nrrd", ".nii", ".nii.gz", ".mha"])
def test_only_a_field_of_this_command_is_replaced(ending, tmp_path, capsys):
    command = [*REGISTER, "--method", "demons", "--out", f"field{ending}"]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 2, 0]
    sitk.WriteImage(sitk.Image((3, 3, 3), sitk.sitkVectorFloat32), theirs := tmp_path / f"field{ending}")
    before = theirs.read_bytes()
    assert main([*command, "--overwrite"]) == 2
    assert "not an earlier result" in capsys.readouterr().err and theirs.read_bytes() == before
