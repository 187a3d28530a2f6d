"""The three modules share one set of views."""

import numpy as np
import pytest
import slicer

from organmotion.core.cine import Cine
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.panels.inputs import add_inputs
from organmotion.scene.cines import add_cine

LAYOUTS = slicer.vtkMRMLLayoutNode


def red():
    return slicer.app.layoutManager().sliceWidget("Red")


@pytest.fixture
def show_cine(host):
    def show():
        panel = host.open_module("SurrogateModels")
        panel.packages_missing = True  # so that it proposes nothing
        tilted = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
        cine = Cine(
            np.ones((3, 1, 12, 10), np.float32), Grid((10, 12, 1), (1, 1, 1), (0, 0, 0), tilted), np.arange(3) / 4, ""
        )
        panel.logic.chooseCines(add_cine(cine, "Cine"))
        assert slicer.app.layoutManager().layout == LAYOUTS.SlicerLayoutOneUpRedSliceView
        return panel

    return show


@pytest.mark.parametrize("leave", ["DigitalTwinGI", "MotionPrediction", "close"])
def test_the_users_layout_comes_back_after_a_cine(host, show_cine, leave):
    slicer.app.layoutManager().setLayout(LAYOUTS.SlicerLayoutConventionalView)
    show_cine()
    host.open_module("SegmentEditor")
    assert slicer.app.layoutManager().layout == LAYOUTS.SlicerLayoutOneUpRedSliceView, "to draw on the cine"
    slicer.mrmlScene.Clear() if leave == "close" else host.open_module(leave)
    assert slicer.app.layoutManager().layout == LAYOUTS.SlicerLayoutConventionalView
    assert red().mrmlSliceNode().GetOrientation() == "Axial"


def test_a_layout_that_the_user_chose_meanwhile_stays(host, show_cine):
    show_cine()
    slicer.app.layoutManager().setLayout(LAYOUTS.SlicerLayoutOneUpGreenSliceView)
    host.open_module("DigitalTwinGI")
    assert slicer.app.layoutManager().layout == LAYOUTS.SlicerLayoutOneUpGreenSliceView


def test_each_module_hides_its_contours_for_another_and_shows_them_again(host, show_cine, grid):
    blob = Structures.from_masks([("blob", np.ones(grid.shape, bool))], grid)
    names = {"volume": "Scan", "segmentation": "Contours"}
    scan, contours = add_inputs(names, Image(np.ones(grid.shape, np.float32), grid), blob).values()
    host.open_module("DigitalTwinGI").logic.show("preview")
    assert contours.GetDisplayVisibility()
    show_cine()
    assert not contours.GetDisplayVisibility()
    host.open_module("DigitalTwinGI")
    assert contours.GetDisplayVisibility()
    assert red().mrmlSliceCompositeNode().GetBackgroundVolumeID() == scan.GetID()
    assert grid.contains(slicer.util.arrayFromVTKMatrix(red().mrmlSliceNode().GetSliceToRAS())[:3, 3] * (-1, -1, 1))
    host.open_module("SurrogateModels")
    assert slicer.app.layoutManager().layout == LAYOUTS.SlicerLayoutOneUpRedSliceView


def test_the_twin_does_not_take_a_cines_frame_for_its_scan(host, show_cine):
    show_cine()
    panel = host.open_module("DigitalTwinGI")
    assert not panel.logic.design.volume and not host.listed(panel.ui.volumeSelector)
