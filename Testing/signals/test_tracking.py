"""A textured organ that slides along a still wall, with a target that also moves by itself, in closed form."""

import numpy as np
import pytest
from scipy import ndimage

from organmotion.core.cine import Cine
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.signals.tracker_training import track_contours
from organmotion.signals.tracking import ContourTracker

GRID = Grid((70, 64, 1), (2.0, 2.3, 5), direction=[[0, 0, -1], [1, 0, 0], [0, -1, 0]])
PLACES_MM = np.indices((64, 70)) * np.reshape((2.3, 2.0), (2, 1, 1))
CENTRE_MM, INHALE = np.array([62.0, 60.0]), np.array([1.0, -0.25])
TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(120, 120)), 2) * 7


def frame(shift_mm, own_mm=(0, 0), contrast=1.0, noise=0.15, seed=0):
    rest_mm = PLACES_MM - np.reshape(shift_mm, (2, 1, 1))
    organ, wall = (ndimage.map_coordinates(TEXTURE, each / 2 + 20, order=1) for each in (rest_mm, PLACES_MM[::-1]))
    distance_mm = np.hypot(*(rest_mm - np.reshape(CENTRE_MM + own_mm, (2, 1, 1))))
    organ = organ * np.interp(distance_mm, (14, 22), (0, 0.5)) + contrast * np.interp(distance_mm, (7, 10), (1.5, 0))
    clean = np.where(PLACES_MM[1] < 115, organ, wall) + 3
    return (100 * (clean + np.random.default_rng(seed).normal(0, noise, clean.shape))).astype(np.float32)


def breath_mm(time_s):
    return INHALE * 5 * (1 - np.cos(2 * np.pi * time_s / 4.3))


@pytest.fixture(scope="module")
def follow():
    times_s = np.arange(0, 16, 0.2)
    cine = Cine(np.array([frame(breath_mm(t), seed=n)[None] for n, t in enumerate(times_s)]), GRID, times_s)
    target = np.hypot(*(PLACES_MM - (CENTRE_MM + breath_mm(1))[:, None, None])) < 9
    tracking = track_contours(cine, cine.frame(5), [target])

    def follow(*frames):
        tracker = ContourTracker(tracking.matcher)
        fit = [tracker.track(each, 0.2 * n) for n, each in enumerate(frames)][-1]
        return fit, (fit.weights - tracking.origin) @ tracking.moves_mm(target) + breath_mm(1)

    return follow


@pytest.mark.parametrize("depth_mm", [0, 3.3, 9.1, 22])
def test_the_target_is_found_within_a_sixth_of_a_pixel_even_in_a_breath_twice_as_deep(follow, depth_mm):
    fit, moved_mm = follow(frame(depth_mm * INHALE, seed=500))
    np.testing.assert_allclose(moved_mm, depth_mm * INHALE, atol=0.35)
    assert not fit.is_lost
    assert fit.is_unfamiliar == (depth_mm > 20)


def test_the_targets_own_drift_is_followed_though_training_never_showed_it(follow):
    drifts_mm = np.linspace(0, (-2, 4), 60)
    _, moved_mm = follow(*(frame(breath_mm(n / 5), own, seed=n) for n, own in enumerate(drifts_mm)))
    np.testing.assert_allclose(moved_mm, breath_mm(59 / 5) + drifts_mm[-1], atol=0.6)


def test_a_sudden_shift_of_the_patient_and_a_change_of_gain_are_followed(follow):
    fit, moved_mm = follow(0.6 * np.roll(frame(4 * INHALE, seed=500), 5, axis=1))
    np.testing.assert_allclose(moved_mm, 4 * INHALE + (0, 10), atol=0.5)
    assert not fit.is_lost


def test_a_target_that_leaves_the_plane_is_lost(follow):
    assert follow(frame(4 * INHALE, contrast=0))[0].is_lost


@pytest.mark.parametrize("value", [0, 300, np.nan])
def test_a_blank_frame_is_unfamiliar_and_the_last_position_is_held(follow, value):
    fit, moved_mm = follow(frame(4 * INHALE), np.full((64, 70), value, np.float32))
    assert fit.is_unfamiliar
    np.testing.assert_allclose(moved_mm, 4 * INHALE, atol=0.35)


def test_a_cine_without_breathing_is_refused():
    cine = Cine(np.array([frame((0, 0), seed=n)[None] for n in range(40)]), GRID, np.arange(40) / 5)
    with pytest.raises(InputError, match="no breathing"):
        track_contours(cine, cine.frame(0), [PLACES_MM[0] < 20])
