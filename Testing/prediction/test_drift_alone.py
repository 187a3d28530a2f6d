import numpy as np
import pytest
from support import clinic_scans as patient

import organmotion
from organmotion.cli.main import main
from organmotion.core.errors import InputError, RegistrationError, SettingError
from organmotion.core.image import Image

TIMES_S = (100, 112, 141, 160)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """By the command, with the scans out of order. The first is 100 s into the clock."""
    folder, words = tmp_path_factory.mktemp("drift"), []
    for time_s in TIMES_S[::-1]:
        organmotion.write_image(patient.drifted(time_s - 100), path := folder / f"a=b {time_s}.nrrd")
        words += ["--scan", f"{time_s} s = {path}"]
    organmotion.write_segmentation(patient.structures(), folder / "organs.seg.nrrd")
    organmotion.write_image(patient.dose("bowel"), folder / "dose.nrrd")
    words += ["--segmentation", folder / "organs.seg.nrrd", "--gi", "bowel", "--target", "bowel", "--until-s", 220]
    words += ["--margin-mm", 2, "--dose", folder / "dose.nrrd", "--out", folder / "run"]
    assert main(["predict", "drift", *map(str, words)]) == 0
    return organmotion.load_run(folder / "run")


def true_mm(times_s):
    return patient.centroid_mm("bowel", 4 / 3, 0) + np.outer(times_s - 100, patient.DRIFT_MM_PER_S)


def test_from_the_third_scan_on_the_forecast_follows_the_true_drift(run):
    lined = run.times_s > 141
    np.testing.assert_allclose(run.centroids_mm("bowel")[lined], true_mm(run.times_s[lined]), atol=0.6)
    assert run.scan_errors_mm("bowel")[-1] < 0.4 * run.scan_errors_mm("bowel", "hold-last")[-1]
    assert run.scan_errors_mm("bowel", "none")[-1] == pytest.approx(60 * np.hypot(0.08, 0.04), abs=0.4)


def test_a_forecast_uses_only_the_scans_before_its_moment(run):
    assert (run.issued_s < run.times_s).all()
    held = (run.times_s > 112) & (run.times_s <= 141)
    np.testing.assert_allclose(run.centroids_mm("bowel")[held], true_mm(np.full(held.sum(), 112)), atol=0.3)


def test_a_forecast_that_outruns_its_scans_is_flagged(run):
    is_old = ((run.times_s > 112 + 12) & (run.times_s <= 141)) | (run.times_s > 160 + 48)
    np.testing.assert_array_equal([flags == ["drift"] for flags in run.flags], is_old)


def test_the_gate_closes_as_the_target_leaves_and_spares_its_dose(run):
    assert run.gate_open[run.times_s < 120].all() and not run.gate_open[run.times_s > 175].any()
    points_mm, seen_s = (
        patient.filling_mm("bowel"),
        run.times_s[run.times_s <= 160],
    )
    doses_gy = patient.dose("bowel").at(points_mm + np.outer(seen_s - 100, patient.DRIFT_MM_PER_S)[:, None])
    assert run.doses_gy["bowel", "ungated"][0] == pytest.approx(doses_gy.mean(), abs=0.2)
    assert run.doses_gy["bowel", "gated"][1] > run.doses_gy["bowel", "ungated"][1]


def test_a_segment_that_is_not_followed_is_left_out_and_an_export_moves_the_rest(run, tmp_path):
    state = int(np.searchsorted(run.times_s, 180))
    organmotion.export(run, tmp_path / "states", states=[state], what=["segmentation"])
    moved = organmotion.read_segmentation(tmp_path / f"states/segmentation_{state:03}.seg.nrrd", run.reference.grid)
    assert moved.names == run.names == ["bowel"]
    centre_mm = moved.grid.points_mm(moved.mask("bowel").array).mean(axis=0)
    np.testing.assert_allclose(centre_mm, true_mm(run.times_s[[state]])[0], atol=1)


@pytest.mark.parametrize(
    ("scans", "message"),
    [
        (["0=a.nrrd"], "missing"),
        (["a.nrrd=75"], "takes a time in seconds"),
        (["1:15=a.nrrd"], "takes a time in seconds"),
        (["1,500=a.nrrd"], "takes a time in seconds"),
        (["75=a.nrrd", "75.0=b.nrrd"], "Two scans are at 75 s"),
    ],
)
def test_typed_scans_that_are_unclear_are_refused(scans, message, tmp_path, capsys):
    words = [word for scan in scans for word in ("--scan", scan)]
    assert main(["predict", "drift", *words, "--segmentation", "s.nrrd", "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err


def test_scans_that_cannot_give_a_drift_are_refused(tmp_path):
    first = patient.drifted(0)
    scrambled = np.interp(patient.drifted(49).array, (-1000, -720, -160, 260), (0, 900, 300, 600))
    for later, error, message in (
        ({}, SettingError, "two scans or more"),
        ({9: patient.drifted(9, (300, 0, 0))}, InputError, "The scan at 9 s misses organs"),
        ({9: Image(scrambled, first.grid)}, RegistrationError, "No scan registers"),  # and not 30 mm of drift
    ):
        with pytest.raises(error, match=message):
            organmotion.predict_drift({0: first, **later}, patient.structures(), tmp_path / "run", gi="bowel")
    assert not (tmp_path / "run").exists()


def test_forecasts_from_a_scan_of_other_anatomy_are_flagged(tmp_path):
    first = patient.drifted(0)
    scans = {0: first, 9: Image(first.array[::-1, ::-1].copy(), first.grid)}
    run = organmotion.predict_drift(scans, patient.structures(), tmp_path / "run", gi="bowel")
    assert "The scan at 9 s registers poorly" in run.warnings[-1]
    np.testing.assert_array_equal([bool(flags) for flags in run.flags], run.times_s > 9)


def in_breath(depth_mm, set_up_mm=(0, 0, 0)):
    depth_mm += patient.phase_depth_mm(patient.REFERENCE_PHASE)
    return Image(1400 * patient.scan(patient.GRID, depth_mm, set_up_mm) - 1000, patient.GRID)


@pytest.mark.parametrize(("scan", "is_doubted"), [((8,), True), ((-6,), True), ((0, (0, 0, 6)), False)])
def test_a_scan_in_another_state_of_breath_closes_the_gate_and_a_moved_couch_is_drift(scan, is_doubted):
    scans = {0: in_breath(0), 60: in_breath(*scan)}
    run = organmotion.predict_drift(scans, patient.structures(), target="tumour", margin_mm=15)
    assert any("another state of breath" in warning for warning in run.warnings) == is_doubted
    assert run.gate_open[run.times_s > 60].any() != is_doubted
