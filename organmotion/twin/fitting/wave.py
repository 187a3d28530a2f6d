"""Fitting a peristaltic wave to measured motion.

A periodogram finds the wave, and least squares refines it on a quick model of the wall. The twin differs from that
model wherever it limits the wave, so it is built, the difference is added to the model, and the fit is repeated.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.optimize import least_squares

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.modes import Modes
from organmotion.core.progress import Progress
from organmotion.fields.smooth import gaussian
from organmotion.fields.warp import warp_image
from organmotion.twin.geometry.tract import Tract
from organmotion.twin.motion.phases import TwinMotion
from organmotion.twin.waves import Wave

_DEPTHS = (-0.1, 0, 0.15, 0.4)
_MOST_POINTS = 2500
_MOST_BUILDS = 8
_SETTLED_MM = 0.01
_BLUR_VOXELS = 0.7
_AT_REST = 0.15  # of the usual displacement: a phase that moves less is the reference itself
_STILL_MM = 0.05
_SWELLS = 0.5  # the mean over the oscillation: 0 for a sine that goes in and out, and √2 for one that only goes out
_FITTED = ("amplitude_mm", "wavelength_mm", "speed_mm_s", "quiet_share", "decay_per_mm")
_SCALES = (1, 3, 0.2, 0.05, 1e-3, 0.3)
_LIMITS = {name: one.limits for name, one in Wave.described().items() if one.limits}
Misfit: TypeAlias = Callable[[Array], Array]
"""The residuals of displacements [phase, point, 3]."""


@dataclass(frozen=True)
class TimedWave:
    """The first measured phase shows the wave at its time `start_s`."""

    wave: Wave
    start_s: float


@dataclass(frozen=True, eq=False)
class WallSamples:
    """Points on and about an organ's wall, at which the measured motion is read."""

    tract: Tract
    scan: Grid
    points_mm: Array
    spokes: Array
    """Each point's outward direction, scaled by the share of the wall's motion that it has."""
    row: Array
    column: Array

    @classmethod
    def of(cls, tract: Tract, scan: Grid) -> "WallSamples":
        walls, spokes = (np.vstack([getattr(t, name) for t in tract.tubes]) for name in ("wall_mm", "spokes_mm"))
        rng = np.random.default_rng(0)
        row, column = (rng.integers(count, size=_MOST_POINTS) for count in walls.shape[:2])
        depths, spokes_mm = rng.choice(_DEPTHS, (_MOST_POINTS, 1)), spokes[row, column]
        points_mm = walls[row, column] - depths * spokes_mm
        shares = (1 - depths) * spokes_mm / (np.linalg.norm(spokes_mm, axis=1, keepdims=True) + 1e-9)
        keep = scan.contains(points_mm)
        return cls(tract, scan, points_mm[keep], shares[keep], row[keep], column[keep])

    @property
    def arcs_mm(self) -> Array:
        """The distance along the organ of each row of the wall."""
        return np.concatenate([tube.arc_mm for tube in self.tract.tubes])

    def unlimited(self, fit: TimedWave, times_s: Array) -> Array:
        """[phase, point, 3]: the wave before the twin limits it."""
        wave, length_mm = fit.wave, self.tract.length_mm
        heights = wave.weights(times_s + fit.start_s, length_mm) @ wave.shapes(self.arcs_mm, length_mm)
        amplitudes_mm = np.vstack([tube.amplitudes_mm(wave.amplitude_mm) for tube in self.tract.tubes])
        return (heights[:, self.row] * amplitudes_mm[self.row, self.column])[..., None] * self.spokes

    def of_fields(self, fields: Iterable[Field]) -> Array:
        """[field, point, 3]: each DVF at the points."""
        return np.array([field.held_at(self.points_mm) for field in fields])

    def of_modes(self, modes: Modes) -> Array:
        """[mode, point, 3]: each mode at the points."""
        each = replace(modes, weights=np.eye(modes.weights.shape[1]))
        return self.of_fields(map(each.field, range(len(each.weights))))

    def field_misfit(self, measured_mm: Array) -> Misfit:
        return lambda moved_mm: np.einsum("tpi,pi->tp", moved_mm - measured_mm, self.spokes).ravel()

    def image_misfit(self, reference: Image, phases: Sequence[Image]) -> Misfit:
        reference, *phases = (Image(gaussian(each.array, _BLUR_VOXELS), each.grid) for each in (reference, *phases))
        wanted = reference.at(self.points_mm)

        def misfit(moved_mm: Array) -> Array:
            found = [image.at(self.points_mm + own, np.nan) for image, own in zip(phases, moved_mm, strict=True)]
            return np.nan_to_num(np.ravel(found - wanted)).astype(float)

        return misfit


