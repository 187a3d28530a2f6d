"""Forecasts against the retrospective measurement, beside hold-last and no prediction. It knows no k-space."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array, bounding_box
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.evaluation.errors import RmseMap
from organmotion.evaluation.surfaces import Surface, distances_mm, surface_of
from organmotion.prediction.gating import POINT_STEP, Gate
from organmotion.prediction.model import MotionModel
from organmotion.prediction.motion import Parts

HEATMAP_STATES = 60
_BREATHING_STATES, _DRIFT_STATES = 20, 4
_DISCS, _DICE_POINTS = 1500, 3000
_STATES_AT_ONCE = 200


class Row(NamedTuple):
    method: str
    motion: str
    structure: str
    metric: str
    value: float


@dataclass(frozen=True, eq=False)
class Tracks:
    """How far each structure's centroid has moved, as [state, structure, 3], and whether the gate admits the target."""

    breathing_mm: Array
    drift_mm: Array
    admitted: Array

    @property
    def all_mm(self) -> Array:
        return self.breathing_mm + self.drift_mm


def follow(model: MotionModel, parts: Parts, gate: Gate | None) -> Tracks:
    markers, weights = model.markers, parts.breathing.weights
    target = markers.span(model.settings.target, POINT_STEP) if model.settings.target else slice(0)
    breathing = replace(model.breathing, vectors_mm=parts.breathing.vectors_mm[0])
    breathing_mm, drift_mm = np.zeros((2, len(weights), len(markers.names), 3))
    admitted = np.zeros(len(weights), bool)
    used_by_state = [tuple(np.flatnonzero(row).tolist()) for row in parts.drift_weights]
    at_markers: dict[int, Array] = {}
    for used in dict.fromkeys(used_by_state):
        at_markers = {
            n: at_markers[n] if n in at_markers else parts.drift_field(n).at(markers.points_mm, outside=0) for n in used
        }
        drifts_mm = np.array(list(at_markers.values())).reshape(-1, *markers.points_mm.shape)
        modes_mm = breathing.at(markers.points_mm + drifts_mm[-1:].sum(axis=0))
        states = np.flatnonzero([each == used for each in used_by_state])
        for own in np.array_split(states, len(states) // _STATES_AT_ONCE + 1):
            drift_weights = parts.drift_weights[np.ix_(own, np.array(used, int))]
            breathing_mm[own] = np.tensordot(weights[own], markers.means(modes_mm), 1)
            drift_mm[own] = np.tensordot(drift_weights, markers.means(drifts_mm), 1)
            if gate:
                points_mm = markers.points_mm[target] + np.tensordot(weights[own], modes_mm[:, target], 1)
                points_mm += np.tensordot(drift_weights, drifts_mm[:, target], 1)
                admitted[own] = gate.admits(gate.outside_percent(points_mm))
    return Tracks(breathing_mm, drift_mm, admitted)


def centroid_rows(method: str, motion: str, structure: str, errors_mm: Array) -> Iterator[Row]:
    """`errors_mm` is [state, 3]."""
    if len(errors_mm):
        distances = np.linalg.norm(errors_mm, axis=1)
        values = {"centroid_mean_mm": distances.mean(), "centroid_p95_mm": np.percentile(distances, 95)}
        medians = zip(("lr", "ap", "si"), np.median(np.abs(errors_mm), axis=0), strict=True)
        values |= {f"centroid_median_{axis}_mm": median for axis, median in medians}
        yield from (Row(method, motion, structure, metric, float(value)) for metric, value in values.items())


def contour_rows(model: MotionModel, parts: Mapping[str, Parts], motion: str, states: Array) -> Iterator[Row]:
    """Of the target for breathing, and of the gut for drift, as means over a few of `states`."""
    roles, is_drift = model.settings, motion == "drift"
    if not len(states):
        return
    contours = {name: _Contour(model.structures.mask(name)) for name in (roles.gi if is_drift else [roles.leading])}
    scores: dict[tuple[str, str], list[dict[str, float]]] = {}
    for state in evenly(states, _DRIFT_STATES if is_drift else _BREATHING_STATES):
        fields = {method: own.drift(state) if is_drift else own.breathing.field(state) for method, own in parts.items()}
        measured = fields.pop("measured")
        for name, contour in contours.items():
            for method, found in contour.compare(fields | {"none": None}, measured).items():
                scores.setdefault((method, name), []).append(found)
    for (method, name), rows in scores.items():
        yield from (Row(method, motion, name, key, float(np.mean([row[key] for row in rows]))) for key in rows[0])


def rmse_maps(parts: Mapping[str, Parts], states: Array) -> dict[str, Image]:
    grid = parts["measured"].breathing.grid
    maps = {method: RmseMap(grid) for method in ("forecast", "hold-last", "none")}
    for state in states.tolist():
        measured_mm = parts["measured"].added(state).vectors_mm
        for method, gathered in maps.items():
            estimate_mm = parts[method].added(state).vectors_mm if method in parts else 0
            gathered.add(Field(estimate_mm - measured_mm, grid).magnitude())
    return {method: gathered.result() for method, gathered in maps.items()}


def evenly(states: Array, most: int) -> Array:
    """One from each of `most` equal stretches, at random so as not to beat with the breath."""
    rng = np.random.default_rng(0)
    return np.array([rng.choice(part) for part in np.array_split(states, min(most, len(states)))])


class _Contour:
    """A structure's sub-voxel surface, and points that fill it."""

    def __init__(self, mask: Image) -> None:
        near = mask.crop(bounding_box(mask.array, 3) or ())
        self._fullness = Image(near.array.astype(np.float32), near.grid)
        self._surface = surface_of(self._fullness)
        rng = np.random.default_rng(0)
        indices = rng.choice(np.argwhere(near.array), _DICE_POINTS)[:, ::-1] + rng.uniform(-0.5, 0.5, (_DICE_POINTS, 3))
        points_mm = near.grid.to_mm(indices)
        self._inside_mm = points_mm[self._fullness.at(points_mm) >= 0.5]

    def compare(self, estimates: Mapping[str, Field | None], measured: Field | None) -> dict[str, dict[str, float]]:
        if self._surface is None:
            return {}
        truth, found = _moved(self._surface, measured), {}
        for method, field in estimates.items():
            surface = _moved(self._surface, field)
            ways = [
                (distances_mm(_thinned(a), b), _thinned(a).areas_mm2) for a, b in ((surface, truth), (truth, surface))
            ]
            found[method] = {
                "hd95_mm": max(np.percentile(d, 95, weights=areas, method="inverted_cdf") for d, areas in ways),
                "mean_distance_mm": float(np.mean([np.average(d, weights=areas) for d, areas in ways])),
                "dice": 2 / (1 / self._share_within(field, measured) + 1 / self._share_within(measured, field)),
            }
        return found

    def _share_within(self, first: Field | None, second: Field | None) -> float:
        """Of the structure as `first` moves it, within the structure as `second` does."""
        there_mm = origins_mm = self._inside_mm + (first.held_at(self._inside_mm) if first else 0)
        for _ in range(5 if second else 0):
            origins_mm = there_mm - second.held_at(origins_mm)  # type: ignore[union-attr]
        return max(float(np.mean(self._fullness.at(origins_mm) >= 0.5)), 1e-9)


def _moved(surface: Surface, field: Field | None) -> Surface:
    """The discs keep their normals and areas: these fields turn them by a few degrees at most."""
    return replace(surface, points_mm=surface.points_mm + field.held_at(surface.points_mm)) if field else surface


def _thinned(surface: Surface) -> Surface:
    step = max(len(surface.points_mm) // _DISCS, 1)
    return Surface(surface.points_mm[::step], surface.normals[::step], surface.areas_mm2[::step])
