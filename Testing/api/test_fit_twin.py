from functools import partial

import numpy as np
import pytest

import organmotion
from organmotion import Field, Progress
from organmotion.cli.main import main
from organmotion.core.errors import InputError
from organmotion.twin.build import build
from organmotion.twin.settings import twin_settings

HIDDEN = {"amplitude_mm": 5.0, "wavelength_mm": 43.0, "speed_mm_s": 2.7, "contraction_only": True}


@pytest.fixture(scope="module")
def hidden(anatomy):
    changes = {f"stomach.{name}": value for name, value in HIDDEN.items()} | {"noise_sd": 15}
    return build(
        *anatomy, twin_settings({"stomach": "stomach"}, preset="paper", phases=6, settings=changes), Progress()
    ).motion


@pytest.fixture(scope="module")
def fields(hidden):
    """With noise, and starting a third of the way through the cycle."""
    grid, rng = hidden.reference.grid, np.random.default_rng(0)
    exact = (hidden.forward(phase).on(grid).vectors_mm for phase in np.roll(range(6), -2))
    return [Field(each + rng.normal(0, 0.3, each.shape), grid) for each in exact]


def assert_recovered(wave, names=("amplitude_mm", "wavelength_mm", "speed_mm_s")):
    assert {name: getattr(wave, name) for name in names} == pytest.approx(
        {name: HIDDEN[name] for name in names}, rel=0.05
    )


def test_the_command_recovers_a_hidden_wave_from_noisy_fields(twin, hidden, fields, tmp_path, capsys):
    for phase, field in enumerate(fields):
        organmotion.write_field(field, tmp_path / f"u{phase:03}.nrrd")
    options = ["--fields", tmp_path / "u{phase}.nrrd", "--interval-s", hidden.times_s[1], "--out", tmp_path / "fit"]
    assert main(["twin", "fit", *map(str, [twin.folder, *options])]) == 0
    run = organmotion.load_run(tmp_path / "fit")
    assert_recovered(run.wave)
    assert run.wave.contraction_only and not run.warnings
    assert max(run.metrics["stomach", "mean_difference_mm"], run.metrics["stomach", "max_difference_mm"]) < 0.8
    assert run.metrics["stomach", "log_jacobian_difference"] < 0.01
    assert_recovered(twin_settings({"stomach": "1"}, settings=run.twin_settings).organs[0].wave)
    assert "--set stomach.wavelength_mm=4" in capsys.readouterr().out
    assert "stomach.wavelength_mm=4" in run.report.read_text(encoding="utf-8")


def test_a_hidden_wave_is_recovered_from_noisy_images(twin, hidden, tmp_path, no_reports):
    images = [hidden.image(phase) for phase in range(6)]
    fit = organmotion.fit_twin(twin, interval_s=hidden.times_s[1], images=images)
    assert_recovered(fit.wave)
    saved = fit.save(tmp_path / "fit")
    assert saved.wave == fit.wave and saved.settings == organmotion.WaveFitSettings(hidden.times_s[1], "stomach")


def test_the_reference_may_be_one_of_the_phases(twin, hidden, fields, tmp_path, no_reports):
    against_first = [Field(field.vectors_mm - fields[0].vectors_mm, field.grid) for field in fields]
    run = organmotion.fit_twin(twin, tmp_path / "fit", interval_s=hidden.times_s[1], fields=against_first)
    assert_recovered(run.wave, ("wavelength_mm", "speed_mm_s"))
    assert run.metrics["stomach", "rmse_mm"] < 0.2 * run.metrics["stomach", "no_wave_rmse_mm"]


def test_phase_by_phase_follows_a_wave_that_waxes_and_wanes(twin, hidden, fields, tmp_path, no_reports):
    gains = np.array([1, 0.6, 0.9, 0.5, 1, 0.7])
    uneven = [Field(gain * field.vectors_mm, field.grid) for gain, field in zip(gains, fields, strict=True)]
    run = organmotion.fit_twin(twin, tmp_path / "fit", interval_s=hidden.times_s[1], fields=uneven, per_phase=True)
    np.testing.assert_allclose(run.amplitudes_mm, 5 * gains, rtol=0.15)
    assert run.metrics["stomach", "mean_difference_mm"] < 0.1


