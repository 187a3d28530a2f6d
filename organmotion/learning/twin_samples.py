"""Training pairs from one twin: each patch is deformed by its own random waves.

The organs' shells are found once. A wave on them is then one multiplication and a blur, over the patch only.
If the twin has fractions or an appearance, the pair's other image comes from a few new fractions of the same kind.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import SettingError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.distance import nearest_marked
from organmotion.fields.smooth import gaussian
from organmotion.fields.warp import warp_image
from organmotion.learning.canonical import averaged_on, canonical_grid, standardised
from organmotion.learning.samples import PatchPair, PatchPlacer, cut, stacked
from organmotion.twin.fractions import plan_fractions
from organmotion.twin.geometry.lumen import Lumen
from organmotion.twin.geometry.tract import fit_tract
from organmotion.twin.motion import limits, voxelise
from organmotion.twin.motion.breathing import carrier_grid
from organmotion.twin.motion.daily import Abdomen
from organmotion.twin.result import Twin
from organmotion.twin.waves import PATTERNS, Wave

WAVELENGTHS_MM = (30.0, 120.0)
SPEEDS_MM_S = (1.0, 15.0)
AMPLITUDES_MM = (2.0, 11.0)
HELD_OUT = 0.05
"""No wave is drawn whose wavelength or width is within this share of one that the organ has in a given twin."""
_WIDTHS_MM = (8.0, 25.0)
_SHARES = {"peristalsis": 0.6, "segmentation": 0.2, "propagating": 0.1, "tonic": 0.1}
_LONGEST_TIME_S = 600.0
_FADING_SHARE_OF_REACH = 0.6
_SHARE_SHIFTED, _SHIFT_SD_MM = 0.25, 1.5
_MARGIN_MM = 12.0  # around a patch, for tissue that moves into it
_LEAST_JACOBIAN = 0.25
_MOST_REPAIRS = 4
_ARC_STEP_MM = 0.5
_FRACTIONS, _FRACTION_MARGIN_MM = 12, 24.0
_TRAINING_SEED = 2**32 + 1  # no twin can have it, so none is scored on a fraction that a network has seen


class _Day(NamedTuple):
    image: Array
    forward: Field
    backward: Field


class TwinSource:
    """Patches of a twin's scan under random waves. These avoid each organ's wavelengths or widths in `held_out_mm`."""

    def __init__(
        self,
        twin: Twin,
        labelled: Mapping[str, Image],
        labels: Sequence[str],
        spacing_mm: float,
        held_out_mm: Mapping[str, Sequence[float]],
    ) -> None:
        grid, organs = canonical_grid(twin.reference.grid, spacing_mm), twin.settings.organs
        masks = {kind: twin.structures.mask(segment) for kind, segment in twin.organ_segments.items()}
        (image,) = standardised([twin.reference], grid)
        self._stack, self._spacing_mm = stacked(image, labelled, labels, grid), spacing_mm
        self._labelled = np.array([label in labelled for label in labels], np.float32)
        self._held_out_mm = [held_out_mm[organ.kind] for organ in organs]

        tracts = [fit_tract(Lumen(masks[organ.kind], organ.kind), organ) for organ in organs]
        insides = [voxelise.mask_on(masks[organ.kind], grid) for organ in organs]
        shells = voxelise.voxelise_shells(grid, tracts, [Wave(amplitude_mm=AMPLITUDES_MM[1])] * len(organs), insides)
        fading_voxels = _FADING_SHARE_OF_REACH * twin.settings.reach_mm / spacing_mm
        near, distances, nearest = nearest_marked(shells.marked, fading_voxels)
        self._lengths_mm = [tract.length_mm for tract in tracts]
        self._arcs_mm = np.arange(shells.arc_mm.min(), shells.arc_mm.max() + 1, _ARC_STEP_MM)
        # For each voxel: its place in a table of [organ, arc], and its motion where a wave is at its full height.
        self._place = np.zeros(grid.shape, np.int32)
        along = np.rint((shells.arc_mm - self._arcs_mm[0]) / _ARC_STEP_MM)
        self._place[near] = (shells.organ * len(self._arcs_mm) + along)[nearest]
        self._full_height_mm = np.zeros((3, *grid.shape), np.float32)
        self._full_height_mm[:, near] = shells.vectors_mm[nearest].T * (1 - distances / fading_voxels)
        self._places = PatchPlacer(shells.marked, image >= image.mean())
        self._grid, self._days = grid, list(_other_days(twin, grid))

    def sample(self, rng: np.random.Generator, side: int, with_field: bool) -> PatchPair:
        margin = math.ceil((_FRACTION_MARGIN_MM if self._days else _MARGIN_MM) / self._spacing_mm)
        corner, wide = self._places.corner(rng, side) - margin, side + 2 * margin
        forward = self._random_field(rng, corner, wide)
        backward: Field = forward.invert(tolerance_mm=0.05, check=False)
        rest = cut(self._stack, corner, wide)
        moved = _warped(rest, backward)
        if self._days:
            day = self._days[rng.integers(len(self._days))]
            to_day, from_day = (field.zero_padded().on(forward.grid) for field in (day.forward, day.backward))
            rest = np.concatenate([cut(day.image, corner, wide)[None].astype(np.float32), _warped(rest[1:], from_day)])
            forward, backward = from_day.compose(forward.zero_padded()), backward.compose(to_day.zero_padded())
        fixed, moving, truth = (rest, moved, forward) if rng.random() < 0.5 else (moved, rest, backward)
        inner = (slice(None), *[slice(margin, -margin)] * 3)
        voxels = np.moveaxis(truth.vectors_mm, -1, 0)[::-1][inner] / self._spacing_mm
        return PatchPair(fixed[inner], moving[inner], voxels if with_field else np.nan * voxels, self._labelled)

    def _random_field(self, rng: np.random.Generator, corner: Array, side: int) -> Field:
        heights = [
            self._heights(rng, length_mm, held_out_mm)
            for length_mm, held_out_mm in zip(self._lengths_mm, self._held_out_mm, strict=True)
        ]
        height = np.concatenate(heights, dtype=np.float32)[cut(self._place, corner, side)]
        vectors_mm = np.moveaxis(cut(self._full_height_mm, corner, side) * height, 0, -1)
        vectors_mm = gaussian(vectors_mm, voxelise.BLUR_MM / self._spacing_mm)
        grid = Grid([side] * 3, self._grid.spacing_mm, self._grid.to_mm(corner[::-1]))
        for _ in range(_MOST_REPAIRS):
            squeezed = Field(vectors_mm, grid).jacobian().array < _LEAST_JACOBIAN
            if not squeezed.any():
                break
            vectors_mm *= limits.local_damping(squeezed, 0.65)[..., None]
        shift_mm = rng.normal(0, _SHIFT_SD_MM, 3) * (rng.random() < _SHARE_SHIFTED)
        return Field(vectors_mm + shift_mm.astype(np.float32), grid)

    def _heights(self, rng: np.random.Generator, length_mm: float, held_out_mm: Sequence[float]) -> Array:
        """A random wave at a random moment, along an organ, as a share of the greatest amplitude."""
        wave = random_wave(rng, held_out_mm)
        arcs_mm = self._arcs_mm if rng.random() < 0.5 else length_mm - self._arcs_mm
        weights = wave.weights([rng.uniform(0, _LONGEST_TIME_S)], length_mm)[0]
        return weights @ wave.shapes(arcs_mm, length_mm, voxelise.BLUR_MM) * wave.amplitude_mm / AMPLITUDES_MM[1]


def _other_days(twin: Twin, grid: Grid) -> Iterator[_Day]:
    settings = twin.settings
    if not settings.daily and settings.appearance == "scan":
        return
    scan, backwards = Image(averaged_on(twin.reference, grid), grid), [Field.zero(carrier_grid(grid))] * _FRACTIONS
    if daily := settings.daily:
        abdomen = Abdomen(twin.reference, twin.structures, settings.segments, still=settings.still, prone=daily.prone)
        fractions = plan_fractions(daily, _FRACTIONS, _TRAINING_SEED, settings.segments)
        backwards = [abdomen.backward(fraction, np.array(twin.isocentre_mm)) for fraction in fractions]
    motion = replace(twin.motion, reference=scan, structures=twin.structures.on(grid), times_s=np.arange(_FRACTIONS))
    motion = replace(motion, settings=replace(settings, seed=(settings.seed + 1) % 2**32))
    for number, backward in enumerate(backwards):
        image = standardised([scan, motion.image(number, backward.zero_padded().on(grid))], grid)[1]
        yield _Day(image.astype(np.float16), backward.invert(check=False), backward)


def _warped(channels: Array, backward: Field) -> Array:
    moved = [warp_image(Image(channel, backward.grid), backward).array for channel in channels]
    return np.reshape(np.array(moved, np.float32), channels.shape)


def random_wave(rng: np.random.Generator, held_out_mm: Sequence[float]) -> Wave:
    def log_uniform(least: float, most: float) -> float:
        return least * (most / least) ** rng.random()

    def draw() -> Wave:
        return Wave(
            str(rng.choice(list(_SHARES), p=list(_SHARES.values()))),
            amplitude_mm=rng.uniform(*AMPLITUDES_MM),
            wavelength_mm=log_uniform(*WAVELENGTHS_MM),
            speed_mm_s=log_uniform(*SPEEDS_MM_S),
            width_mm=log_uniform(*_WIDTHS_MM),
            position=rng.random(),
            contraction_only=rng.random() < 0.5,
        )

    for _ in range(10_000):
        wave = draw()
        if all(abs(size_mm(wave) / size - 1) > HELD_OUT for size in held_out_mm):
            return wave
    raise SettingError("The twins' own waves leave no others to train on. Give fewer twins.")


def size_mm(wave: Wave) -> float:
    """A wave's wavelength, or the width of a single contraction. The speed does not show in one pair of images."""
    return wave.wavelength_mm if "wavelength_mm" in PATTERNS[wave.pattern] else wave.width_mm