def fit_wave(
    wall: WallSamples,
    times_s: Array,
    measured_mm: Array,
    series: tuple[Image, Sequence[Image]] | None,
    build_motion: Callable[[Wave], TwinMotion],
    progress: Progress,
) -> tuple[TimedWave, Modes]:
    """The wave, and the twin's motion under it at `times_s`. `measured_mm` is [phase, point, 3].

    A registration misses part of the motion, so with a `series` of (reference, phases) the wave is fitted to those.
    """
    misfit = wall.image_misfit(*series) if series else wall.field_misfit(measured_mm)
    rest = _phase_at_rest(measured_mm)

    def from_reference(by_phase: Array) -> Array:
        return by_phase if rest is None else by_phase - by_phase[rest]

    def refined(
        start: TimedWave, misfit: Misfit, extra_mm: Array | float = 0, bias: Array | float = 0
    ) -> tuple[float, TimedWave]:
        return _least_squares(start, lambda fit: misfit(from_reference(wall.unlimited(fit, times_s) + extra_mm)) - bias)

    first = _strongest_wave(wall, times_s, measured_mm)
    starts = (
        TimedWave(replace(first.wave, contraction_only=inward, quiet_share=quiet), first.start_s)
        for inward in ((False, True) if rest is None else (False,))  # against a phase, a steady part does not show
        for quiet in (0.01, 0.3)
    )
    fit = min((refined(start, wall.field_misfit(measured_mm)) for start in starts), key=lambda found: found[0])[1]
    fit = refined(fit, misfit)[1]
    for attempt in progress.steps(range(_MOST_BUILDS)):
        weights, unlimited_mm = fit.wave.weights(times_s + fit.start_s, 0), wall.unlimited(fit, times_s)
        built = build_motion(fit.wave)
        built = replace(built, times_s=times_s, modes=replace(built.modes, weights=weights))
        built_mm = wall.of_fields(map(built.forward, range(len(built))))
        modes = replace(built.modes, weights=from_reference(weights))
        bias: Array | float = 0
        if series:  # blur and interpolation leave a misfit even in the twin's own images
            own = [
                warp_image(series[0], modes.field(phase).invert(check=False), wall.scan)
                for phase in range(len(times_s))
            ]
            bias = wall.image_misfit(series[0], own)(from_reference(built_mm))
        better = refined(fit, misfit, built_mm - unlimited_mm, bias)[1]
        change_mm = np.sqrt(np.square(wall.unlimited(better, times_s) - unlimited_mm).sum(axis=-1).mean())
        if change_mm < _SETTLED_MM or attempt == _MOST_BUILDS - 1:
            break
        fit = better
    if change_mm > 10 * _SETTLED_MM:
        progress.warn("The fit did not settle. The motion may be larger than the twin can follow without folding.")
    return fit, modes


def fit_each_phase(wall: WallSamples, modes: Modes, measured_mm: Array) -> Modes:
    """The modes with weights fitted to each phase alone, which frees the wave's amplitude and position."""
    basis = wall.of_modes(modes).reshape(modes.weights.shape[1], -1)
    return replace(modes, weights=np.linalg.lstsq(basis.T, measured_mm.reshape(len(measured_mm), -1).T)[0].T)


