"""How well two scans' edges line up: as they lie, and at every shift at once by Fourier transforms.

Edges are compared by direction alone (normalised gradient fields), so the scans may be of any two modalities, and
shading does not matter. The agreement is 1 for the same edges and 0 for unrelated ones.
"""

import itertools
import math

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.shrink import centred_like
from organmotion.registration.bspline.lattice import control_lattice
from organmotion.registration.bspline.level import Level
from organmotion.registration.scan import WorkingImage

_AXES = (1, 2, 3)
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
    some = size[weights > 0.5]
    usual = float(np.median(some[:: len(some) // 20_000 + 1])) if len(some) else 0
    scale = weights / (size + np.float32(usual + _FAINTEST_EDGE**2))
    entries = [np.float32(2) * a * b for a, b in itertools.combinations(slopes, 2)] + [squares[0] - squares[1]]
    if n_axes == 3:
        entries.append((squares[0] + squares[1] - 2 * squares[2]) * np.float32(3**-0.5))
    return np.stack(entries) * scale


def agreement_of(fixed: Array, warped: Array, weights: Array, grid: Grid) -> float:
    """The correlation of the edge directions of two images on one grid."""
    first, second = (directions(values, weights, grid) for values in (fixed, warped))
    return float(np.vdot(first, second) / np.sqrt(np.vdot(first, first) * np.vdot(second, second) + 1e-12))


def resampled(scan: WorkingImage, grid: Grid) -> tuple[Array, Array]:
    """The scan on `grid`, with its border values repeated outside, and each voxel's weight: 0 out of view."""
    blank = WorkingImage(Image(np.zeros(grid.shape, np.float32), grid), None, 0, 1)
    level = Level(blank, scan, control_lattice(grid, np.multiply(grid.size, grid.spacing_mm).tolist()), coarse=False)
    rest = level.at_rest()[0]
    return level.warped(rest), level.in_view(rest, blank.weights)


class ShiftSearch:
    """Scores every shift against one fixed scan, whose voxels count by `weights`. It keeps its Fourier transforms."""

    def __init__(self, fixed: WorkingImage, weights: Array) -> None:
        self._grid, self._channels = fixed.grid, _channels(fixed.image.array, weights, fixed.grid)
        self._spectra: dict[tuple[int, ...], Array] = {}

    def best(self, moving: WorkingImage, count: int) -> list[Array]:
        """The displacements, in LPS mm and whole voxels, at which the edges agree best. The best comes first."""
        canvas = _covering(moving.grid, self._grid)
        # A shift that wraps around leaves less than the least overlap, on either side.
        sizes = zip(self._grid.shape, canvas.shape, strict=True)
        shape = tuple(1 if a == 1 else 8 * math.ceil((a + b - _LEAST_OVERLAP * min(a, b)) / 8) for a, b in sizes)
        if shape not in self._spectra:
            self._spectra[shape] = np.fft.rfftn(self._channels, shape, _AXES).conj()
        channels = _channels(*resampled(moving, canvas), canvas)
        own, theirs = self._spectra[shape], np.fft.rfftn(channels, shape, _AXES)
        products = np.stack([own[0] * theirs[1], own[1] * theirs[0], (own[2:] * theirs[2:]).sum(axis=0)])
        moving_power, fixed_power, agreement = np.fft.irfftn(products, shape, _AXES)  # in the overlap, at each shift
        power = np.sqrt(fixed_power.clip(1e-3) * moving_power.clip(1e-3))
        # By chance, a small overlap agrees better than a large one. So the agreement is weighed by the overlap's size.
        scores = agreement / np.sqrt(power) * (power > _LEAST_OVERLAP * min(self._channels[1].sum(), channels[1].sum()))
        shifts_mm = []
        for _ in range(count):
            peak = np.array(np.unravel_index(scores.argmax(), shape))
            scores[np.ix_(*[(centre + np.arange(-2, 3)) % size for centre, size in zip(peak, shape, strict=True)])] = -1
            wraps = 2 * peak > np.add(canvas.shape, shape) - self._grid.shape
            index = np.where(wraps, peak - shape, peak)  # where the fixed image's first voxel lands
            shifts_mm.append(canvas.to_mm(index[::-1]) - self._grid.origin_mm)
        return shifts_mm


def _channels(values: Array, weights: Array, grid: Grid) -> Array:
    """The weights, the edges' power, and their directions."""
    entries = directions(values, weights, grid)
    return np.concatenate([[weights, (entries * entries).sum(axis=0)], entries], dtype=np.float32)


def _covering(moving: Grid, fixed: Grid) -> Grid:
    """A grid with the axes and spacing of `fixed`, around `moving`."""
    extent = np.abs(fixed.inverse_affine[:3, :3] @ moving.affine[:3, :3]) @ moving.size
    size = np.where(np.array(fixed.size) == 1, 1, np.maximum(np.rint(extent), 2)).astype(int)
    around = centred_like(fixed, size.tolist(), fixed.spacing_mm)
    offset = fixed.inverse_affine[:3, :3] @ (moving.centre_mm - fixed.centre_mm) * (size > 1)
    return Grid(size, fixed.spacing_mm, around.origin_mm + fixed.affine[:3, :3] @ offset, fixed.axes)
