"""Building a twin: the paper's steps b to g."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from organmotion.anatomy.gi_organs import check_scan
from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.fields.jacobian import least_corner_jacobians
from organmotion.twin.extras import BAG
from organmotion.twin.geometry.lumen import Lumen
from organmotion.twin.geometry.tract import Tract, fit_tract
from organmotion.twin.motion import limits, voxelise
from organmotion.twin.motion.bag import with_bag
from organmotion.twin.motion.breathing import BreathSource, breathing_modes
from organmotion.twin.motion.held import freedom
from organmotion.twin.motion.phases import TwinMotion, followed_by
from organmotion.twin.settings import TwinSettings
from organmotion.twin.statistics import AmplitudeRow, MotionRow, amplitude_rows, motion_rows

_MOST_OVERSHOOT = 1.2
_NEGLIGIBLE_MM = 0.5
_LEAST_JACOBIAN = 0.02
_MOST_RESIDUAL_MM = 0.02
_MOST_REPAIRS = 8
OnPhase: TypeAlias = Callable[[int, Field, Field | None], None]
"""Is given each phase's backward field on a coarse grid while it is at hand, and the forward one if it breathes."""


@dataclass(frozen=True, eq=False)
class Twin:
    settings: TwinSettings
    motion: TwinMotion
    tracts: dict[str, Tract]
    statistics: list[MotionRow]
    amplitudes: list[AmplitudeRow]
    peak: Image
    """Each voxel's largest displacement over the phases, in mm."""
    least_jacobian: float
    volumes_cm3: dict[str, float]


def build(
    scan: Image,
    structures: Structures,
    settings: TwinSettings,
    progress: Progress,
    on_phase: OnPhase = lambda phase, backward, forward: None,
    breath_source: BreathSource = None,
) -> Twin:
    check_scan(scan)
    structures = structures.on(scan.grid)
    if any(np.array_equal(scan.array, layer) for layer in structures.layers):
        progress.warn("The image is the label map itself, so it has no texture to register. Give the CT or MR scan.")
    segments = [structures.find(name) for name in settings.segments.values()]
    if len(set(segments)) < len(segments):
        raise InputError("Two organs name the same segment. Give a mask of stomach and duodenum as the stomach alone.")
    kinds, waves = [organ.kind for organ in settings.organs], [organ.wave for organ in settings.organs]

    with progress.stage("Fitting the surfaces", until=0.2):
        masks, tracts = [structures.mask(segment) for segment in segments], []
        for organ, segment, mask in progress.steps(list(zip(settings.organs, segments, masks, strict=False))):
            tracts.append(fit_tract(Lumen(mask, segment.name), organ))
        times_s = _phase_times(settings, tracts, progress)

    with progress.stage("Voxelising the waves", until=0.4):
        points_mm = [tract.lumen.points_mm for tract in tracts]
        points_mm += [scan.grid.points_mm(mask.array) for mask in masks[len(tracts) :]]
        grid = voxelise.working_grid(scan.grid, points_mm, settings.reach_mm)
        insides = {name: voxelise.mask_on(mask, grid) for name, mask in zip(settings.segments, masks, strict=True)}
        tubes = [insides[kind] for kind in kinds]
        shells = voxelise.voxelise_shells(grid, tracts, waves, tubes)
        modes = voxelise.fill_and_smooth(grid, shells, tracts, waves, times_s, settings.reach_mm)
        if settings.bag:
            modes = with_bag(modes, settings.bag, insides[BAG], np.any(tubes, axis=0), times_s, settings.seed)
        modes = limits.packed(modes)

    with progress.stage("Limiting the strain", until=0.55):
        organs = np.logical_or.reduce(list(insides.values()))
        reached, free = (
            voxelise.within_reach(organs, settings.reach_mm),
            freedom(scan, structures, settings, organs, grid, progress),
        )
        limits.scale_modes(modes, reached * free)
        limits.slide_along_border(modes, scan.grid)
        largest_mm = max(part.amplitude_mm for part in (*waves, settings.bag) if part)
        most_mm = np.full(grid.shape, _MOST_OVERSHOOT * largest_mm, np.float32)
        for inside, wave in zip(tubes, waves, strict=True):
            most_mm[inside] = max(_MOST_OVERSHOOT * wave.amplitude_mm, _NEGLIGIBLE_MM)
        gain = limits.limit_strain(modes, reached > 0, most_mm)

    breathing = None
    if settings.breathing:
        with progress.stage("Adding the breathing", until=0.6):
            moving = Image(organs, grid)
            breathing = breathing_modes(scan, structures, settings, breath_source, times_s, moving, progress)
    motion = TwinMotion(scan, structures, times_s, modes, breathing, settings.noise_sd, settings.seed)

    with progress.stage("Checking every phase", until=0.85):
        for _ in range(_MOST_REPAIRS):
            statistics, least_jacobian, folded = _check_phases(motion, insides, progress, on_phase)
            if not folded.any():
                break
            repair = limits.pits(folded, 0.7)
            limits.scale_modes(modes, repair)
            gain *= repair * limits.limit_strain(modes, repair < 1, most_mm)
        else:
            raise InputError("These waves fold on the scan's voxels. Lower their amplitude, or use thinner slices.")
        peak = Image(limits.worst_strain(modes, reached > 0)[1], grid)

    amplitudes = []
    for kind, tract, wave in zip(kinds, tracts, waves, strict=True):
        amplitudes += amplitude_rows(kind, tract, wave, times_s, peak, Image(free, grid), Image(gain, grid))
        for warning in tract.warnings(kind):
            progress.warn(warning)
    volumes_cm3 = {name: int(inside.sum()) * grid.voxel_volume_mm3 / 1000 for name, inside in insides.items()}
    by_kind = dict(zip(kinds, tracts, strict=True))
    return Twin(settings, motion, by_kind, statistics, amplitudes, peak, least_jacobian, volumes_cm3)


