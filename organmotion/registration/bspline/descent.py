"""Fitting control points to the levels of a pyramid, from coarse to fine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.fields.separable import along_each
from organmotion.registration.bspline.lattice import affine_points_mm, extended, spline_bases, transfer
from organmotion.registration.bspline.lbfgs import minimise
from organmotion.registration.bspline.level import Level, Mismatch
from organmotion.registration.bspline.metrics import agreement
from organmotion.registration.bspline.penalties import Penalties
from organmotion.registration.bspline.settings import BSplineSettings

_LEAST_GAIN, _LEAST_COARSE_GAIN, _SETTLED_VOXELS = 0.008, 0.003, 0.01


@dataclass(frozen=True, eq=False)
class Spline:
    """Control points [region, component, z, y, x], in mm along the axes of their lattice."""

    points: Array
    lattice: Grid

    @classmethod
    def in_patient_space(cls, points_mm: Array, lattice: Grid) -> "Spline":
        """The spline of control points that are displacements in LPS, as [region, z, y, x, 3]."""
        to_axes = np.linalg.pinv(lattice.axes[:, : 2 if lattice.size[2] == 1 else 3])
        return cls(np.ascontiguousarray(np.moveaxis(points_mm @ to_axes.T, -1, 1), np.float32), lattice)

    @classmethod
    def of(cls, to_moving: Array, lattice: Grid) -> "Spline":
        return cls.in_patient_space(affine_points_mm(to_moving, lattice)[None], lattice)

    def crop(self, part: Grid) -> "Spline":
        """The same spline on `part`, a lattice whose control points coincide with its own."""
        return Spline(extended(self.points, self.lattice, part), part)

    def points_on(self, lattice: Grid) -> Array:
        return transfer(self.points, self.lattice, lattice)

    def on(self, grid: Grid, region: int = 0) -> Array:
        """One region's displacements [component, z, y, x], along the axes that `grid` shares with the lattice."""
        return along_each(spline_bases(self.lattice, grid), self.points[region])

    def similarity(self, level: Level) -> float:
        """The mean squared local correlation, from 0 to 1. SSD is named only because it is the cheapest to set up."""
        mismatch = Mismatch(replace(level, lattice=self.lattice, guides=()), BSplineSettings(metric="ssd"), self.points)
        return agreement(mismatch.target, mismatch.warped(self.points))


def field_of(vectors_mm: Array, grid: Grid) -> Field:
    """The DVF of displacements [component, z, y, x] along the grid's axes."""
    return Field(np.moveaxis(vectors_mm, 0, -1) @ grid.axes[:, : len(vectors_mm)].T.astype(np.float32), grid)


def fit_spline(
    levels: Sequence[Level],
    penalties: Sequence[Penalties],
    settings: BSplineSettings,
    start: Spline | None = None,
    advance: Callable[[float], None] = lambda share_done: None,
    least_gain: float = _LEAST_GAIN,
) -> Spline:
    """Fit the control points at each level, from the last, which is the coarsest, to the first.

    The finest stops once a step lowers the cost by less than `least_gain` of its fall so far.
    """
    spline = start or Spline(levels[-1].at_rest(), levels[-1].lattice)
    work = np.cumsum([0] + [level.fixed.grid.n_voxels for level in levels[::-1]])
    for index, (before, after) in zip(reversed(range(len(levels))), pairwise(work / work[-1]), strict=True):
        level = levels[index]
        points = spline.points_on(level.lattice)
        points = minimise(
            partial(_cost, Mismatch(level, settings, points), penalties[index]),
            points,
            iterations=settings.iterations,
            least_gain=_LEAST_COARSE_GAIN if level.coarse else least_gain,
            longest_step=2 * level.voxel_mm,
            shortest_step=_SETTLED_VOXELS * level.voxel_mm,
            precondition=penalties[index].preconditioned,
            on_iteration=partial(_advance_between, advance, float(before), float(after)),
        )
        spline = Spline(points, level.lattice)
    return spline


def _advance_between(advance: Callable[[float], None], before: float, after: float, share: float) -> None:
    advance(before + share * (after - before))


def _cost(mismatch: Mismatch, penalties: Penalties, points: Array) -> tuple[float, Array]:
    value, gradient = mismatch(points)
    return value + penalties.add_to(gradient, points), gradient
