"""How well two scans' edges line up: as they lie, and at every shift at once by Fourier transforms.

Edges are compared by direction alone (normalised gradient fields), so the scans may be of any two modalities, and
shading does not matter. The agreement is 1 for the same edges and 0 for unrelated ones.
"""

import itertools

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.shrink import centred_like
from organmotion.registration.bspline.lattice import control_lattice
from organmotion.registration.bspline.level import Level
from organmotion.registration.scan import Scan

_LEAST_OVERLAP = 0.15
_FAINTEST_EDGE = 0.004
"""A step between voxels, as a share of the intensity range."""


def directions(values: Array, weights: Array, grid: Grid) -> Array:
    """Each edge's direction n as the entries of n nᵀ less its trace, which is the same for −n: [entry, z, y, x]."""
    n_axes = 2 if grid.size[2] == 1 else 3
    slopes = [
        np.gradient(values, axis=2 - axis) * np.float32(grid.spacing_mm[0] / grid.spacing_mm[axis])
        for axis in range(n_axes)
    ]
    squares = [slope * slope for slope in slopes]
    size = np.sum(squares, axis=0)
    usual = float(np.median(size[weights > 0.5])) if (weights > 0.5).any() else 0
    scale = weights / (size + np.float32(usual + _FAINTEST_EDGE**2))
    entries = [np.float32(2) * a * b for a, b in itertools.combinations(slopes, 2)] + [squares[0] - squares[1]]
    if n_axes == 3:
        entries.append((squares[0] + squares[1] - 2 * squares[2]) * np.float32(3**-0.5))
    return np.stack(entries) * scale


def agreement_of(fixed: Array, warped: Array, weights: Array, grid: Grid) -> float:
    """Of two images on one grid."""
    first, second = (directions(values, weights, grid) for values in (fixed, warped))
    return float(np.vdot(first, second) / np.sqrt(np.vdot(first, first) * np.vdot(second, second) + 1e-12))


def resampled(scan: Scan, grid: Grid) -> tuple[Array, Array]:
    """The scan on `grid`, going on as at its border, and how much each voxel counts."""
    blank = Scan(Image(np.zeros(grid.shape, np.float32), grid), None, 0, 1)
    level = Level(blank, scan, control_lattice(grid, np.multiply(grid.size, grid.spacing_mm).tolist()), coarse=False)
    rest = level.at_rest()[0]
    return level.warped(rest), level.in_view(rest, blank.weights)


def best_shifts(fixed: Scan, weights: Array, moving: Scan, count: int) -> list[Array]:
    """The displacements, in LPS mm and whole voxels, at which the edges agree best. The best comes first."""
    canvas = _covering(moving.grid, fixed.grid)
    values, in_view = resampled(moving, canvas)
    shape = [1 if a == 1 else 8 * ((a + b + 6) // 8) for a, b in zip(fixed.grid.shape, canvas.shape, strict=True)]
    first, second = directions(fixed.image.array, weights, fixed.grid), directions(values, in_view, canvas)

    def spectrum(array: Array) -> Array:
        return np.fft.rfftn(array, shape, (-3, -2, -1))

    def summed(fixed_part: Array, moving_part: Array) -> Array:
        """The sum of their product over the overlap, at each shift."""
        return np.fft.irfftn((spectrum(fixed_part).conj() * spectrum(moving_part)).sum(axis=0), shape, (0, 1, 2))

    own, theirs = ((part * part).sum(axis=0, keepdims=True) for part in (first, second))
    in_overlap = summed(own, in_view[None]).clip(0) * summed(weights[None], theirs).clip(0)
    # By chance, a small overlap agrees better than a large one. So the agreement is weighed by the overlap's size.
    overlap = np.sqrt(in_overlap) / max(min(own.sum(), theirs.sum()), 1e-6)
    scores = summed(first, second) / (in_overlap + 1e-6) ** 0.25 * (overlap > _LEAST_OVERLAP)
    shifts_mm = []
    for _ in range(count):
        peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
        scores[np.ix_(*[(centre + np.arange(-2, 3)) % size for centre, size in zip(peak, shape, strict=True)])] = -1
        index = np.where(peak < canvas.shape, peak, peak - shape)  # where the fixed image's first voxel lands
        shifts_mm.append(canvas.to_mm(index[::-1]) - fixed.grid.origin_mm)
    return shifts_mm


def _covering(moving: Grid, fixed: Grid) -> Grid:
    """A grid with the axes and spacing of `fixed`, around `moving`."""
    extent = np.abs(fixed.inverse_affine[:3, :3] @ moving.affine[:3, :3]) @ moving.size
    size = np.where(np.array(fixed.size) == 1, 1, np.maximum(np.rint(extent), 2)).astype(int)
    around = centred_like(fixed, size.tolist(), fixed.spacing_mm)
    offset = fixed.inverse_affine[:3, :3] @ (moving.centre_mm - fixed.centre_mm) * (size > 1)
    return Grid(size, fixed.spacing_mm, around.origin_mm + fixed.affine[:3, :3] @ offset, fixed.axes)
