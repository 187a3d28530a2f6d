"""Remake the twin's pictures. `make screenshots` runs it.

They show abdomen/ct of the folder that ORGANMOTION_SHARED names (default ../shared).
It trains VoxelMorph for 20 minutes, unless its argument is a folder of such weights.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import slicer
from host.driver import Host
from pictures import darken_3d_view, save_picture

from organmotion.core.image import Image
from organmotion.evaluation.measures import TITLES
from organmotion.scene import views
from organmotion.scene.volumes import SCALAR_VOLUME, image_of, set_dose

HERE = Path(__file__).resolve().parent
CT = Path(os.environ.get("ORGANMOTION_SHARED", HERE.parents[2] / "shared")) / "data" / "abdomen" / "ct"


def main():
    host = Host()
    host.window.resize(1640, 1340)
    panel = host.open_module("DigitalTwinGI")
    logic = panel.logic

    def picture(name):
        host.wait_until(lambda: not logic.busy and not logic.preview.isStale() and not panel.is_refresh_due, 600)
        save_picture(host, name)

    load_ct(logic)
    panel.ui.animateBox.checked = False
    picture("digital-twin-preview")
    stomach_mm = logic.preview.tracts["stomach"].tubes[0].centerline_mm
    middle_mm = stomach_mm[3 * len(stomach_mm) // 5]
    with tempfile.TemporaryDirectory() as folder, logic.results_in(folder):
        logic.build()
        host.press("Arrows")
        picture("digital-twin-motion")
        logic.evaluate(["bspline", "demons"])
        views.jump_slices(middle_mm)
        picture("digital-twin")
        host.press("Overlay")
        picture("digital-twin-overlay")
        weights = sys.argv[1] if sys.argv[1:] else logic.train("voxelmorph")
        logic.evaluate(["bspline", "voxelmorph"], weights={"voxelmorph": weights})
        logic.showMethod("voxelmorph")
        views.jump_slices(middle_mm)
        panel.ui.anatomySection.collapsed = panel.ui.motionSection.collapsed = True
        picture("digital-twin-learned")
        commission(host, panel, Path(folder), middle_mm)
        picture("digital-twin-dose")
    assert not (problems := host.take_problems()), problems


def commission(host, panel, folder, target_mm):
    """A made-up dose beside the stomach, and the contours of a system that has not moved them."""
    logic, ui = panel.logic, panel.ui
    grid = image_of(logic.design.volume).grid
    distance_mm = np.linalg.norm(grid.points_mm() - target_mm - (0, 30, -15), axis=-1)
    dose = Image(50 / (1 + np.exp((distance_mm - 35) / 7)), grid)
    logic.configure(dose=set_dose(slicer.mrmlScene.AddNewNodeByClass(SCALAR_VOLUME, "Dose"), dose))
    slicer.util.saveNode(logic.design.segmentation, str(folder / "contours.seg.nrrd"))
    ui.systemEdit.text, ui.systemVersionEdit.text = "Rigid copy", "1.0"
    ui.contoursEdit.currentPath = str(folder / "contours.seg.nrrd")
    host.press("VoxelMorph")
    host.press("Register")
    host.wait_until(lambda: not logic.busy, 600)
    logic.showMethod("bspline", "dose")
    logic.state["measure"] = TITLES["mean_distance_mm"]
    views.jump_slices(target_mm)
    ui.contoursEdit.currentPath = "contours.seg.nrrd"
    ui.twinSection.collapsed = True
    ui.returnedSection.collapsed = False


def load_ct(logic):
    volume = slicer.util.loadVolume(str(CT / "image.nii.gz"), {"name": "CT"})
    volume.GetDisplayNode().AutoWindowLevelOff()
    volume.GetDisplayNode().SetWindowLevel(400, 40)
    logic.configure(volume)
    logic.loadSegmentation(CT / "labels.nii.gz")
    darken_3d_view()


if __name__ == "__main__":
    main()
