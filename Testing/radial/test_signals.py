import numpy as np
import pytest
from scipy.io import loadmat
from support.radial_files import GOLDEN

from organmotion.radial import respiration
from organmotion.radial.signals import learn_signals, within_blocks
from organmotion.signals.intensities import count_breaths

TIMES_S, BLOCKS = 0.17 * np.arange(1500), np.arange(1500) // 100


def depth_mm(times_s):
    return 10 * np.sin(0.75 * times_s + np.sin(0.21 * times_s)) ** 4 * (1 + 0.3 * np.sin(0.13 * times_s))


def test_the_breathing_is_found_in_the_real_k_space_of_a_patient(shared):
    """A breath lasts about 11 spokes. Two sets of coils must agree, and the spokes' angle must not show."""
    centre = loadmat(shared / "data/kspace/centre_free_breathing/centre.mat")["kc"]
    profiles, angles, found = np.fft.ifft(centre, axis=0).swapaxes(0, 1), GOLDEN * np.arange(713), []
    for coils in (slice(None), slice(0, None, 2), slice(1, None, 2)):
        model = respiration.fit_centre_model(profiles[..., coils], angles, 0.35)
        scores = model.split(profiles[..., coils], angles)[0]
        found.append(model.rough_signal(scores))
        waves = np.exp(1j * np.outer(np.arange(1, 7), angles))
        assert (abs(waves @ scores[:, :3]) / 713 < 0.05 * scores[:, :3].std(axis=0)).all()
    assert 713 / count_breaths(found[0], 0.35) == pytest.approx(11, rel=0.15)
    assert abs(np.corrcoef(found)).min() > 0.9


def test_a_harmonic_of_the_angle_is_not_fitted_to_breathing_of_the_same_frequency():
    angles, rng = GOLDEN * np.arange(1500), np.random.default_rng(0)
    wanted = np.sin(3 * angles + np.cumsum(rng.normal(0, 0.1, 1500)))
    profiles = 50 + np.outer(wanted, np.arange(20) / 20)[..., None] + rng.normal(0, 0.01, (1500, 20, 1)) + 0j
    model = respiration.fit_centre_model(profiles, angles, 0.17)
    assert abs(np.corrcoef(model.rough_signal(model.split(profiles, angles)[0]), wanted)[0, 1]) > 0.999


@pytest.mark.parametrize("lags_s", [(0.6,), (0.2, 0.9)])
def test_the_lags_and_the_number_of_signals_are_those_of_the_patient(lags_s):
    rng, depths_mm, heart = np.random.default_rng(0), depth_mm(TIMES_S), np.sin(4.1 * TIMES_S)
    motions = np.column_stack([depths_mm, *(0.3 * depth_mm(TIMES_S - lag_s) for lag_s in lags_s), heart])
    scores = motions @ rng.normal(size=(len(motions.T), 13)) + rng.normal(0, 0.1, (1500, 13))
    mixer = learn_signals(TIMES_S, depths_mm, scores, BLOCKS)
    assert np.isin(lags_s, mixer.lags_s).all()
    signals = within_blocks(mixer.signals(TIMES_S, depths_mm, scores), BLOCKS)
    assert signals.shape[1] == 2 + len(mixer.lags_s)
    assert abs(np.corrcoef(signals[:, -1], heart)[0, 1]) > 0.95
