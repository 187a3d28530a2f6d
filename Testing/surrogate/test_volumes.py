import nibabel
import numpy as np
import pytest
from support import breathing_volumes
from support import clinic_scans as patient

import organmotion
from organmotion.cli.main import main
from organmotion.core.errors import InputError, SettingError
from organmotion.core.progress import Progress
from organmotion.surrogate.annotations import Annotations
from organmotion.surrogate.contours import reference_contours
from organmotion.surrogate.frames import training_folds
from organmotion.surrogate.preprocessing import preprocess
from organmotion.surrogate.settings import SurrogateSettings

LATE_S = 5


@pytest.fixture(scope="module")
def made():
    return breathing_volumes.small()


@pytest.fixture(scope="module")
def folder(made, tmp_path_factory):
    """The volumes record no times, and the cine's clock is ahead."""
    folder, volumes, cine = tmp_path_factory.mktemp("volumes"), made.volumes, made.cine
    nibabel.save(
        nibabel.Nifti1Image(volumes.frames.T, np.diag([-1, -1, 1, 1]) @ volumes.grid.affine), folder / "4d.nii"
    )
    organmotion.write_cine(organmotion.Cine(cine.frames, cine.grid, cine.times_s + LATE_S), folder / "cine.seq.nrrd")
    organmotion.write_segmentation(made.structures, folder / "contours.seg.nrrd")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    command = ["surrogate", "fit", folder / "cine.seq.nrrd", "--motion", folder / "4d.nii", "--out", folder / "run"]
    command += ["--volume-interval-s", 1.3, "--motion-delay-s", LATE_S, "--reference-frame", 0]
    assert main(list(map(str, [*command, "--segmentation", folder / "contours.seg.nrrd"]))) == 0
    return organmotion.load_run(folder / "run")


def points_in(made, name):
    return made.volumes.grid.points_mm(made.structures.mask(name).array)


def test_the_tumour_is_within_0_7_mm_along_each_axis_in_every_test_volume(run, made):
    centre_mm = points_in(made, "tumour").mean(axis=0, keepdims=True)
    for frame in run.test_frames:
        true_mm = made.breaths[frame].moved(centre_mm) - centre_mm
        np.testing.assert_allclose(run.motion.forward(frame).at(centre_mm), true_mm, atol=0.7)
        np.testing.assert_allclose(run.motion.backward(frame).at(centre_mm + true_mm), -true_mm, atol=0.7)


def test_volumes_give_models_of_the_whole_liver_in_both_directions(run, made):
    rest_mm = points_in(made, "liver")[::9]
    assert made.breaths[run.deepest_inhale_frame].descent_mm > 15
    for frame in run.test_frames:
        true_mm = made.breaths[frame].moved(rest_mm) - rest_mm
        assert np.linalg.norm(run.motion.forward(frame).at(rest_mm) - true_mm, axis=1).mean() < 1.5
        assert np.linalg.norm(run.motion.backward(frame).at(rest_mm + true_mm) + true_mm, axis=1).mean() < 1.5
    best, *_, none = run.ranking
    assert best.mean_mm < 0.3 * none.mean_mm
    assert (len(run.ranking), len(run.building_frames), run.test_frames) == (11, 12, [12, 13, 14, 15, 16])
    assert "not measured" not in run.report.read_text(encoding="utf-8")


def test_the_proposed_sliding_region_holds_the_organs_and_not_the_wall(run, made):
    proposed, true = run.sliding_region.on(made.volumes.grid, nearest=True).array, made.sliding_region.array
    assert proposed[true].mean() > 0.9
    assert proposed[made.body.array & ~true].mean() < 0.25


def test_the_heatmap_of_no_model_is_the_size_of_the_true_motion(run, made):
    centre_mm = points_in(made, "tumour").mean(axis=0, keepdims=True)
    squares = [((made.breaths[frame].moved(centre_mm) - centre_mm) ** 2).sum() for frame in run.test_frames]
    assert run.heatmap("none").at(centre_mm) == pytest.approx(np.sqrt(np.mean(squares)), rel=0.1)
    assert run.heatmap().at(centre_mm) < 0.7


