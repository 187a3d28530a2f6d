"""Detecting a DVF that is read with the wrong convention: the other direction, or flipped or swapped axes.

Each way to read it is a `Reading`, scored by its correlation with the true DVF. A correlation ignores how much of the
motion a registration found, so the mistake shows in a weak registration as clearly as in a good one.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.field import Field

DIRECTIONS = ("forward", "backward")
_AS_GIVEN = np.eye(3)
_MOST_POINTS = 20_000
_MOVES_MM = 0.5
_CLEARLY = 0.8  # a reading is clearly better if it leaves at most this share of the other's mismatch
_NEGLIGIBLE = 1e-3
# The least correlation at which a reading is reported. There are many rare ones, and one could fit by chance.
_COMMON, _RARE, _EXACT = 0.3, 0.6, 0.99


class Reading(NamedTuple):
    description: str
    correlation: float
    least: float = _COMMON


def opposite(direction: str) -> str:
    return DIRECTIONS[1 - DIRECTIONS.index(direction)]


def better_readings(
    field: Field,
    direction: str,
    truth: Field,
    other_phases: Iterable[tuple[int, Field]] = (),
    where: Mask | None = None,
) -> tuple[float, list[Reading]]:
    """The correlation of `field`, read in `direction`, with the true forward field; and the readings that beat it.

    Only those that are about as good as the best are returned, simplest first. `where` limits the voxels.
    """
    moving = np.flatnonzero((truth.magnitude().array > _MOVES_MM) & (True if where is None else where))
    if not moving.size:
        return 0, []
    chosen = np.random.default_rng(0).choice(moving, min(moving.size, _MOST_POINTS), replace=False)
    points_mm = truth.grid.to_mm(np.column_stack(np.unravel_index(chosen, truth.grid.shape)[::-1]))
    true_mm = truth.vectors_mm.reshape(-1, 3)[chosen]
    given, *others = _readings(field, direction, points_mm, true_mm)
    for phase, other in other_phases:
        where_mm, wanted_mm = _expected(direction, points_mm, other.at(points_mm, outside=0))
        others.append(
            Reading(f"as a field of phase {phase}", _correlation(_covariance(field.at(where_mm), wanted_mm)), _RARE)
        )
    better = [other for other in others if other.correlation >= other.least and _beats(other, given)]
    best = max(better, key=lambda reading: reading.correlation, default=given)
    return given.correlation, [reading for reading in better if not _beats(best, reading)]


def _beats(first: Reading, second: Reading) -> bool:
    return 1 - first.correlation + _NEGLIGIBLE < _CLEARLY * (1 - second.correlation)


def _readings(field: Field, direction: str, points_mm: Array, true_mm: Array) -> Iterator[Reading]:
    """The given reading comes first."""
    samples = {}
    for way in (direction, opposite(direction)):
        where_mm, wanted_mm = _expected(way, points_mm, true_mm)
        samples["" if way == direction else f"as a {way} field"] = _covariance(field.at(where_mm), wanted_mm)
    for (basis, matrix), flipped, (way, covariance) in itertools.product(
        _bases(field).items(), _subsets(), samples.items()
    ):
        least = _RARE if basis else _COMMON
        if way and len(flipped) == 3:
            least = _EXACT  # to first order, this is the given reading
        correlation = _correlation(covariance, matrix * _signs(flipped))
        yield Reading(_joined(way, basis, _flip_text(flipped)), correlation, least)

    where_mm, wanted_mm = _expected(direction, points_mm, true_mm)
    for mirrored in _subsets()[1:]:
        indices, last = field.grid.to_index(where_mm), np.array(field.grid.size) - 1
        values = field.at(field.grid.to_mm(np.where(_signs(mirrored) < 0, last - indices, indices)))
        covariance = _covariance(values, wanted_mm)
        text = f"with its voxels in reverse order along {' and '.join('ijk'[axis] for axis in mirrored)}"
        for flipped in _subsets():
            correlation = _correlation(covariance, np.diag(_signs(flipped)))
            yield Reading(_joined(text, _flip_text(flipped)), correlation, _RARE)


def _expected(direction: str, points_mm: Array, forward_mm: Array) -> tuple[Array, Array]:
    """The points at which a DVF of this direction is sampled, and the true vectors there."""
    return (points_mm, forward_mm) if direction == "forward" else (points_mm + forward_mm, -forward_mm)


def _bases(field: Field) -> dict[str, Array]:
    steps = field.grid.affine[:3, :3]
    return {
        "": _AS_GIVEN,
        "with its components in the order z, y, x": np.eye(3)[::-1],
        "with its components along the grid's own axes": field.grid.axes,
        "in voxels along the grid's own axes": steps,
        "in voxels along the grid's own axes, in the order k, j, i": steps[:, ::-1],
    }


def _subsets() -> list[tuple[int, ...]]:
    return [subset for size in range(4) for subset in itertools.combinations(range(3), size)]


def _signs(flipped: tuple[int, ...]) -> Array:
    return np.array([-1 if axis in flipped else 1 for axis in range(3)])


def _flip_text(flipped: tuple[int, ...]) -> str:
    if len(flipped) in (0, 3):
        return "with every vector negated" if flipped else ""
    return f"with {' and '.join('xyz'[axis] for axis in flipped)} flipped{' (RAS)' if flipped == (0, 1) else ''}"


def _joined(*parts: str) -> str:
    return " and ".join(filter(None, parts))


def _covariance(first: Array, second: Array) -> Array:
    """6 × 6, of the components of both sets of vectors.

    An unknown vector of the first set counts as zero, so that no reading gains by leaving the DVF's grid.
    """
    return np.cov(np.nan_to_num(first), second, rowvar=False, bias=True) if len(first) > 1 else np.zeros((6, 6))


def _correlation(covariance: Array, matrix: Array = _AS_GIVEN) -> float:
    """Of the first vectors, each multiplied by `matrix`, with the second."""
    variances = np.trace(matrix @ covariance[:3, :3] @ matrix.T), np.trace(covariance[3:, 3:])
    return float(np.trace(matrix @ covariance[:3, 3:]) / np.sqrt(np.prod(variances))) if min(variances) > 1e-8 else 0.0
