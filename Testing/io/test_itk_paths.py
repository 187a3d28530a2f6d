"""Names in Latin-1, as a Windows archive leaves them on Linux. SimpleITK alone would crash the process."""

import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import organmotion as om
from organmotion.cli.main import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow only Unicode in names")
NAME = b"M\xfcller".decode(errors="surrogateescape")


@pytest.fixture
def image(grid):
    return om.Image(np.random.default_rng(0).normal(size=grid.shape).astype(np.float32), grid)


@pytest.mark.parametrize("ending", [".nrrd", ".nhdr", ".nii.gz", ".mha", ".mhd"])
@pytest.mark.parametrize(("folder", "stem"), [(NAME, "ct"), ("scans", NAME), (NAME, NAME)], ids=ascii)
def test_a_volume_is_written_and_read(image, tmp_path, folder, stem, ending):
    (tmp_path / folder).mkdir()
    om.write_image(image, path := tmp_path / folder / f"{stem}{ending}")
    np.testing.assert_array_equal(om.read_image(path).array, image.array)
    plain = path.parent.rename(tmp_path / "plain")
    copy = (plain / path.name).rename(plain / f"copy{ending}")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(copy)), image.array)


def test_a_header_may_name_its_data_file_in_latin_1(image, tmp_path):
    sitk.WriteImage(image.to_sitk(), tmp_path / "ct.mhd")
    (tmp_path / "ct.raw").rename(tmp_path / f"{NAME}.raw")
    (header := tmp_path / f"{NAME}.mhd").write_bytes(
        (tmp_path / "ct.mhd").read_bytes().replace(b"ct.raw", b"M\xfcller.raw")
    )
    np.testing.assert_array_equal(om.read_image(header).array, image.array)


def test_a_transform_is_read(grid, tmp_path):
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), tmp_path / "shift.tfm")
    path = (tmp_path / "shift.tfm").rename(tmp_path / f"{NAME}.tfm")
    np.testing.assert_allclose(om.read_field(path, grid=grid).vectors_mm[2, 3, 4], (1, 2, 3), atol=1e-5)


def test_commands_work_from_within_such_a_folder_and_name_a_damaged_file(tmp_path, monkeypatch):
    (tmp_path / NAME).mkdir()
    monkeypatch.chdir(tmp_path / NAME)
    assert main(["phantom", "--spacing-mm=10", "--out", NAME]) == 0
    assert om.read_image(f"{NAME}/ct.nrrd").is_ct
    for path in (f"{NAME}/ct.nrrd", "own.nrrd"):
        Path(path).write_bytes(b"NRRD0004\nnonsense")
        with pytest.raises(om.OrganMotionError, match="cannot be read"):
            om.read_image(path)
