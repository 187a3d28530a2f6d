"""What the slice and 3D views show."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import slicer
from slicer.util import vtkMatrixFromArray

from organmotion.core.arrays import Array
from organmotion.core.cine import plane_of, upright
from organmotion.core.image import Image
from organmotion.scene.space import Node, flipped
from organmotion.scene.state import State

_VIEW_OF_PLANE = {"axial": "Red", "coronal": "Green", "sagittal": "Yellow"}


@contextmanager
def one_render() -> Iterator[None]:
    """The views are drawn once, after all the changes."""
    slicer.app.applicationLogic().PauseRender()
    try:
        yield
    finally:
        slicer.app.applicationLogic().ResumeRender()


def show_in_slices(background: Node, foreground: Node = None, opacity: float = 0.7) -> None:
    for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        layers.SetBackgroundVolumeID(background.GetID() if background else None)
        layers.SetForegroundVolumeID(foreground.GetID() if foreground else None)
        layers.SetForegroundOpacity(opacity)
        layers.SetLabelVolumeID(None)
    for legend in slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode"):
        legend.Modified()  # by themselves, legends follow only the changes that a user makes to the layers


def backgrounds() -> list[str | None]:
    return [layers.GetBackgroundVolumeID() for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")]


def layout() -> int | None:
    """Slicer's number for the arrangement of the views. None if it runs without a window."""
    return layouts.layout if (layouts := slicer.app.layoutManager()) else None


def set_layout(number: int) -> None:
    """Arrange the views, with each slice in its usual plane and fitted to its image."""
    if layouts := slicer.app.layoutManager():
        layouts.setLayout(number)
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.SetOrientationToDefault()
    fit_slices()


def fit_slices() -> None:
    slicer.app.applicationLogic().FitSliceToBackground(False, False)  # all views, and keep their orientation


def turn_slice_to(frame: Image) -> None:
    """Give the window to the one slice view that suits a cine's frame, upright in its plane and fitted to it."""
    if not (layouts := slicer.app.layoutManager()):  # Slicer may run without a window
        return
    name, grid = _VIEW_OF_PLANE[plane_of(frame.grid)], upright(frame).grid
    layouts.setLayout(getattr(slicer.vtkMRMLLayoutNode, f"SlicerLayoutOneUp{name}SliceView"))
    right, up = flipped(grid.axes[:, 0]), -flipped(grid.axes[:, 1])
    to_ras = np.eye(4)
    to_ras[:3] = np.column_stack([right, up, np.cross(right, up), flipped(grid.centre_mm)])
    view = layouts.sliceWidget(name).mrmlSliceNode()
    view.GetSliceToRAS().DeepCopy(vtkMatrixFromArray(to_ras))
    view.UpdateMatrices()
    layouts.sliceWidget(name).sliceLogic().FitSliceToBackground()


class CineLayout:
    """Gives the window to a cine's plane, and later puts back the layout that it replaced."""

    def __init__(self, state: State) -> None:
        self._state = state

    def face(self, image: Image) -> bool:
        """Returns whether the image's grid is new. If it is not, the user's own zoom and layout stay."""
        if self._state["faced"] == (corners := image.grid.corners_mm.round(1).tolist()):
            return False
        self.restore()
        self._state["faced"], before = corners, layout()
        if 1 in image.grid.size:
            turn_slice_to(image)
            self._state["layouts"] = {"before": before, "cine": layout()}
        return True

    def restore(self, *_event: object) -> None:
        """Unless the user has since chosen another layout."""
        if (layouts := self._state["layouts"]) and layouts["cine"] == layout():
            set_layout(layouts["before"])
        self._state.reset("layouts")
        self._state.reset("faced")


def jump_slices(point_mm: Array) -> None:
    """Bring each slice to the point, without panning."""
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.JumpSliceByOffsetting(*flipped(point_mm))


def look_at(points_mm: Array, margin_mm: float = 0) -> None:
    """Fill the 3D views with the points, seen from the front."""
    low, high = points_mm.min(axis=0) - margin_mm, points_mm.max(axis=0) + margin_mm
    centre = flipped((low + high) / 2)
    half_width_mm = 0.5 * max((high - low)[[0, 2]].max(), 10)
    for camera in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        distance_mm = half_width_mm / np.tan(np.radians(camera.GetViewAngle() / 2)) + (high - low)[1] / 2
        camera.SetFocalPoint(centre)
        camera.SetPosition(centre + np.array([0, distance_mm, 0]))
        camera.SetViewUp(0, 0, 1)
        camera.SetParallelScale(half_width_mm)
        camera.ResetClippingRange()
