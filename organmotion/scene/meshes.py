"""Surfaces and lines for model nodes. Arguments are in LPS; the meshes are in RAS."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import vtk
from vtk.util import numpy_support

from organmotion.core.arrays import Array, bounding_box
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.scene.space import Node, fill_image_data, flipped, ijk_to_ras, vtk_points

MODEL = "vtkMRMLModelNode"
Mesh: TypeAlias = Any

_ARROW_EVERY_MM = 80.0


def tube_mesh(rings_mm: Array) -> Mesh:
    """The surface through rings of points, given as [ring, point around it, 3]."""
    corner = np.arange(rings_mm.shape[0] * rings_mm.shape[1]).reshape(rings_mm.shape[:2])
    beside = np.roll(corner, -1, axis=1)
    quads = np.stack([corner[:-1], beside[:-1], beside[1:], corner[1:]], axis=-1)
    cells = vtk.vtkCellArray()
    cells.SetData(4, numpy_support.numpy_to_vtkIdTypeArray(quads.ravel().astype(np.int64), deep=True))
    mesh = vtk.vtkPolyData()
    mesh.SetPoints(vtk_points(flipped(rings_mm)))
    mesh.SetPolys(cells)
    return _output(vtk.vtkPolyDataNormals(splitting=False, consistency=False), mesh)


def arrow_mesh(line_mm: Array, radius_mm: float) -> Mesh:
    """A wire along the points, with an arrowhead that ends at the last, and more on the way if it is long."""
    line = vtk.vtkLineSource()
    line.SetPoints(vtk_points(flipped(line_mm)))
    line.Update()
    wire = _output(vtk.vtkCleanPolyData(), line.output)
    parts = [_output(vtk.vtkTubeFilter(radius=radius_mm, number_of_sides=8), wire)]
    along_mm = np.r_[0, np.cumsum(np.linalg.norm(np.diff(line_mm, axis=0), axis=1))]
    for tip_mm in np.arange(along_mm[-1], 0.3 * min(along_mm[-1], _ARROW_EVERY_MM), -_ARROW_EVERY_MM):
        ends = [np.interp([tip_mm - 12 * radius_mm, tip_mm], along_mm, coordinate) for coordinate in line_mm.T]
        base, tip = flipped(np.transpose(ends))
        head = vtk.vtkConeSource(center=(base + tip) / 2, direction=tip - base, radius=4 * radius_mm, resolution=16)
        head.SetHeight(float(np.linalg.norm(tip - base)))
        head.Update()
        parts.append(_output(vtk.vtkPolyDataNormals(), head.output))
    return joined(parts)


def outline_mesh(lines_mm: Iterable[Array], normal: Array) -> Mesh:
    """Lines in a plane, as low walls across it: a slice cuts those cleanly, and may miss a line that lies in it."""
    return joined(tube_mesh(np.stack([line_mm - 3 * normal, line_mm + 3 * normal], axis=1)) for line_mm in lines_mm)


def mask_mesh(mask: Image) -> Mesh:
    """The smoothed boundary of a mask."""
    if (box := bounding_box(mask.array)) is None:
        return vtk.vtkPolyData()
    data = fill_image_data(vtk.vtkImageData(), np.pad(mask.array[box], 1))
    data.SetOrigin(-1, -1, -1)
    boundary = vtk.vtkDiscreteFlyingEdges3D(compute_normals=False, compute_scalars=False, compute_gradients=False)
    boundary.SetValue(0, 1)
    smoother = vtk.vtkWindowedSincPolyDataFilter(number_of_iterations=30, pass_band=0.02, normalize_coordinates=True)
    return _placed(_output(smoother, _output(boundary, data)), mask.grid.crop(box))


def level_mesh(image: Image, level: float) -> Mesh:
    """The isosurface of the image at this value."""
    surface = vtk.vtkFlyingEdges3D(compute_normals=False, compute_scalars=False)
    surface.SetValue(0, level)
    return _placed(_output(surface, fill_image_data(vtk.vtkImageData(), image.array)), image.grid)


def joined(meshes: Iterable[Mesh]) -> Mesh:
    append = vtk.vtkAppendPolyData()
    for mesh in meshes:
        append.AddInputData(mesh)
    return _output(append, vtk.vtkPolyData())


def vertices_mm(mesh: Mesh) -> Array:
    if not mesh.GetNumberOfPoints():
        return np.empty((0, 3))
    return flipped(numpy_support.vtk_to_numpy(mesh.GetPoints().GetData()))


def set_vertex_values(mesh: Mesh, name: str, values: Array) -> None:
    array = numpy_support.numpy_to_vtk(values.astype(np.float32), deep=True)
    array.SetName(name)
    mesh.GetPointData().AddArray(array)


def set_mesh(model: Node, mesh: Mesh) -> Node:
    """Fill a model of the scene. Returns its display node."""
    model.SetAndObservePolyData(mesh)
    model.CreateDefaultDisplayNodes()
    return model.GetDisplayNode()


def _placed(mesh_in_voxels: Mesh, grid: Grid) -> Mesh:
    place = vtk.vtkTransform()
    place.SetMatrix(ijk_to_ras(grid))
    placed = _output(vtk.vtkTransformPolyDataFilter(transform=place), mesh_in_voxels)
    return _output(vtk.vtkPolyDataNormals(splitting=False, auto_orient_normals=True), placed)


def _output(algorithm: Any, data: Any) -> Mesh:
    algorithm.AddInputDataObject(data)
    algorithm.Update()
    return algorithm.GetOutput()
