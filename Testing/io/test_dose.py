import numpy as np
import pytest
from support.dicom_files import save_dose

import organmotion as om
from organmotion.core.errors import InputError
from organmotion.io.dose import as_dose


@pytest.fixture
def shape(grid):
    """From 0 to 1."""
    return np.linspace(0, 1, grid.n_voxels, dtype=np.float32).reshape(grid.shape)


@pytest.mark.parametrize("ending", [".nrrd", ".nii.gz", ".mha"])
@pytest.mark.parametrize(
    ("peak_gy", "unit", "scale"), [(55, "cGy", 100), (1.8, "CGY", 100), (2, "mGy", 1000), (107, "Gy", 1)]
)
def test_a_dose_too_high_for_gy_is_read_once_its_unit_is_stated(tmp_path, grid, shape, ending, peak_gy, unit, scale):
    om.write_image(om.Image(shape * peak_gy * scale, grid), path := tmp_path / f"plan #2{ending}")
    for given in (path, om.read_image(path), om.read_image(path).to_sitk()):
        with pytest.raises(InputError, match=r"may be in cGy.*#cGy"):
            as_dose(given, grid)
    assert as_dose(om.read_dose(f"{path}#{unit}"), grid).array == pytest.approx(shape * peak_gy, rel=1e-5)


def test_an_ablative_dose_needs_no_unit_unless_its_name_says_another(tmp_path, grid, shape):
    for name in ("plan.nrrd", "plan_cGy.nrrd"):
        om.write_image(om.Image(shape * 90, grid), tmp_path / name)
    assert om.read_dose(tmp_path / "plan.nrrd").array.max() == 90
    with pytest.raises(InputError, match="By its name"):
        om.read_dose(tmp_path / "plan_cGy.nrrd")
    with pytest.raises(InputError, match="Gy, cGy or mGy"):
        om.read_dose(tmp_path / "plan.nrrd#rad")


def test_an_rtdose_that_says_gy_and_holds_cgy_is_refused(tmp_path, grid, shape):
    path = save_dose(tmp_path / "a.dcm", (shape * 5500).astype(np.uint16), grid, DoseGridScaling=1)
    with pytest.raises(InputError, match="may be in cGy"):
        om.read_dose(path)
    assert om.read_dose(f"{path}#cGy").array.max() == 55


def test_an_rtdose_of_brachytherapy_may_peak_at_any_height(tmp_path, grid, shape):
    stored = (shape * 200).astype(np.uint16)
    stored[5, 5, 5:7] = 3000
    assert om.read_dose(save_dose(tmp_path / "a.dcm", stored, grid, DoseGridScaling=1)).array.max() == 3000


def test_a_dose_as_high_as_the_planned_one_needs_no_unit(tmp_path, grid, shape):
    om.write_image(om.Image(shape * 140, grid), path := tmp_path / "warped.nrrd")
    assert as_dose(path, grid, likely_gy=141).array.max() == 140
