"""Remove the folds from a spline. Control points are [component, z, y, x], in mm along the lattice's axes."""

import numpy as np

from organmotion.core.arrays import Array, Box, Mask, bounding_box
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.fields.separable import along_each
from organmotion.registration.bspline.lattice import spline_bases

_LEAST_JACOBIAN = 0.02
_SMOOTHING_PASSES = 40


def unfolded(points: Array, lattice: Grid, grid: Grid) -> Array:
    """The control points, smoothed around any cell of `grid` that folds at one of its corners."""
    bases = spline_bases(lattice, grid)
    suspects = _suspects(points, lattice)
    passes = 0
    while (at_fault := _at_fault(points, bases, grid, suspects)).any():
        passes += 1
        if passes <= _SMOOTHING_PASSES:
            points, suspects = np.where(at_fault, _smoothed(points), points), at_fault
        else:  # this ends, since a mere shift cannot fold
            points = 0.8 * points + 0.2 * points.mean(axis=(1, 2, 3), keepdims=True)
            suspects = _suspects(points, lattice)
    return points


def _suspects(points: Array, lattice: Grid) -> Mask:
    """The control points near which a fold is possible.

    Each column of the Jacobian is an average of the lattice's nearby edges along that axis. If every edge still runs
    mostly along its own axis, the matrix is diagonally dominant and its determinant is positive.
    """
    suspects = np.zeros(lattice.shape, bool)
    for axis in range(len(points)):
        edges = np.diff(points, axis=3 - axis)
        edges[axis] += lattice.spacing_mm[axis]
        bent = 2 * edges[axis] - np.abs(edges).sum(axis=0) < 0.1 * lattice.spacing_mm[axis]
        suspects[tuple(map(slice, bent.shape))] |= bent
    return suspects


def _at_fault(points: Array, bases: list[Array], grid: Grid, suspects: Mask) -> Mask:
    """The control points that carry a folded cell, looking only where the suspects reach."""
    near = bounding_box(suspects)
    if near is None or not all(len(reached) for reached in _reach(bases, near)):
        return np.zeros_like(suspects)
    from organmotion.fields.jacobian import least_corner_jacobians  # most fields never come here

    rows = [
        basis[max(reach[0] - 1, 0) : reach[-1] + 2] for basis, reach in zip(bases, _reach(bases, near), strict=True)
    ]
    vectors = np.zeros((*points.shape[1:], 3), np.float32)
    vectors[..., : len(points)] = np.moveaxis(points, 0, -1)
    field = Field(along_each(rows, vectors, x_axis=-2), Grid([len(part) for part in rows], grid.spacing_mm))
    folded = least_corner_jacobians(field) < _LEAST_JACOBIAN
    if not folded.any():
        return np.zeros_like(suspects)
    carriers = [(part[: max(len(part) - 1, 1)] + part[min(1, len(part) - 1) :]).T for part in rows]
    return along_each([(part > 0.1).astype(np.float32) for part in carriers], folded.astype(np.float32)) > 0


def _reach(bases: list[Array], controls: Box) -> list[Array]:
    """The voxels along x, y and z that a box of control points moves."""
    return [np.flatnonzero(basis[:, part].any(axis=1)) for basis, part in zip(bases, controls[::-1], strict=True)]


def _smoothed(points: Array) -> Array:
    """Each point drawn towards its neighbours."""
    matrices = []
    for count in points.shape[:0:-1]:
        steps = np.diff(np.eye(count, dtype=np.float32), axis=0)
        matrices.append(np.eye(count, dtype=np.float32) - steps.T @ steps / 8)
    return along_each(matrices, points)
