"""Lattices of control points, and the cubic B-spline between them."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.fields.separable import along_each
from organmotion.fields.shrink import centred_like, centred_positions

FADING_MM = 80


def control_lattice(grid: Grid, spacing_mm: Sequence[float]) -> Grid:
    """Control points that cover `grid`. One lies at its centre, so a lattice of twice the spacing nests in this."""
    size = [
        1 if count == 1 else 2 * math.ceil(count * voxel_mm / (2 * step_mm) - 1e-4) + 3
        for count, voxel_mm, step_mm in zip(grid.size, grid.spacing_mm, spacing_mm, strict=True)
    ]
    return centred_like(grid, size, spacing_mm)


@lru_cache(maxsize=128)
def spline_taps(n_samples: int, step: float, n_controls: int, offset: float = 0) -> tuple[Array, Array]:
    """Each sample's first control point and four weights. Samples are `step` control spacings apart.

    Their middle lies `offset` spacings from the lattice's.
    """
    if n_controls == 1:
        return np.zeros(n_samples, np.int64), np.tile(np.array([1, 0, 0, 0], np.float32), (n_samples, 1))
    places = centred_positions(n_samples, step) + (n_controls - 1) / 2 + offset
    first = np.clip(np.floor(places).astype(np.int64) - 1, 0, n_controls - 4)
    t = places - first - 1
    s = 1 - t
    weights = np.stack([s**3, 4 + t * t * (3 * t - 6), 4 + s * s * (3 * s - 6), t**3], axis=1) / 6
    return first, weights.astype(np.float32)


@lru_cache(maxsize=128)
def spline_basis(n_samples: int, step: float, n_controls: int, offset: float = 0) -> Array:
    """The weights of `spline_taps`, as a matrix [sample, control point]."""
    first, weights = spline_taps(n_samples, step, n_controls, offset)
    basis = np.zeros((n_samples, max(n_controls, 4)), np.float32)
    np.put_along_axis(basis, first[:, None] + np.arange(4), weights, axis=1)
    return np.ascontiguousarray(basis[:, :n_controls])


@lru_cache(maxsize=128)
def sampling(lattice: Grid, grid: Grid) -> list[tuple[int, float, int, float]]:
    """The arguments of `spline_taps` and `spline_basis` along x, y and z, for a grid with the lattice's axes."""
    offsets = (lattice.to_index(grid.centre_mm) - (np.array(lattice.size) - 1) / 2).round(9).tolist()
    return [(grid.size[i], grid.spacing_mm[i] / lattice.spacing_mm[i], lattice.size[i], offsets[i]) for i in range(3)]


def spline_bases(lattice: Grid, grid: Grid) -> list[Array]:
    return [spline_basis(*axis) for axis in sampling(lattice, grid)]


def affine_points_mm(to_moving: Array, lattice: Grid) -> Array:
    """The control points of a 4 × 4 matrix, as [z, y, x, 3] in LPS."""
    return lattice.points_mm() @ (to_moving[:3, :3] - np.eye(3)).T + to_moving[:3, 3]


def around(part: Grid, lattice: Grid) -> Grid:
    """A box that holds `part` and is centred on a control point, so that its own lattice lies within `lattice`."""
    middle = np.rint(index := lattice.to_index(part.centre_mm))
    extent_mm = np.multiply(part.size, part.spacing_mm) + 2 * np.abs(middle - index) * lattice.spacing_mm
    size = np.minimum(part.size, 2)
    return centred_like(Grid((1, 1, 1), 3 * [1], lattice.to_mm(middle), lattice.axes), size.tolist(), extent_mm / size)


def extended(values: Array, part: Grid, whole: Grid, x_axis: int = -1) -> Array:
    """Displacements on a `part` of a grid or lattice, on all of it. Beyond the part they fade to zero."""
    matrices, firsts = [], np.rint(whole.to_index(part.origin_mm)).astype(int)
    for first, count, n_all, step_mm in zip(firsts, part.size, whole.size, whole.spacing_mm, strict=True):
        wanted = np.arange(n_all) - first
        nearest = wanted.clip(0, count - 1)
        fading = 0.5 + 0.5 * np.cos(np.pi * np.minimum(abs(wanted - nearest) * step_mm / FADING_MM, 1))
        matrices.append((np.eye(count)[nearest] * fading[:, None]).astype(np.float32))
    return along_each(matrices, values, x_axis)


def transfer(points: Array, source: Grid, target: Grid) -> Array:
    """The control points [..., z, y, x] of the nearest spline on `target`; the very same spline if that is finer."""
    if source == target:
        return points
    ratios = np.divide(target.spacing_mm, source.spacing_mm)
    return along_each([_transfer_matrix(*axis) for axis in zip(source.size, target.size, ratios, strict=True)], points)


@lru_cache(maxsize=128)
def _transfer_matrix(n_source: int, n_target: int, ratio: float) -> Array:
    if n_source == 1:
        return np.ones((1, 1), np.float32)
    n_samples = 4 * max(n_source, n_target)
    step = min(n_source - 3, (n_target - 3) * ratio) / (n_samples - 1)
    source = spline_basis(n_samples, step, n_source).astype(float)
    target = spline_basis(n_samples, step / ratio, n_target).astype(float)
    # A coarser lattice reaches further than the finer one, and goes on straight there.
    curvature = np.diff(np.eye(n_target), 2, axis=0) * (0.1 if ratio > 1 else 0)
    return np.linalg.solve(target.T @ target + curvature.T @ curvature, target.T @ source).astype(np.float32)
