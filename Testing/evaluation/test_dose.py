import numpy as np
import pytest
import SimpleITK as sitk

from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.evaluation.dose import (
    dose_volume_histogram,
    index_changes,
    mapped_dose,
    warping_errors,
    whole_cycle_weights,
)


def test_mapping_agrees_with_simpleitk_and_is_unknown_beyond_the_dose_grid(grid):
    rng = np.random.default_rng(0)
    dose_grid = Grid((9, 10, 8), (4, 3, 5), grid.centre_mm - 15)
    dose = Image(rng.uniform(1, 60, dose_grid.shape).astype(np.float32), dose_grid)
    field = Field(rng.normal(0, 2, (*grid.shape, 3)), grid)
    transform = sitk.DisplacementFieldTransform(sitk.Cast(field.to_sitk(), sitk.sitkVectorFloat64))
    theirs = sitk.GetArrayFromImage(sitk.Resample(dose.to_sitk(), field.to_sitk(), transform, defaultPixelValue=np.nan))
    ours = mapped_dose(dose, field).array
    known = np.isfinite(ours)
    np.testing.assert_allclose(ours[known], theirs[known], atol=1e-3)
    assert 0.95 * np.isfinite(theirs).sum() < known.sum() < 0.6 * known.size  # the grid's outer edges are rounded


def test_errors_of_opposite_sign_do_not_cancel_and_low_or_unknown_dose_is_left_out():
    truth, estimate = np.array([10, 20, 0.01, np.nan, 5]), np.array([11, 16, 0.51, 3, np.nan])
    assert warping_errors(estimate, truth, threshold_gy=1, top_gy=50) == pytest.approx(
        {
            "dwe_mean_percent": 15,
            "dwe_global_percent": 5,
            "dwe_bias_percent": -5,
            "dose_error_mean_gy": 5.5 / 3,
            "dose_error_max_gy": 4,
            "dose_unknown_percent": 40,
        }
    )


def test_indices_and_histogram_of_a_ramp_are_analytic():
    ramp = (np.arange(1000) + 0.5) / 20  # 0 to 50 Gy over 5 cm³
    changes = index_changes(1.1 * ramp, ramp, voxel_mm3=5)
    assert changes["d0.5cc_gy"] == pytest.approx(1.1 * 45)
    assert [changes[f"{name}_change_gy"] for name in ("dmax", "d0.5cc", "dmean")] == pytest.approx(
        [5, 4.5, 2.5], abs=0.01
    )
    doses_gy, percents = np.transpose(dose_volume_histogram(np.r_[ramp, np.nan], 50))
    np.testing.assert_allclose(percents, 100 - 2 * doses_gy, atol=0.1)
    doses_gy, volumes_cm3 = np.transpose(dose_volume_histogram(np.r_[ramp, np.nan], 50, voxel_mm3=5))
    np.testing.assert_allclose(volumes_cm3, 5 - doses_gy / 10, atol=0.005)


def test_weights_cover_whole_cycles_only():
    times_s = np.arange(40) * 0.5
    np.testing.assert_allclose(whole_cycle_weights(times_s, 20), 1 / 40)
    wave = np.sin(2 * np.pi * times_s / 7.8)
    assert abs(wave @ whole_cycle_weights(times_s, 7.8)) < 0.002 < 0.1 < wave.mean()
