import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import organmotion
from organmotion.cli.main import main
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.phantom.torso import make_torso
from organmotion.surrogate.annotations import Annotations
from organmotion.surrogate.contours import reference_contours


def mean_error_mm(field_of, sample, frames):
    errors = []
    for frame in frames:
        points_mm = sample.cine.grid.points_mm(sample.body.array)
        errors.append(np.linalg.norm(field_of(frame).at(points_mm) - sample.backward(frame).at(points_mm), axis=-1))
    return np.mean(errors)


def test_with_no_clicks_the_model_follows_the_true_motion(run, sample):
    frames = run.test_frames[::3]
    assert mean_error_mm(run.motion.backward, sample, frames) < 0.45
    assert mean_error_mm(run.motion_of("none").backward, sample, frames) > 1.5


def test_all_ten_models_and_the_external_ones_are_ranked_above_none(run):
    names = [score.model for score in run.ranking]
    assert (len(names), names[0], names[-1]) == (13, run.model, "none")
    assert {"belt+belt_rate", "diaphragm+belt", "diaphragm+diaphragm_rate+skin", "cp1+cp2+cp3"} <= set(names)
    assert all(score.target_mean_mm < run.ranking[-1].target_mean_mm for score in run.ranking[:-1])
    assert {row.training_frames for row in run.sweep} == {6, 7, 8, 9}


def test_the_scores_and_the_heatmap_match_a_plain_calculation(run):
    grid, errors, in_target = run.reference.grid, [], []
    squares, visits = np.zeros((2, *grid.shape))
    for frame in run.test_frames:
        measured = run.measured.backward(frame).vectors_mm
        error = np.linalg.norm(run.motion_of("skin+skin_rate").backward(frame).vectors_mm - measured, axis=-1)
        source = np.rint(grid.to_index(grid.points_mm() + measured)).astype(int).clip(0, np.subtract(grid.size, 1))
        source = tuple(np.moveaxis(source, -1, 0)[::-1])
        errors += list(error[run.evaluation_mask.array[source] > 0])
        in_target += list(error[run.structures.mask("tumour").array[source]])
        np.add.at(squares, source, error**2)
        np.add.at(visits, source, 1)
    score = next(score for score in run.ranking if score.model == "skin+skin_rate")
    assert (score.mean_mm, score.target_mean_mm) == pytest.approx((np.mean(errors), np.mean(in_target)), rel=2e-3)
    assert score.p95_mm == pytest.approx(np.percentile(errors, 95), abs=0.01)
    expected = np.sqrt(squares / visits.clip(min=1)) * (run.evaluation_mask.array > 0)
    assert np.percentile(abs(run.heatmap("skin+skin_rate").array - expected), 99.5) < 0.01


def test_contours_move_with_the_true_tumour(run, sample):
    frame, at_rest = run.deepest_inhale_frame, run.measured.shapes(0)
    shapes = run.motion.shapes(frame)
    for found_mm, rest_mm in (
        (shapes.centroids_mm["tumour"][None], at_rest.centroids_mm["tumour"][None]),
        (shapes.contours_mm["tumour"][0], at_rest.contours_mm["tumour"][0]),
    ):
        assert found_mm[:, 1:] == pytest.approx(sample.breaths[frame].moved(rest_mm)[:, 1:], abs=0.8)
    breaths = sorted(sample.breaths, key=lambda breath: breath.descent_mm)
    heights_mm = [breaths[end].moved(at_rest.centroids_mm["tumour"][None])[0, 2] for end in (0, -1)]
    assert run.target_range_mm[2] == pytest.approx(np.ptp(heights_mm), abs=1.5)


def test_forward_undoes_backward_on_both_sides_of_the_sliding_border(run):
    frame, points_mm = (
        run.deepest_inhale_frame,
        run.reference.grid.points_mm(run.evaluation_mask.array),
    )
    moved_mm = points_mm + run.motion.forward(frame).at(points_mm)
    miss_mm = np.linalg.norm(moved_mm + run.motion.backward(frame).held_at(moved_mm) - points_mm, axis=-1)
    for side in (True, False):
        assert np.percentile(miss_mm[(run.sliding_region.at(points_mm) > 0.5) == side], 75) < 0.02


def test_an_exported_state_looks_like_its_frame(run, sample, tmp_path):
    frame = run.deepest_inhale_frame
    organmotion.export(run, tmp_path / "out", states=[frame], what=["image", "segmentation", "forward"])
    exported, actual = organmotion.read_image(tmp_path / "out" / f"image_{frame:03}.nrrd"), sample.cine.frames[frame]
    assert abs(exported.array - actual).mean() < 0.6 * abs(run.reference.array - actual).mean()


