"""Points to and from markups nodes."""

import numpy as np
import slicer

from organmotion.core.arrays import Array
from organmotion.scene.space import Node, flipped, vtk_points

POINT_LIST = "vtkMRMLMarkupsFiducialNode"
_persistence_before: dict[int, int] = {}
"""While a panel places points: the user's own setting, by the tag of the observer that will put it back."""


def points_of(markups: Node) -> Array:
    """The placed points as [n, 3], through the node's parent transforms. One that follows the mouse is left out."""
    placed = [markups.GetNthControlPointPositionWorld(index) for index in placed_indices(markups)]
    return flipped(np.reshape(placed, (-1, 3)))


def placed_indices(markups: Node) -> list[int]:
    indices = range(markups.GetNumberOfControlPoints())
    return [index for index in indices if markups.GetNthControlPointPositionStatus(index) == markups.PositionDefined]


def set_points(markups: Node, points_mm: Array) -> Node:
    markups.SetControlPointPositionsWorld(vtk_points(flipped(np.reshape(points_mm, (-1, 3)))))
    return markups


def start_placing(markups: Node, *, many: bool = False) -> None:
    """The next click in a view adds a point to this node. However that ends, the user's own mouse mode comes back."""
    stop_placing()
    logic = slicer.app.applicationLogic()
    mouse = logic.GetInteractionNode()
    _persistence_before[mouse.AddObserver(mouse.EndPlacementEvent, _restore)] = mouse.GetPlaceModePersistence()
    logic.GetSelectionNode().SetReferenceActivePlaceNodeClassName(markups.GetClassName())
    logic.GetSelectionNode().SetActivePlaceNodeID(markups.GetID())
    mouse.SetPlaceModePersistence(many)
    mouse.SetCurrentInteractionMode(mouse.Place)


def stop_placing() -> None:
    slicer.app.applicationLogic().GetInteractionNode().SwitchToViewTransformMode()


def _restore(mouse: Node, _event: str) -> None:
    """Put back the user's mouse mode. It is no closure: VTK would free one that removes its own observer."""
    tag, was_persistent = _persistence_before.popitem()
    mouse.RemoveObserver(tag)
    mouse.SetPlaceModePersistence(was_persistent)
