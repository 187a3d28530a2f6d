import numpy as np
import pytest

from organmotion.core.errors import SettingError
from organmotion.twin.settings import twin_settings, unused_changes
from organmotion.twin.waves import Wave

LENGTH_MM = 300
ARC_MM = np.linspace(0, LENGTH_MM, 601)


def test_the_paper_preset_is_the_papers_travelling_sine():
    stomach, colon = (organ.wave for organ in twin_settings({"stomach": 1, "colon": 2}, preset="paper").organs)
    for wave, wavelength_mm, speed_mm_s in ((stomach, 55, 5), (colon, 40, 8)):
        expected_mm = 16 / np.sqrt(3) * np.sin(2 * np.pi * (ARC_MM - speed_mm_s * 1.7) / wavelength_mm)
        np.testing.assert_allclose(wave.amplitude_mm * wave.at(ARC_MM, LENGTH_MM, 1.7), expected_mm, atol=1e-9)


def test_a_contraction_only_wave_swings_between_rest_and_full_depth():
    heights = Wave().at(ARC_MM, LENGTH_MM, 3.0)
    assert (heights.min(), heights.max()) == pytest.approx((-1, 0), abs=1e-3)


def test_segmentation_stands_still():
    wave = Wave("segmentation", wavelength_mm=50, period_s=12, contraction_only=False)
    expected = np.sin(2 * np.pi * ARC_MM / 50) * np.cos(2 * np.pi * 2 / 12)
    np.testing.assert_allclose(wave.at(ARC_MM, LENGTH_MM, 2), expected, atol=1e-9)


@pytest.mark.parametrize("time_s", [5.0, 13.37, 30.0])
def test_a_propagating_contraction_is_a_travelling_gaussian(time_s):
    wave = Wave("propagating", width_mm=15, speed_mm_s=10)
    expected = -np.exp(-0.5 * ((ARC_MM - (10 * time_s - 45)) / 15) ** 2)
    np.testing.assert_allclose(wave.at(ARC_MM, LENGTH_MM, time_s), expected, atol=3e-3)


def test_a_tonic_contraction_tightens_in_one_place_and_relaxes():
    wave = Wave("tonic", width_mm=10, position=0.8, period_s=30)
    np.testing.assert_allclose(wave.at(ARC_MM, LENGTH_MM, 15), -np.exp(-0.5 * ((ARC_MM - 240) / 10) ** 2), atol=1e-3)
    assert not wave.at(ARC_MM, LENGTH_MM, 0).any()


@pytest.mark.parametrize(
    ("decay", "share"), [("exponential", np.exp(-0.7)), ("linear", 0.5 * 0.8), ("inverse_power", (1.5 * 1.2) ** -2)]
)
def test_waves_decay_along_the_organ_and_in_time(decay, share):
    place = np.array([100.0])
    damped = Wave(decay=decay, decay_per_mm=0.005, decay_per_s=0.05).at(place, LENGTH_MM, 4)
    assert damped == pytest.approx(share * Wave().at(place, LENGTH_MM, 4))


def test_the_default_stomach_beats_three_times_a_minute_with_a_quiet_fundus():
    wave = twin_settings({"stomach": 1}).organs[0].wave
    assert wave.cycle_s(LENGTH_MM) == 20
    assert not wave.at(ARC_MM[ARC_MM <= 75], LENGTH_MM, 7).any()


def test_typed_settings_are_read_as_their_types():
    changes = {"colon.amplitude_mm": "3", "colon.contraction_only": "False", "colon.sections": "40", "reach_mm": 20}
    settings = twin_settings({"colon": 2}, settings=changes)
    colon = settings.organs[0]
    assert (colon.wave.amplitude_mm, colon.wave.contraction_only, colon.sections, settings.reach_mm) == (3, 0, 40, 20)
    assert unused_changes(settings, [*changes, "colon.speed_mm_s"]) == ["colon.speed_mm_s"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("stomach.wavelength_mm", "-5", "stomach: `wavelength_mm` must be a number from 20"),
        ("stomach.wavelength_mm", "nan", "`wavelength_mm` must be a number from"),
        ("stomach.amplitude_mm", "2,5", "a number such as 2.5"),
        ("stomach.wavelenght_mm", "50", "Choose from: .*wavelength_mm"),
        ("colon.amplitude_mm", "5", "the organs are: stomach"),
        ("hold_bone", "perhaps", "true or false"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(name, value, message):
    with pytest.raises(SettingError, match=message):
        twin_settings({"stomach": 1}, settings={name: value})
