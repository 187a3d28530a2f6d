"""Where the organs come from: TotalSegmentator's real output, through a stand-in for its package and extension."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import slicer
from support.total_segmentator_stand_in import install

from organmotion.io.images import read_image
from organmotion.scene.segmentations import SEGMENTATION, mask_of, segment_names


@pytest.fixture
def slab(host, panel, shared, settle, monkeypatch):
    monkeypatch.setattr(panel.logic.preview, "isStale", lambda: False)  # tracing is tested elsewhere
    folder = shared / "data" / "abdomen" / "mr_slab"
    slicer.util.loadVolume(str(folder / "image.nii.gz"), {"name": "MR"})
    settle()
    return folder


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_the_extension_installs_the_package_and_its_organs_are_matched_for_review(
    host, panel, logic, slab, settle, tmp_path, monkeypatch
):
    host.press("Find the organs")
    assert "Extensions Manager" in host.take_dialogs()[0].text and not logic.busy

    logs = []

    class TotalSegmentatorLogic:
        def setupPythonRequirements(self, upgrade=False):
            logs.append(install(tmp_path / "site", monkeypatch, slab / "labels.nii.gz"))

    monkeypatch.setattr(slicer.modules, "totalsegmentator", object(), raising=False)
    monkeypatch.setitem(sys.modules, "TotalSegmentator", SimpleNamespace(TotalSegmentatorLogic=TotalSegmentatorLogic))
    host.answers.append(False)
    host.press("Find the organs")
    assert not logs and not logic.busy
    host.press("Find the organs")
    settle()
    assert [dialog.kind for dialog in host.take_dialogs()] == ["question"] * 2
    assert [(run["task"], run["statistics"]) for run in logs[0]()] == [("total_mr", False)] * 2
    assert [panel.ui.stomachBox.currentText, panel.ui.colonBox.currentText] == ["stomach", "colon"]
    assert "Review their outlines" in panel.anatomy.status.label.text and "no GPU" in panel.anatomy.status.label.text
    labels, segmentation = read_image(slab / "labels.nii.gz"), logic.design.segmentation
    np.testing.assert_array_equal(mask_of(segmentation, "duodenum", labels.grid).array, labels.array == 14)
    assert list(logic.results_folder.glob("segmentation-*/totalsegmentator.seg.nrrd"))
    host.press("Edit...")
    assert slicer.util.getModuleWidget("SegmentEditor").editor.segmentationNode() is segmentation


@pytest.mark.skipif(os.name == "nt", reason="it is probed by a signal")
def test_cancel_ends_totalsegmentator_too_and_leaves_no_image(host, logic, slab, tmp_path, monkeypatch):
    runs = install(tmp_path / "site", monkeypatch, slab / "labels.nii.gz")
    monkeypatch.setenv("STAND_IN_SECONDS", "300")
    job = logic.segment(modality="ct", resolution="fine", wait=False)
    host.wait_until(lambda: job.done > 0, timeout_s=120)
    (run,) = runs()
    assert (run["task"], run["fast"]) == ("total", False) and is_running(run["pid"])
    host.press("Cancel")
    host.wait_until(lambda: not is_running(run["pid"]) and not Path(run["scratch"]).exists(), timeout_s=30)
    assert not list(logic.results_folder.iterdir())


def test_organs_that_arrive_after_their_volume_was_deleted_are_kept_but_not_given_to_another(
    logic, slab, settle, tmp_path, monkeypatch
):
    install(tmp_path / "site", monkeypatch, slab / "labels.nii.gz")
    logic.state["case"] = "the first"
    job = logic.segment(resolution="fast", wait=False)
    slicer.mrmlScene.RemoveNode(logic.design.volume)
    other = slicer.util.loadVolume(str(slab / "image.nii.gz"))
    assert "stomach" in segment_names(job.wait())
    settle()
    assert (logic.design.volume, logic.design.segmentation, logic.state["case"]) == (other, None, "")


def test_its_label_map_and_its_folder_of_masks_load_with_their_names(host, panel, logic, slab, settle):
    for button, path in (("Load labels...", slab / "labels.nii.gz"), ("Load masks...", slab.with_name("mr_masks"))):
        host.answers.append(str(path))
        host.press(button)
        settle()
        assert logic.design.organs == {kind: kind for kind in ("stomach", "duodenum", "colon")}
    assert [node.GetDisplayNode().GetVisibility() for node in slicer.util.getNodesByClass(SEGMENTATION)] == [0, 1]
