"""TotalSegmentator's real output, from a stand-in for its command."""

import os
from pathlib import Path

import numpy as np
import pytest
from support.total_segmentator_stand_in import install

import organmotion
from organmotion.anatomy.gi_organs import organs_by_name
from organmotion.cli.main import main
from organmotion.core.errors import InputError, SettingError

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in is a script, and is probed by a signal")


@pytest.fixture
def abdomen(shared):
    return shared / "data" / "abdomen"


def test_without_a_gpu_a_ct_gets_the_fast_model_sends_no_statistics_and_leaves_nothing(
    abdomen, tmp_path, monkeypatch, capsys
):
    runs = install(tmp_path / "bin", monkeypatch, abdomen / "ct/labels.nii.gz", as_package=False)
    assert main(["twin", "segment", str(abdomen / "ct/image.nii.gz"), "--out", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr()
    assert "no GPU" in printed.err and "duodenum: " in printed.out
    assert [(run["task"], run["fast"], run["statistics"]) for run in runs()] == [
        ("total", False, False),
        ("total", True, False),
    ]
    for run in runs():
        assert Path(run["weights"]) == tmp_path / "bin/home/nnunet/results" and not Path(run["scratch"]).exists()
        with pytest.raises(ProcessLookupError):
            os.kill(run["pid"], 0)
    assert not (tmp_path / "bin/home").exists(), "the user's own settings are not touched"
    saved, labels = (
        organmotion.read_segmentation(tmp_path / "out/totalsegmentator.seg.nrrd"),
        organmotion.read_image(abdomen / "ct/labels.nii.gz"),
    )
    for kind, label in (("stomach", 6), ("duodenum", 19), ("colon", 20)):
        np.testing.assert_array_equal(saved.mask(kind).array, labels.array == label)


def test_an_mr_is_built_in_one_step_with_the_organs_found_by_name(abdomen, tmp_path, monkeypatch, no_reports):
    runs = install(tmp_path / "site", monkeypatch, abdomen / "mr_slab/labels.nii.gz")
    monkeypatch.setenv("STAND_IN_GPU", "1")
    image = abdomen / "mr_slab/image.nii.gz"
    with pytest.raises(SettingError):
        organmotion.build_twin(image, "auto", None, tmp_path / "twin", settings={"stomach.amplitude_mm": 99})
    assert not runs(), "a wrong setting is refused before the long part"
    assert main(["twin", "build", str(image), "--segmentation=auto", "--phases=2", f"--out={tmp_path / 'twin'}"]) == 0
    twin = organmotion.load_run(tmp_path / "twin")
    assert {kind: each.label for kind, each in twin.organ_segments.items()} == {
        "stomach": 6,
        "duodenum": 14,
        "colon": 15,
    }
    assert [(run["task"], run["fast"]) for run in runs()] == [("total_mr", False)]
    assert "model-labelled" in twin.warnings[0]


def test_a_tilted_gantry_is_straightened_for_it(abdomen, tmp_path, monkeypatch):
    install(tmp_path / "site", monkeypatch, abdomen / "mr_slab/labels.nii.gz")
    upright = organmotion.read_image(abdomen / "mr_slab/image.nii.gz").grid
    axes = upright.axes @ [[1, 0, 0], [0, 1, 0.28], [0, 0, 0.96]]
    grid = organmotion.Grid(upright.size, upright.spacing_mm, upright.origin_mm, axes)
    ramp = organmotion.Image(grid.points_mm()[..., 1], grid)
    assert organmotion.segment_organs(ramp, resolution="fast").grid.matches(grid)
    assert organmotion.read_image(tmp_path / "site/seen.nii").at(grid.centre_mm) == pytest.approx(
        grid.centre_mm[1], abs=0.1
    )


def test_its_absence_or_failure_is_explained(anatomy, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with monkeypatch.context() as absent, pytest.raises(organmotion.OrganMotionError, match="pip install TotalSegm"):
        absent.setattr("organmotion.anatomy.total_segmentator.has_package", lambda: False)
        organmotion.segment_organs(anatomy[0])
    install(tmp_path / "site", monkeypatch, tmp_path / "weights.gz")
    with pytest.raises(InputError, match=r"stopped: FileNotFoundError.*needs the internet"):
        organmotion.segment_organs(anatomy[0], tmp_path / "out", modality="ct", resolution="fine")
    assert not (tmp_path / "out").exists()


def test_its_folder_of_masks_gives_the_organs_by_name_but_not_an_empty_one(abdomen):
    structures = organmotion.read_segmentation(abdomen / "mr_masks")
    assert organs_by_name(structures) == {kind: kind for kind in ("stomach", "duodenum", "colon")}
    stomach = structures.mask("stomach").array
    masks = [("colon", np.zeros_like(stomach)), ("Stomach_PRV", stomach), ("Stomach", stomach)]
    assert organs_by_name(organmotion.Structures.from_masks(masks, structures.grid)) == {"stomach": "Stomach"}
