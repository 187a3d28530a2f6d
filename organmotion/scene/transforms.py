"""Fields to and from transform nodes. A node keeps one direction and must search for the other."""

import itertools
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.util import arrayFromVTKMatrix, vtkMatrixFromArray

from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.scene.group import is_result
from organmotion.scene.space import Node, fill_image_data, flipped, grid_from_ras, transform_points
from organmotion.scene.waiting import keep_alive

TRANSFORM = "vtkMRMLTransformNode"
_POINTS_AT_ONCE = 20_000  # a warp that has to be inverted takes many microseconds for each


def set_forward(transform: Node, field: Field) -> Node:
    """Points, surfaces and glyphs under the node move by `field`."""
    transform.SetAndObserveTransformToParent(_grid_transform(field))
    return transform


def set_backward(transform: Node, field: Field) -> Node:
    """A volume under the node shows, at x, its value at x + field(x)."""
    transform.SetAndObserveTransformFromParent(_grid_transform(field))
    return transform


def resampling_field_of(transform: Node, grid: Grid) -> Field:
    """The node's from-parent direction: for a registration's result, fixed(x) ≈ moving(x + u(x)).

    A loaded field keeps its own grid, as its file would: beyond that it is unknown. Anything else is sampled on `grid`.
    """
    grid = _own_grid(transform) or grid
    from_world = vtk.vtkGeneralTransform()
    transform.GetTransformFromWorld(from_world)
    vectors_mm = np.empty((*grid.shape, 3), np.float32)
    n_rows = max(_POINTS_AT_ONCE // grid.shape[2], 1)
    for z, y in itertools.product(range(grid.shape[0]), range(0, grid.shape[1], n_rows)):
        box = slice(z, z + 1), slice(y, min(y + n_rows, grid.shape[1])), slice(None)
        points_ras = flipped(grid.crop(box).points_mm())
        vectors_mm[box] = flipped(transform_points(points_ras, from_world) - points_ras)
        keep_alive()
    return Field(vectors_mm, grid)


def _own_grid(transform: Node) -> Grid | None:
    if field := transform.GetTransformFromParentAs("vtkOrientedGridTransform", False):
        field.Update()  # only then does an inverse know that it is one
    if not field or field.GetInverseFlag() or transform.GetParentTransformNode() or is_result(transform):
        return None
    data, to_ras = field.GetDisplacementGrid(), np.eye(4)
    to_ras[:3, :3] = (
        arrayFromVTKMatrix(field.GetGridDirectionMatrix() or vtk.vtkMatrix4x4())[:3, :3] * data.GetSpacing()
    )
    to_ras[:3, 3] = data.GetOrigin() + to_ras[:3, :3] @ data.GetExtent()[::2]
    return grid_from_ras(data.GetDimensions(), to_ras)


def _grid_transform(field: Field) -> Any:
    # VTK repeats the outer voxels for ever, where nothing is known to move: so one layer that holds, then one of zeros.
    vectors = np.zeros((*np.add(field.grid.shape, 4), 3), np.float32)
    to_ras = flipped(np.ones((field.grid.size[0], 3))).astype(np.float32)  # for a whole row, which is much faster
    np.multiply(field.vectors_mm, to_ras, out=vectors[2:-2, 2:-2, 2:-2])
    for axis in range(3):
        planes = np.moveaxis(vectors, axis, 0)
        planes[1], planes[-2] = planes[2], planes[-3]
    data = fill_image_data(vtk.vtkImageData(), vectors)
    data.SetSpacing(field.grid.spacing_mm)
    data.SetOrigin(flipped(field.grid.to_mm((-2, -2, -2))))
    direction = np.eye(4)
    direction[:3, :3] = flipped(field.grid.axes.T).T
    transform = slicer.vtkOrientedGridTransform()
    transform.SetGridDirectionMatrix(vtkMatrixFromArray(direction))
    transform.SetDisplacementGridData(data)
    transform.SetInterpolationModeToLinear()
    return transform
