import itertools
import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import organmotion
from organmotion import Image, OrganMotionError, Progress, Structures
from organmotion.core.errors import CancelledError
from organmotion.learning.settings import NETWORKS
from organmotion.learning.weights import open_weights


@pytest.fixture(scope="module")
def scores(twin, trained, tmp_path_factory):
    return organmotion.evaluate_twin(twin, tmp_path_factory.mktemp("scores") / "run", weights=trained)


def other_scan(scan):
    return Image(scan.array + np.random.default_rng(1).normal(0, 3, scan.grid.shape).astype(np.float32), scan.grid)


@pytest.mark.parametrize("method", NETWORKS)
def test_a_short_training_lowers_the_error_on_a_wave_that_it_never_saw(scores, trained, method):
    assert trained[method].sources[0]["held_out_mm"] == {"stomach": [55]}
    before, after = (scores.metrics[name, "stomach", "tre_mean_mm"] for name in ("none", method))
    assert after < 0.8 * before


def test_the_report_says_what_a_network_was_trained_on_and_that_it_knew_the_patient(scores):
    assert scores.not_independent == list(NETWORKS)
    page = scores.report.read_text(encoding="utf-8")
    assert "(150 steps) on 1 non-CT twin, from images and labels (stomach), without true fields." in page
    assert "The scores of prorseg are not independent" in page


def test_a_network_of_another_patient_is_not_marked(twin, train):
    weights = train(None, twins=[], pairs=[[other_scan(twin.reference)] * 2])
    run = organmotion.evaluate_twin(twin, methods={"theirs": "voxelmorph"}, weights={"theirs": weights})
    assert "on 1 non-CT pair, from images, without" in run.trained_on["theirs"]
    assert not run.not_independent


def test_a_patient_is_known_by_a_phase_or_by_the_frame_of_reference_which_is_not_kept(twin, trained, train, tmp_path):
    assert trained["prorseg"].saw(twin.motion.image(1))
    grid = replace(twin.reference.grid, frame="1.2.826.0.1.77")
    weights = train(tmp_path / "weights", twins=[], pairs=[[Image(twin.reference.array, grid)] * 2])
    assert weights.saw(Image(other_scan(twin.reference).array, grid))
    assert not weights.saw(other_scan(twin.reference))
    assert not any(b"1.2.826" in path.read_bytes() for path in weights.folder.iterdir())


def test_prorseg_trains_both_its_networks_on_labelled_pairs(twin, train, tmp_path):
    backward = twin.motion.backward(1)
    moved = organmotion.warp_structures(twin.structures, backward, twin.reference.grid)
    pair = twin.reference, twin.motion.image(1), twin.structures, moved
    weights = train(tmp_path / "weights", "prorseg", twins=[], pairs=[pair])
    assert weights.labels == ["Stomach"]
    assert {name for _, name, value in weights.losses if value > 0} == {"image", "smoothness", "labels", "segmentation"}
    unlike = Structures.from_masks([("liver", moved.mask("stomach").array)], moved.grid)
    with pytest.raises(OrganMotionError, match="share no segment"):
        train(tmp_path / "other", twins=[], pairs=[(*pair[:3], unlike)])


def test_a_stopped_training_resumes_to_the_same_weights(train, tmp_path, monkeypatch):
    straight = train(tmp_path / "straight", steps=4)
    monkeypatch.setattr("organmotion.learning.schedule.CHECKPOINT_EVERY_S", 0)
    out, checkpoint = tmp_path / "weights", tmp_path / "weights-checkpoint"

    def stop_half_way(stage, done):
        if done > 0.4:
            raise KeyboardInterrupt

    with pytest.raises(CancelledError, match="`resume="):
        train(out, steps=4, progress=Progress(stop_half_way))
    assert not out.exists()
    assert "(2 steps)" in (summary := open_weights(checkpoint).summary()) and "unfinished" in summary
    with pytest.raises(OrganMotionError, match="holds a stopped training"):
        train(out)
    resumed = train(out, steps=None, resume=checkpoint)
    assert resumed.finished and not checkpoint.exists()
    for name, array in straight.network.items():
        assert np.allclose(resumed.network[name], array, rtol=0, atol=1e-6)


def test_unsaved_weights_register_and_resume_as_the_saved_ones(twin, train, tmp_path):
    unsaved = train(None)
    saved, pair = unsaved.save(tmp_path / "weights"), (twin.reference, twin.motion.image(1))
    further = train(None, resume=unsaved)
    assert all(np.array_equal(array, saved.optimiser[name]) for name, array in unsaved.optimiser.items())
    first, second = (organmotion.register(*pair, "voxelmorph", weights=one).vectors_mm for one in (unsaved, saved))
    assert first.any() and np.array_equal(first, second) and unsaved.content_hash == saved.content_hash
    assert train(saved.folder, resume=saved.folder, overwrite=True).content_hash == further.content_hash


def test_training_further_forgets_neither_a_patient_nor_the_true_fields(twin, train, tmp_path):
    first = train(tmp_path / "first", true_fields=True)
    assert any(name == "true field" and value > 0 for _, name, value in first.losses)
    second = train(tmp_path / "second", twins=[], pairs=[[other_scan(twin.reference)] * 2], resume=first)
    assert "(4 steps) on 1 non-CT twin and 1 non-CT pair" in second.summary()
    assert "supervised by the twins' true fields" in second.summary()
    assert second.saw(twin.reference)
    with pytest.raises(OrganMotionError, match="have features=16"):
        train(tmp_path / "third", resume=first, settings={"features": 24})


def test_training_ends_when_its_minutes_are_up(train, tmp_path, monkeypatch):
    ticks = itertools.count(time.monotonic(), 2)
    monkeypatch.setattr("organmotion.learning.schedule.time", SimpleNamespace(monotonic=lambda: next(ticks)))
    weights = train(tmp_path / "weights", steps=None, minutes=0.4)
    results = weights.record.results
    assert f"The time ran out at step {results['steps']}" in weights.warnings[0]
    assert results["steps"] > 2 and 22 < results["seconds"] < 30


def test_a_checkpoint_never_takes_the_place_of_anything_else(train, trained, tmp_path):
    (tmp_path / "weights-checkpoint").mkdir()
    (tmp_path / "weights-checkpoint" / "notes.txt").touch()
    for checkpoint in (None, trained["voxelmorph"].folder):
        with pytest.raises(OrganMotionError, match="other things than a checkpoint"):
            train(tmp_path / "weights", checkpoint=checkpoint, overwrite=True)


def test_a_result_put_in_the_checkpoints_place_meanwhile_is_kept(train, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("organmotion.learning.schedule.CHECKPOINT_EVERY_S", 0)
    place = tmp_path / "weights-checkpoint"

    def intrude(stage, done):
        if not place.exists():
            shutil.copytree(trained["prorseg"].folder, place)

    assert "checkpoint's place" in train(tmp_path / "weights", progress=Progress(intrude)).warnings[0]
    assert open_weights(place).method == "prorseg"


def test_a_pair_that_holds_nan_is_refused(twin, train, tmp_path):
    broken = Image(twin.reference.array * np.nan, twin.reference.grid)
    with pytest.raises(OrganMotionError, match="moving image holds NaN"):
        train(tmp_path / "weights", twins=[], pairs=[(twin.reference, broken)])