def test_a_wave_that_runs_backward_or_no_wave_is_refused(twin, fields, tmp_path):
    for given, message in ((fields[::-1], "last point to its first"), ([fields[0]] * 6, "does not move")):
        with pytest.raises(InputError, match=message):
            organmotion.fit_twin(twin, tmp_path / "fit", interval_s=2, fields=given)


def test_fields_read_the_wrong_way_are_refused_unless_taken_as_given(twin, hidden, fields, tmp_path, no_reports):
    fit = partial(organmotion.fit_twin, twin, tmp_path / "fit", interval_s=hidden.times_s[1], overwrite=True)
    backward = [hidden.backward(phase) for phase in range(6)]
    with pytest.raises(InputError, match="may be backward fields"):
        fit(fields=backward)
    with pytest.raises(InputError, match="may be forward fields"):
        fit(fields=[hidden.forward(phase) for phase in range(6)], field_direction="backward")
    with pytest.raises(InputError, match="read with y flipped"):
        fit(fields=[Field(field.vectors_mm * np.float32([1, -1, 1]), field.grid) for field in fields])
    assert_recovered(fit(fields=backward, field_direction="backward").wave)
    assert not fit(fields=backward, as_given=True).wave.contraction_only


@pytest.fixture(scope="module")
def in_and_out(twin):
    """The fields of a wave that goes equally in and out, by direction."""
    grid = twin.reference.grid
    return {way: [getattr(twin.motion, way)(n).on(grid) for n in range(6)] for way in ("forward", "backward")}


@pytest.fixture
def fit(twin, tmp_path, no_reports):
    return partial(organmotion.fit_twin, twin, tmp_path / "fit", interval_s=twin.times_s[1], overwrite=True)


def changed(fields, signs=(1, 1, 1), noise_mm=0):
    rng = np.random.default_rng(0)
    return [Field(one.vectors_mm * signs + rng.normal(0, noise_mm, one.vectors_mm.shape), one.grid) for one in fields]


def test_a_wave_that_goes_in_and_out_shows_its_direction(twin, in_and_out, fit):
    with pytest.raises(InputError, match="seem to be backward fields"):
        fit(fields=changed(in_and_out["backward"], noise_mm=0.3))
    with pytest.raises(InputError, match="seem to be forward fields"):
        fit(fields=in_and_out["forward"], field_direction="backward")
    wave = fit(fields=changed(in_and_out["forward"], noise_mm=0.3)).wave
    assert wave.amplitude_mm == pytest.approx(twin.settings.organs[0].wave.amplitude_mm, rel=0.03)


def test_fields_too_noisy_to_show_their_direction_need_it_stated(in_and_out, fit):
    with pytest.raises(InputError, match="do not show their direction"):
        fit(fields=changed(in_and_out["backward"], noise_mm=4))


@pytest.mark.parametrize(
    ("way", "signs", "message"),
    [
        ("backward", (1, 1, 1), "read as a backward field"),
        ("forward", (-1, -1, 1), r"x and y flipped \(RAS\)"),
        ("forward", (-1, 1, 1), "x flipped"),
    ],
)
def test_images_tell_how_fields_are_to_be_read(twin, in_and_out, fit, way, signs, message):
    with pytest.raises(InputError, match=f"the motion in its image .*{message}"):
        fit(fields=changed(in_and_out[way], signs), images=[twin.motion.image(n) for n in range(6)])


def test_images_confirm_fields_that_are_read_rightly(hidden, fields, fit):
    images = [hidden.image(phase) for phase in np.roll(range(6), -2)]
    assert_recovered(fit(fields=fields, images=images, interval_s=hidden.times_s[1]).wave)


def test_a_series_that_does_not_start_at_000_names_the_missing_file(twin, tmp_path):
    with pytest.raises(InputError, match=r"field_000\.nrrd is missing"):
        organmotion.fit_twin(twin, tmp_path / "fit", interval_s=2, fields=tmp_path / "field_{phase}.nrrd")