def test_motion_off_the_cines_plane_is_modelled_from_a_reference_in_mid_series(tmp_path):
    times_s, reference = 1 + 2.3 * np.arange(17), 4
    depths_mm, point_mm = patient.depth_mm(times_s), np.array(patient.BALLS_MM["bowel"])
    frames = np.array([patient.scan(patient.GRID, depth_mm) for depth_mm in depths_mm])
    cine, volumes = patient.cine(set_up_mm=0, duration_s=40), organmotion.ImageSeries(frames, patient.GRID, times_s)
    run = organmotion.fit_surrogate_model(cine, tmp_path / "run", motion=volumes, reference_frame=reference)
    best, *_, none = run.ranking
    assert best.mean_mm < 0.3 * none.mean_mm
    moves_mm = (depths_mm[run.test_frames, None] - depths_mm[reference]) * patient.INHALE
    for frame, true_mm in zip(run.test_frames, moves_mm, strict=True):
        np.testing.assert_allclose(run.motion.forward(frame).at(point_mm), true_mm, atol=0.7)
        np.testing.assert_allclose(run.motion.backward(frame).at(point_mm + true_mm), -true_mm, atol=0.7)
    assert run.heatmap("none").at(point_mm) == pytest.approx(np.sqrt((moves_mm**2).sum(axis=1).mean()), rel=0.1)
    assert run.heatmap().at(point_mm) < 0.5


def test_a_later_cine_alone_moves_the_tumour_in_3d_and_exports_as_volumes(run, made, tmp_path):
    later = organmotion.make_cine(n_frames=10, interval_s=0.4, pixel_mm=4, seed=7)
    tracked, rest_mm = organmotion.apply_surrogate_model(run, later.cine, tmp_path / "run"), points_in(made, "tumour")
    true_mm = np.array([breath.moved(rest_mm).mean(axis=0) for breath in later.breaths])
    found_mm = tracked.centroids_mm("tumour")
    assert np.ptp(true_mm[:, 2]) > 8
    assert np.linalg.norm(found_mm - true_mm, axis=1).mean() < 1
    deepest = int(true_mm[:, 2].argmin())
    outlines_mm = np.concatenate(tracked.motion.shapes(deepest).contours_mm["tumour"])
    assert outlines_mm.mean(axis=0) == pytest.approx(true_mm[deepest], abs=2)
    organmotion.export(tracked, tmp_path / "states", states=[deepest], what=["forward"])
    field = organmotion.read_field(tmp_path / f"states/forward_{deepest:03}.nrrd")
    assert field.grid.matches(made.volumes.grid)
    assert (rest_mm + field.at(rest_mm)).mean(axis=0) == pytest.approx(true_mm[deepest], abs=1.5)


def test_a_tracker_learns_to_forecast_at_the_cines_rate_and_not_the_volumes(run, made):
    later = organmotion.make_cine(n_frames=21, interval_s=0.4, pixel_mm=4, seed=7)
    tracker, rest_mm = run.tracker(horizon_s=0.4), points_in(made, "tumour")
    true_mm = np.array([breath.moved(rest_mm).mean(axis=0) for breath in later.breaths])
    ahead_mm = [tracker.step(later.cine.frame(i), later.cine.times_s[i]).centroids_mm["tumour"] for i in range(20)]
    forecast_mm, held_mm = (np.linalg.norm(one - true_mm[1:], axis=1)[10:].mean() for one in (ahead_mm, true_mm[:-1]))
    assert forecast_mm < 0.6 * held_mm


def test_volumes_that_miss_the_deep_inhales_are_reported_and_intensities_rank_last(run):
    assert any("span only 7" in warning for warning in run.record.warnings)
    assert [score.model.startswith("intensity") for score in run.ranking[:-1]] == [False] * 7 + [True] * 3


