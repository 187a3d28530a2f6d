"""Drift and breathing together, as a Motion, and in a run folder. Reading and `PreviewMotion` need no numba."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.modes import Modes
from organmotion.core.motion import Motion
from organmotion.core.structures import Structures
from organmotion.io.fields import read_field, read_preview_field, write_field, write_preview_field
from organmotion.prediction.breathing import regress_fields
from organmotion.prediction.drift import WINDOW, DriftState, weighted_sum
from organmotion.runs.modes import read_modes, write_modes

_INVERTED_STATES = 12


def drift_then_breathing(drift: Field | None, breathing: Field) -> Field:
    """Drift is measured at exhale, so a point drifts first and breathes from there. `drift` covers part of the grid."""
    if drift is None:
        return breathing
    vectors_mm = breathing.vectors_mm.copy()
    later_mm = breathing.held_at(drift.grid.points_mm() + drift.vectors_mm)
    vectors_mm[breathing.grid.box_of(drift.grid) or ()] = drift.vectors_mm + later_mm
    return Field(vectors_mm, breathing.grid)


def to_last_voxels(coarse: Field) -> Field:
    """One more layer along each axis, since the last voxels of the scan lie beyond those that a coarse field keeps."""
    padded = np.pad(coarse.vectors_mm, ((0, 1), (0, 1), (0, 1), (0, 0)), "edge")
    return Field(padded, replace(coarse.grid, size=padded.shape[2::-1]))


@dataclass(frozen=True, eq=False)
class Parts:
    """Breathing modes with their weights, and the measured drift fields with theirs as [state, drift state]."""

    breathing: Modes
    drift_field: Callable[[int], Field]
    drift_weights: Array

    def drift(self, state: int) -> Field | None:
        used = np.flatnonzero(self.drift_weights[state])
        return weighted_sum([self.drift_field(number) for number in used.tolist()], self.drift_weights[state, used])

    def added(self, state: int) -> Field:
        """Quicker than one after the other, and within tenths of a millimetre of it."""
        total = self.breathing.field(state)
        if (drift := self.drift(state)) is not None:
            total.vectors_mm[total.grid.box_of(drift.grid) or ()] += drift.vectors_mm
        return total


@dataclass(frozen=True, eq=False)
class CombinedMotion(Motion):
    reference: Image
    structures: Structures
    times_s: Array
    parts: Parts

    def forward(self, state: int) -> Field:

        coarse = drift_then_breathing(self.parts.drift(state), self.parts.breathing.field(state))
        return to_last_voxels(coarse).zero_padded().on(self.reference.grid)

    def backward(self, state: int) -> Field:

        return self.forward(state).invert(check=False)


@dataclass(frozen=True, eq=False)
class PreviewMotion(Motion):
    reference: Image
    structures: Structures
    times_s: Array
    forward_parts: Parts
    backward_parts: Parts

    def forward(self, state: int) -> Field:
        return self.forward_parts.added(state)

    def backward(self, state: int) -> Field:
        """Back along the breath, and from there back along the drift."""
        breathing, drift = self.backward_parts.breathing.field(state), self.backward_parts.drift(state)
        if drift is None:
            return breathing
        grid = breathing.grid
        there = sitk.Warp(
            drift.to_sitk(),
            breathing.to_sitk(),
            sitk.sitkLinear,
            grid.size,
            grid.origin_mm,
            grid.spacing_mm,
            grid.direction,
        )
        return Field(breathing.vectors_mm + sitk.GetArrayViewFromImage(there), grid)


def write_drift_state(folder: Path, state: DriftState) -> None:

    _drift_path(folder, "forward", state.number).parent.mkdir(exist_ok=True)
    write_field(state.field, _drift_path(folder, "forward", state.number))
    write_preview_field(state.field.invert(check=False), _drift_path(folder, "backward", state.number))


def drift_reader(folder: Path, direction: str) -> Callable[[int], Field]:
    read = read_field if direction == "forward" else read_preview_field
    return lru_cache(WINDOW + 1)(lambda number: read(_drift_path(folder, direction, number)))


def write_parts(folder: Path, name: str, parts: Parts) -> None:
    """Beside the forward modes go backward ones for display: a quadratic in the depth, fitted to true inverses."""

    (folder / name).mkdir()
    modes, weights = parts.breathing, parts.breathing.weights
    write_modes(modes, folder / name / "forward")
    np.save(folder / name / "drift_weights.npy", parts.drift_weights)
    ranked = np.argsort(weights[:, 0])
    wanted_mm = np.linspace(weights[:, 0].min(), weights[:, 0].max(), _INVERTED_STATES)
    states = ranked[np.searchsorted(weights[ranked, 0], wanted_mm).clip(max=len(ranked) - 1)]
    terms = np.column_stack([weights, weights[:, 0] ** 2])
    vectors_mm = regress_fields([modes.field(state).invert(0.02, check=False) for state in states], terms[states])
    backward = replace(modes, vectors_mm=(vectors_mm,), weights=np.column_stack([np.ones(len(terms)), terms]))
    write_modes(backward, folder / name / "backward")


def read_parts(folder: Path, name: str, direction: str) -> Parts:
    drift_weights = np.load(folder / name / "drift_weights.npy", allow_pickle=False)
    return Parts(read_modes(folder / name / direction), drift_reader(folder, direction), drift_weights)


def _drift_path(folder: Path, direction: str, number: int) -> Path:
    return folder / "drift" / f"{direction}_{number:03}.nrrd"
