from dataclasses import replace

import numpy as np
import pytest

import organmotion
from organmotion.cli.main import main
from organmotion.core.errors import InputError
from organmotion.core.image import Image


@pytest.mark.parametrize("model", ["cp1+cp1_rate", "intensity1+intensity2", "diaphragm+diaphragm_rate+skin"])
def test_frame_by_frame_it_gives_the_estimates_of_the_run_which_so_use_no_later_frame(run, sample, model):
    tracker, motion = run.tracker(model, follow=False), run.motion_of(model)
    for frame in range(38, 46):
        estimate = tracker.step(sample.cine.frame(frame), sample.cine.times_s[frame])
        if frame >= 40:  # the derivative has its three frames
            assert estimate.signals == pytest.approx(
                {name: run.signals[name][frame] for name in estimate.signals}, abs=0.01
            )
            assert np.percentile(abs(estimate.backward.vectors_mm - motion.backward(frame).vectors_mm), 99.9) < 0.01
            assert estimate.centroids_mm["tumour"] == pytest.approx(
                motion.shapes(frame).centroids_mm["tumour"], abs=0.01
            )


def test_bulk_motion_and_a_deeper_breath_are_flagged_and_usual_frames_are_not(run, sample, monkeypatch):
    tracker, cine = run.tracker("cp1+cp2", follow=False), sample.cine
    assert np.mean([bool(run.frames[frame].flags) for frame in run.test_frames]) < 0.1
    assert tracker.step(cine.frame(45), 0).flags == ()
    assert "unfamiliar" in tracker.step(Image(np.roll(cine.frames[45], 1, axis=2), cine.grid), 1).flags
    deep = [replace(sample.breaths[0], descent_mm=28, chest_mm=8)]
    monkeypatch.setattr("organmotion.phantom.cine.natural_breaths", lambda times_s, seed: deep)
    assert tracker.step(organmotion.make_cine(n_frames=1, pixel_mm=3.2).cine.frame(0), 2).flags == ("beyond",)
    assert tracker.step(Image(0 * cine.frames[0], cine.grid), 3).flags


def test_frames_that_cannot_be_used_are_refused(run, sample):
    tracker, frame = run.tracker("diaphragm+belt"), sample.cine.frame(0)
    with pytest.raises(InputError, match="needs the external signal 'belt'"):
        tracker.step(frame, 0)
    elsewhere = replace(frame.grid, origin_mm=np.add(frame.grid.origin_mm, (20, 0, 0)))
    with pytest.raises(InputError, match="20 mm from that plane"):
        tracker.step(Image(frame.array, elsewhere), 0, {"belt": 7})
    tracker.step(frame, 5, {"belt": 7})
    with pytest.raises(InputError, match="not later than the last"):
        tracker.step(frame, 5, {"belt": 7})


def test_a_saved_model_follows_a_later_cine_with_other_pixels(run, tmp_path):
    later = organmotion.make_cine(n_frames=12, interval_s=0.3, pixel_mm=2.5, seed=7)
    organmotion.write_cine(later.cine, tmp_path / "later.nrrd")

    arguments = ["surrogate", "apply", run.folder, tmp_path / "later.nrrd", "--model", "cp1+cp2"]
    assert main([*map(str, arguments), "--out", str(tmp_path / "out")]) == 0

    tracked = organmotion.load_run(tmp_path / "out")
    at_rest_mm = run.measured.shapes(0).centroids_mm["tumour"][None]
    true_mm = [breath.moved(at_rest_mm)[0, 2] for breath in later.breaths]
    assert np.ptp(true_mm) > 8
    assert tracked.centroids_mm("tumour")[:, 2] == pytest.approx(true_mm, abs=1)
    assert [tracked.motion.shapes(i).centroids_mm["tumour"][2] for i in range(12)] == pytest.approx(true_mm, abs=1)


def test_with_a_horizon_the_contours_run_ahead_of_the_frames(run, sample):
    times_s = sample.cine.times_s
    later = organmotion.make_cine(n_frames=40, interval_s=times_s[1] - times_s[0], pixel_mm=3.2, seed=7)
    at_rest_mm, horizon_s = run.measured.shapes(0).centroids_mm["tumour"][None], later.cine.times_s[1]
    true_mm = np.array([breath.moved(at_rest_mm)[0, 2] for breath in later.breaths])
    tracker = run.tracker("cp1+cp2", horizon_s)
    estimates = [tracker.step(later.cine.frame(i), time_s) for i, time_s in enumerate(later.cine.times_s[:-1])]
    assert [estimate.time_s for estimate in estimates] == pytest.approx(later.cine.times_s[1:])
    misses_mm = np.abs([estimate.centroids_mm["tumour"][2] for estimate in estimates] - true_mm[1:])
    assert misses_mm[15:].mean() < 0.6 * np.abs(np.diff(true_mm))[15:].mean()