def _phase_times(settings: TwinSettings, tracts: list[Tract], progress: Progress) -> Array:
    """Even steps over the longest cycle."""
    cycles_s = {
        organ.kind: organ.wave.cycle_s(tract.length_mm) for organ, tract in zip(settings.organs, tracts, strict=True)
    } | ({BAG: settings.bag.period_s} if settings.bag else {})
    step_s = max(cycles_s.values()) / settings.phases
    for kind, cycle_s in cycles_s.items():
        if cycle_s < 3 * step_s < max(cycles_s.values()):
            progress.warn(
                f"The {kind} beats every {cycle_s:.3g} s and the phases are {step_s:.3g} s apart, so its wave may "
                "seem to stand or run backward. Use more phases."
            )
    return step_s * np.arange(settings.phases)


def _check_phases(
    motion: TwinMotion, organs: dict[str, Mask], progress: Progress, on_phase: OnPhase
) -> tuple[list[MotionRow], float, Mask]:
    """Statistics, the least corner Jacobian of the fields that will make the images, and where any of them folds."""
    scan, modes, times_s = motion.reference.grid, motion.modes, motion.times_s
    rows, least, folded = [], np.inf, np.zeros(modes.grid.shape, bool)
    voxels = {kind: np.flatnonzero(inside) for kind, inside in organs.items()}
    for phase in progress.steps(range(len(times_s))):
        forward = modes.field(phase)
        working = forward.invert(check=False)
        if motion.breathing is None:
            rows += motion_rows(phase, times_s[phase], forward, voxels, scan)
            on_phase(phase, working, None)
        else:
            breath_backward = motion.breathing.field(phase)
            breath = breath_backward.invert(check=False)
            everywhere = followed_by(forward.zero_padded().on(breath.grid), breath)
            *of_organs, _ = motion_rows(phase, times_s[phase], followed_by(forward, breath), voxels, scan)
            rows += of_organs + motion_rows(phase, times_s[phase], everywhere, {}, scan)
            on_phase(phase, followed_by(breath_backward, working), everywhere)
        backward = motion.backward_with(phase, working)
        jacobians = least_corner_jacobians(backward)
        least = min(least, lowest := float(jacobians.min()))
        if lowest < _LEAST_JACOBIAN:
            cells_mm = backward.grid.to_mm(np.argwhere(jacobians < _LEAST_JACOBIAN)[:, ::-1] + 0.5)
            sources = np.rint(modes.grid.to_index(cells_mm + backward.at(cells_mm))).astype(int)
            folded[tuple(np.clip(sources, 0, np.array(modes.grid.size) - 1).T[::-1])] = True
        if working.residual_mm > _MOST_RESIDUAL_MM:
            folded |= working.compose(forward.zero_padded()).magnitude().array > _MOST_RESIDUAL_MM
    return rows, least, folded