def test_volumes_that_span_the_breaths_are_not_reported(made):
    progress, settings = Progress(), SurrogateSettings(build_frames=13)  # the 13th is a full inhale
    assert not preprocess(made.cine, made.volumes, settings, progress=progress).misses_breaths
    assert not any("span only" in warning for warning in progress.warnings)


def test_a_reference_from_before_the_cine_trains_no_model_and_takes_the_depth_of_its_like(made):
    progress = Progress()
    dataset = preprocess(
        made.cine[3:], made.volumes, SurrogateSettings(reference_frame=0, exclude=(0,)), progress=progress
    )
    assert (dataset.reference_frame, list(dataset.dropped), dataset.building[0]) == (0, [0], 1)
    assert any("outside the cine's time" in warning for warning in progress.warnings)
    assert dataset.depths_mm()[0] == pytest.approx(
        dataset.depths_mm()[14], abs=1
    )  # both are at rest; the cine starts at 9 mm


def test_volumes_that_are_shrunk_and_played_coarsely_move_the_tumour_from_a_reference_before_the_cine(
    made, tmp_path, monkeypatch
):
    monkeypatch.setattr("organmotion.surrogate.motion._COARSE_VOXELS", 6000)
    options = {"motion": made.volumes, "reference_frame": 0, "settings": {"volume_grid_spacing_mm": 38}}
    run = organmotion.fit_surrogate_model(made.cine[3:], tmp_path / "run", **options)
    assert run.preview.space.grid.n_voxels < run.motion.space.grid.n_voxels < made.volumes.grid.n_voxels
    assert (run.frames[0].set, run.building_frames[0]) == ("reference", 1)
    rest_mm = points_in(made, "tumour")
    for frame in run.test_frames:
        true_mm = made.breaths[frame].moved(rest_mm) - rest_mm
        for motion in (run.motion, run.preview):
            assert np.linalg.norm(motion.forward(frame).at(rest_mm) - true_mm, axis=1).mean() < 1.5
            assert np.linalg.norm(motion.backward(frame).at(rest_mm + true_mm) + true_mm, axis=1).mean() < 1.5
    organmotion.export(run, tmp_path / "states", states=[15], what=["forward"])
    assert organmotion.read_field(tmp_path / "states/forward_015.nrrd").grid.matches(made.volumes.grid)


def test_contours_are_carried_from_a_planning_scan_to_a_volume_in_another_state(made):
    frame, rest_mm = np.argmax([breath.descent_mm for breath in made.breaths]), points_in(made, "tumour")
    volumes = made.volumes
    carried = reference_contours(
        Annotations(structures=made.structures, planning_scan=volumes.frame(0)), volumes.frame(frame), None, Progress()
    )
    assert carried.shifts_mm["tumour"] == pytest.approx((made.breaths[frame].moved(rest_mm) - rest_mm).mean(0), abs=2.5)


def test_the_papers_folds_of_a_few_volumes_outnumber_a_models_coefficients():
    assert [len(fold) for fold in training_folds(12, 10)] == [6] * 4


@pytest.mark.parametrize(
    ("timing", "message"),
    [({}, "`volume_interval_s`"), ({"volume_interval_s": 2, "motion_delay_s": 14}, "has 7, .*`motion_delay_s`")],
)
def test_volumes_without_times_or_outside_the_cines_time_are_refused(folder, tmp_path, timing, message):
    with pytest.raises(InputError, match=message):
        organmotion.fit_surrogate_model(folder / "cine.seq.nrrd", tmp_path / "run", motion=folder / "4d.nii", **timing)


def test_settings_of_the_other_kind_of_motion_are_refused(made, tmp_path):
    with pytest.raises(SettingError, match="not cropped"):
        preprocess(made.cine, made.volumes, SurrogateSettings(crop_top_mm=10))
    with pytest.raises(SettingError, match="at least 24"):
        preprocess(made.cine, settings=SurrogateSettings(build_frames=12))
    with pytest.raises(SettingError, match="for a series of volumes"):
        organmotion.fit_surrogate_model(made.cine, tmp_path / "run", volume_interval_s=2)