def test_an_export_follows_the_model_that_is_named(run, tmp_path):
    frame, model = run.deepest_inhale_frame, "skin+skin_rate"
    command = ["export", run.folder, "--states", frame, "--what", "backward", "--out", tmp_path / "out", "--model"]
    assert main(list(map(str, [*command, "belt"]))) == 2
    assert main(list(map(str, [*command, model]))) == 0
    field, points_mm = (
        organmotion.read_field(tmp_path / f"out/backward_{frame:03}.nrrd"),
        run.reference.grid.points_mm(),
    )
    assert field.at(points_mm) == pytest.approx(run.motion_of(model).backward(frame).at(points_mm), abs=1e-3)
    assert abs(field.at(points_mm) - run.motion.backward(frame).at(points_mm)).max() > 0.5


def test_a_moved_run_opens_and_proposals_are_made_without_numba_or_scikit_learn(run, sample, tmp_path):
    shutil.copytree(run.folder, tmp_path / "run")
    organmotion.write_cine(sample.cine, tmp_path / "cine.nrrd")
    script = """
import sys; sys.modules["numba"] = sys.modules["sklearn"] = None
import organmotion
from organmotion.surrogate.preprocessing import preprocess
run = organmotion.load_run("run")
motion = run.motion_of(run.ranking[3].model)
print(motion.forward(5).vectors_mm.any(), run.heatmap().array.any(), *motion.shapes(5).contours_mm)
print(*preprocess(organmotion.read_cine("cine.nrrd")).edges)
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["True", "True", "tumour", "liver", "diaphragm", "skin"]


def test_the_report_says_what_is_not_measured(run):
    page = run.report.read_text(encoding="utf-8")
    assert "Motion through the plane of the slice is not measured" in page
    assert all(run.title(score.model) in page for score in run.ranking)


def test_test_frames_change_neither_the_ranking_nor_the_models(sample, quick_fit):
    cine = sample.cine[:40]
    held = cine.frames.copy()
    held[28:] = cine.frames[np.argmax([breath.descent_mm for breath in sample.breaths[:40]])] // 2
    first, second = quick_fit(cine), quick_fit(replace(cine, frames=held))
    assert first.ranking[0].mean_mm != second.ranking[0].mean_mm
    assert [score[:2] for score in first.ranking] == [score[:2] for score in second.ranking]
    for one, other in zip(first.fitted.models, second.fitted.models, strict=True):
        assert np.array_equal(one.coefficients_mm, other.coefficients_mm)


def test_an_unsaved_model_keeps_no_cine_or_uid_and_tracks_as_the_saved_one_does(sample, quick_fit, tmp_path):
    cine = replace(sample.cine[:34], grid=replace(sample.cine.grid, frame="1.2.3"))
    unsaved = quick_fit(cine)
    images = unsaved.reference, unsaved.heatmap(), unsaved.fitted.extractor.registration.reference
    assert not any(image.grid.frame or np.shares_memory(image.array, cine.frames) for image in images)
    assert not unsaved.motion.forward(3).grid.frame
    first = organmotion.apply_surrogate_model(unsaved, sample.cine[40:44])
    saved = unsaved.save(tmp_path / "run")
    second = organmotion.apply_surrogate_model(saved, sample.cine[40:44], tmp_path / "tracked")
    assert first.motion.backward(3).vectors_mm == pytest.approx(second.motion.backward(3).vectors_mm, abs=1e-3)
    assert (first.fitted_with, first.settings.model) == (second.fitted_with, saved.model)
    assert dict(unsaved.metrics) == pytest.approx(dict(saved.metrics), rel=1e-5, nan_ok=True)


def test_later_surrogate_frames_change_no_estimate_of_an_earlier_motion_frame(sample, quick_fit):
    motion = sample.cine[:38]
    surrogate = organmotion.make_cine(n_frames=38, interval_s=0.45, start_s=0.2, pixel_mm=5).cine
    frames = surrogate.frames.copy()
    frames[32:] = frames[3]
    first, second = (quick_fit(cine, motion).signals for cine in (surrogate, replace(surrogate, frames=frames)))
    for name, values in first.items():
        assert np.array_equal(values[:33], second[name][:33])
        assert values[33] != second[name][33]


def test_a_ruined_frame_is_flagged_and_does_not_spoil_the_fit(sample, quick_fit):
    frames = sample.cine.frames[:40].copy()
    frames[11], frames[17] = np.random.default_rng(0).integers(0, 600, frames[0].shape), 0
    fit = quick_fit(replace(sample.cine[:40], frames=frames))
    assert [row.frame for row in fit.frames if row.set == "not registered"] == [11, 17]
    assert mean_error_mm(fit.motion.backward, sample, range(30, 40, 2)) < 0.45


def test_the_command_runs_the_papers_study_on_interleaved_slices_stored_upside_down(tmp_path, capsys):
    options = {"n_frames": 48, "interval_s": 0.4, "pixel_mm": 4}
    coronal = organmotion.make_cine("coronal", **options)
    sagittal = organmotion.make_cine(start_s=0.2, **options).cine
    grid = coronal.cine.grid
    flipped = Grid(grid.size, grid.spacing_mm, grid.to_mm((0, grid.size[1] - 1, 0)), grid.axes * (1, -1, 1))
    band = 1 - 0.6 * np.exp(-(((grid.points_mm()[..., 0] - sagittal.grid.origin_mm[0]) / 4) ** 2))
    frames = (coronal.cine.frames * band)[:, :, ::-1].astype(np.float32)
    organmotion.write_cine(replace(coronal.cine, frames=frames, grid=flipped), tmp_path / "coronal.nrrd")
    organmotion.write_cine(sagittal, tmp_path / "sagittal.nrrd")
    arguments = ["surrogate", "fit", tmp_path / "sagittal.nrrd", "--motion", tmp_path / "coronal.nrrd"]
    arguments += ["--preset", "paper", "--build-frames", 40, "--reference-frame", 0, "--exclude", "0,44"]

    assert main([*map(str, arguments), "--out", str(tmp_path / "run"), "--progress", "none"]) == 0

    run = organmotion.load_run(tmp_path / "run")
    assert run.model in capsys.readouterr().out
    # The reference was taken before the first sagittal frame, so it has no signals to train with.
    assert (len(run.motion), run.building_frames[0], run.test_frames) == (48, 1, [41, 42, 43, 45, 46, 47])
    assert any("frame 0, lies outside the cine's time" in warning for warning in run.warnings)
    assert run.reference.grid.matches(flipped)
    assert mean_error_mm(run.motion.backward, coronal, run.test_frames) < 0.6
    assert str(tmp_path) not in (run.folder / "run.json").read_text(encoding="utf-8")


def test_contours_are_carried_from_a_ct_in_another_breathing_state(sample, tmp_path):
    frame = int(np.argmax([breath.descent_mm for breath in sample.breaths[:12]]))
    planning = make_torso(Grid((10, 90, 110), (4, 3, 3.5), (-48, -135, -140)))
    at_rest_mm = sample.cine.grid.points_mm(sample.structures.mask("tumour").array)
    true_mm = sample.breaths[frame].moved(at_rest_mm).mean(axis=0) - at_rest_mm.mean(axis=0)
    options = {"segmentation": planning.structures, "reference_frame": frame}

    run = organmotion.fit_surrogate_model(sample.cine[:30], tmp_path / "run", planning_scan=planning.ct, **options)

    assert true_mm[2] < -8
    assert run.planning_shifts_mm["tumour"][1:] == pytest.approx(true_mm[1:], abs=2)
    assert abs(run.planning_shifts_mm["ribs"][2]) < 3
    assert run.motion.shapes(0).centroids_mm["tumour"] == pytest.approx(at_rest_mm.mean(axis=0), abs=2.5)
    assert "Contours from the planning scan" in run.report.read_text(encoding="utf-8")
    far_away = Image(planning.ct.array, replace(planning.ct.grid, origin_mm=(90, -135, -140)))
    with pytest.raises(organmotion.OrganMotionError, match="misses the planning scan"):
        organmotion.fit_surrogate_model(sample.cine[:30], tmp_path / "other", planning_scan=far_away, **options)


def test_an_independent_sliding_cine_is_followed_up_to_its_interface(shared, tmp_path, quick_fit):
    tool = [sys.executable, shared / "tools/make_sliding_cine.py", tmp_path, "--frames", "50", "--seed", "5"]
    subprocess.run(tool, check=True)
    fit, test = quick_fit(organmotion.read_cine(tmp_path / "cine.nrrd", 0.34), n_building=36), slice(36, None)
    fields = [fit.motion.backward(frame).vectors_mm[0] for frame in range(50)[test]]
    with np.load(tmp_path / "truth.npz") as truth:
        errors_mm = np.linalg.norm(fields - truth["backward"][test], axis=-1)
        assert errors_mm[truth["body"][test]].mean() < 0.35
        assert errors_mm[truth["interface"][test]].mean() < 0.45


def test_the_jacobian_runs_from_the_reference_so_that_the_lungs_swell_on_inhaling(run, sample):
    frame = run.deepest_inhale_frame
    jacobian = run.jacobian(frame).array
    assert np.nanmean(jacobian[run.sliding_region.array & (sample.cine.frames[frame] < 60)]) > 1.03
    assert np.isnan(jacobian[0, 0, 0]), "The air does not count"


def test_a_planning_scan_in_another_frame_of_reference_is_warned_of(sample):
    scan, reference = (Image(sample.cine.frames[0], replace(sample.cine.grid, frame=uid)) for uid in ("1.2", "1.3"))
    reference_contours(
        Annotations(structures=sample.structures, planning_scan=scan), reference, None, progress := Progress()
    )
    assert "another DICOM frame of reference" in progress.warnings[0]