def only_swells(wall: WallSamples, measured_mm: Array) -> bool:
    """Whether the wall moves outward on average. That suggests backward DVFs of a contraction, read as forward."""
    outward_mm = np.einsum("tpi,pi->tp", measured_mm, wall.spokes)
    wave_mm = np.sqrt(outward_mm.var(axis=0).mean())
    return _phase_at_rest(measured_mm) is None and bool(outward_mm.mean() > _SWELLS * wave_mm > _SWELLS * _STILL_MM)


def _phase_at_rest(measured_mm: Array) -> int | None:
    """The phase that is the reference itself, if there is one."""
    sizes_mm = np.linalg.norm(measured_mm, axis=-1).mean(axis=1)
    return int(sizes_mm.argmin()) if sizes_mm.min() < _AT_REST * np.median(sizes_mm) else None


def _strongest_wave(wall: WallSamples, times_s: Array, measured_mm: Array) -> TimedWave:
    """The peak of the wall's periodogram over wavelength and frequency, in either direction."""
    outward_mm = np.einsum("tpi,pi->tp", measured_mm - measured_mm.mean(axis=0), wall.spokes)
    if np.abs(outward_mm).max() < _STILL_MM:
        raise InputError("The organ's wall does not move from phase to phase. Give fields of this scan, in mm.")
    step_s, (shortest_mm, longest_mm) = float(np.median(np.diff(times_s))), _LIMITS["wavelength_mm"]
    per_s = np.linspace(0.25 / np.ptp(times_s), 0.49 / step_s, 16 * len(times_s))
    per_mm = np.outer((1, -1), np.linspace(1 / longest_mm, 1 / shortest_mm, 300)).ravel()
    along = np.exp(-2j * np.pi * np.outer(wall.arcs_mm[wall.row], per_mm))
    spectrum = np.exp(2j * np.pi * np.outer(per_s, times_s)) @ (outward_mm @ along)
    i, j = np.unravel_index(np.abs(spectrum).argmax(), spectrum.shape)
    if per_mm[j] < 0:
        raise InputError(
            "The measured wave runs from the organ's last point to its first. Build the twin with its points "
            "reversed, or check the order of the phases and that there are three or more in a cycle."
        )
    amplitude_mm = np.clip(3 * np.abs(spectrum[i, j]) / outward_mm.size, 0.1, 15)
    speed_mm_s = np.clip(per_s[i] / per_mm[j], *_LIMITS["speed_mm_s"])
    wave = Wave(
        "peristalsis", float(amplitude_mm), float(np.clip(1 / per_mm[j], shortest_mm, longest_mm)), float(speed_mm_s)
    )
    return TimedWave(wave, float(-np.angle(1j * spectrum[i, j]) / (2 * np.pi * per_s[i])))


def _least_squares(start: TimedWave, residuals: Callable[[TimedWave], Array]) -> tuple[float, TimedWave]:
    """The cost of the least-squares fit, and its wave."""
    scales = np.array(_SCALES)

    def fit_of(values: Array) -> TimedWave:
        *of_wave, start_s = np.clip(values * scales, lows, highs).tolist()
        return TimedWave(replace(start.wave, **dict(zip(_FITTED, of_wave, strict=True))), start_s)

    def slopes(values: Array) -> Array:
        """The Jacobian by finite differences, in steps large enough to pass over an image's voxel edges."""
        here, steps = residuals(fit_of(values)), np.where(values + 0.03 < highs / scales, 0.03, -0.03)
        return np.column_stack([residuals(fit_of(values + step)) - here for step in np.diag(steps)]) / steps

    lows, highs = np.array([*(_LIMITS[name] for name in _FITTED), (-np.inf, np.inf)], float).T
    values = np.array([*(getattr(start.wave, name) for name in _FITTED), start.start_s]) / scales
    bounds = (lows / scales, highs / scales)
    found = least_squares(lambda x: residuals(fit_of(x)), values, slopes, bounds, "dogbox", 1e-5, 1e-5, max_nfev=25)
    return found.cost, fit_of(found.x)
