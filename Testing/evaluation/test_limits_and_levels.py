import numpy as np
import pytest

from organmotion.core.errors import SettingError
from organmotion.evaluation.dose_limits import DoseLimit, DoseMeasure
from organmotion.evaluation.levels import accuracy_level

RAMP_GY, VOXEL_MM3 = (np.arange(1000) + 0.5) / 20, 5  # 0 to 50 Gy over 5 cm³


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "Dmax": 50,
        "dmin": 0,
        "D mean": 25,
        "D0.5cc": 45,
        "D0,5 cm³": 45,
        "D95%": 2.5,
        "V33Gy": 1.7,
        "v3300cGy": 1.7,
    }.items(),
)
def test_measures_of_a_ramp_are_analytic_and_leave_out_unknown_dose(text, value):
    assert DoseMeasure.parse(text).of(np.r_[RAMP_GY, np.nan], VOXEL_MM3) == pytest.approx(value, abs=0.03)


@pytest.mark.parametrize(
    ("text", "outcome", "with_unknown"),
    [
        ("Small bowel V33Gy < 2cc", "met", "met"),
        ("Small bowel: V33Gy<=1.8 cc", "met", "unknown"),
        ("Small bowel V33Gy < 30%", "not met", "not met"),
        ("Small bowel D0.5cc ≤ 4400 cGy", "not met", "not met"),
        ("Small bowel Dmax < 60Gy", "met", "unknown"),
        ("Small bowel D50% >= 20 Gy", "met", "met"),
    ],
)
def test_a_limit_is_decided_only_if_the_unknown_dose_cannot_change_it(text, outcome, with_unknown):
    limit = DoseLimit.parse(text)
    assert limit.structure == "Small bowel" and DoseLimit.parse(str(limit)) == limit
    assert limit.outcome(RAMP_GY, VOXEL_MM3) == limit.as_dose().outcome(RAMP_GY, VOXEL_MM3) == outcome
    assert limit.outcome(np.r_[RAMP_GY, [np.nan] * 40], VOXEL_MM3) == with_unknown


@pytest.mark.parametrize(
    "text",
    [
        "V33Gy < 1cc",
        "A V33 < 1cc",
        "A V95% > 95%",
        "A D1cc < 3cc",
        "A D101% < 3Gy",
        "A Dmax < 3,300cGy",
        "A" * 999,
        "A Dmax < 3.300 cGy",
        "A V3.300cGy < 1cc",
        "A Dmax < 3300 Gy",
    ],
)
def test_an_unclear_limit_is_refused(text):
    with pytest.raises(SettingError):
        DoseLimit.parse(text)


def test_levels_rise_with_the_error_and_with_a_fold():
    assert [accuracy_level(mm, 0.9) for mm in (0.5, 1.1, 3.1, 10.1, np.nan)] == [0, 2, 3, 4, 4]
    assert (accuracy_level(0.5), accuracy_level(0.5, 0.5, folds=True)) == (1, 3)
