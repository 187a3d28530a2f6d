import numpy as np
import pytest

from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.learning.fingerprint import fingerprint_of, share_a_scan


def marks(array):
    return fingerprint_of(Image(array, Grid(array.shape[::-1])))


def patient(seed):
    """Noisy tissue in air that is nearly flat, and the same for everyone."""
    array = -1024 + (np.random.default_rng(0).random((50, 60, 70)) < 0.2).astype(np.int16)
    array[:, 10:50, 10:60] = np.random.default_rng(seed).normal(40, 20, (50, 40, 50))
    return array


@pytest.mark.parametrize(
    "copy",
    [lambda a: a[7:41, 13:45, 22:], lambda a: a[::-1, :, ::-1].transpose(2, 0, 1), lambda a: a.astype(float)],
    ids=["cropped", "stored another way", "of another type"],
)
def test_a_copy_of_a_scan_is_recognised(copy):
    assert share_a_scan(marks(patient(1)), marks(copy(patient(1))))


def test_another_patient_in_the_same_air_shares_no_mark():
    assert not set(marks(patient(1))) & set(marks(patient(2)))


def test_the_quiet_noise_of_two_scans_air_does_not_match_by_chance():
    airs = (np.random.default_rng(seed).normal(-1000, 3, (100, 256, 256)).astype(np.int16) for seed in (1, 2))
    assert not share_a_scan(*map(marks, airs))


def test_the_marks_are_too_few_to_hold_the_scan():
    assert 0 < marks(patient(1)).nbytes < patient(1).nbytes / 500
