"""Checking the very DVFs that make the images for folds, and lowering the motion where there are any."""

from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.progress import Progress
from organmotion.fields.jacobian import least_corner_jacobians
from organmotion.runs.formats import PREVIEW_FIELD
from organmotion.runs.scratch import OnDisk
from organmotion.twin.motion import limits
from organmotion.twin.motion.phases import TwinMotion, compose_locally
from organmotion.twin.result import PREVIEW_STEP, ChangeRow, MotionRow
from organmotion.twin.statistics import change_rows, motion_rows

_LEAST_JACOBIAN = 0.02
_MOST_RESIDUAL_MM = 0.02
_MOST_REPAIRS = 8


class CheckedPhases(NamedTuple):
    """Inverting a DVF is slow, so the pass that checks the phases also makes their statistics and previews."""

    rows: list[MotionRow]
    changes: list[ChangeRow]
    least_jacobian: float
    folded: Mask
    preview_backward: OnDisk[int, Field]
    preview_forward: OnDisk[int, Field]


def remove_folds(
    motion: TwinMotion, organs: dict[str, Mask], most_mm: Array, gain: Array, progress: Progress
) -> CheckedPhases:
    """Scale the gut's modes, and their `gain`, in place until no phase folds."""
    for _ in range(_MOST_REPAIRS):
        phases = _check_phases(motion, organs, progress)
        if not phases.folded.any():
            return phases
        damping = limits.local_damping(phases.folded, 0.7)
        limits.scale_modes(motion.modes, damping)
        gain *= damping * limits.limit_strain(motion.modes, damping < 1, most_mm)
    raise InputError("These waves fold on the scan's voxels. Lower their amplitude, or use thinner slices.")


def _check_phases(motion: TwinMotion, organs: dict[str, Mask], progress: Progress) -> CheckedPhases:
    scan, modes, times_s = motion.reference.grid, motion.modes, motion.times_s
    rows, changes, least, folded = [], [], np.inf, np.zeros(modes.grid.shape, bool)
    backwards, forwards = OnDisk[int, Field](PREVIEW_FIELD), OnDisk[int, Field](PREVIEW_FIELD)
    voxels = {kind: np.flatnonzero(inside) for kind, inside in organs.items()}
    for phase in progress.steps(range(len(times_s))):
        gut = modes.field(phase)
        gut_backward = gut.invert(check=False)
        if (carrier := motion.carrier(phase)) is None:
            rows += motion_rows(phase, times_s[phase], gut, voxels, scan)
            backwards[phase] = gut_backward.crop((slice(None, None, PREVIEW_STEP),) * 3)
        else:
            carried = carrier.invert(check=False)
            forwards[phase] = everywhere = compose_locally(gut.zero_padded().on(carried.grid), carried)
            backwards[phase] = compose_locally(carrier, gut_backward)
            *of_organs, _ = motion_rows(phase, times_s[phase], near := compose_locally(gut, carried), voxels, scan)
            changes += change_rows(phase, near, organs) if motion.daily else []
            rows += of_organs + motion_rows(phase, times_s[phase], everywhere, {}, scan)
        backward = motion.backward(phase, gut_backward)
        jacobians = least_corner_jacobians(backward)
        least = min(least, lowest := float(jacobians.min()))
        if lowest < _LEAST_JACOBIAN:
            cells_mm = backward.grid.to_mm(np.argwhere(jacobians < _LEAST_JACOBIAN)[:, ::-1] + 0.5)
            sources = np.rint(modes.grid.to_index(cells_mm + backward.at(cells_mm))).astype(int)
            folded[tuple(np.clip(sources, 0, np.array(modes.grid.size) - 1).T[::-1])] = True
        if gut_backward.residual_mm > _MOST_RESIDUAL_MM:
            folded |= gut_backward.compose(gut.zero_padded()).magnitude().array > _MOST_RESIDUAL_MM
    return CheckedPhases(rows, changes, least, folded, backwards, forwards)
