"""Training pairs from one twin: each patch is deformed by its own random waves.

The organs' shells are found once. A wave on them is then one multiplication and a blur, over the patch only.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import SettingError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.distance import nearest_marked
from organmotion.fields.smooth import gaussian
from organmotion.fields.warp import warp_image
from organmotion.learning.canonical import canonical_grid, standardised
from organmotion.learning.samples import PatchPair, PatchPlacer, cut, stacked
from organmotion.twin.geometry.lumen import Lumen
from organmotion.twin.geometry.tract import fit_tract
from organmotion.twin.motion import limits, voxelise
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

    def sample(self, rng: np.random.Generator, side: int, with_field: bool) -> PatchPair:
        margin = math.ceil(_MARGIN_MM / self._spacing_mm)
        corner, wide = self._places.corner(rng, side) - margin, side + 2 * margin
        forward = self._random_field(rng, corner, wide)
        backward = forward.invert(tolerance_mm=0.05, check=False)
        rest = cut(self._stack, corner, wide)
        moved = np.stack([warp_image(Image(channel, forward.grid), backward).array for channel in rest])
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
        grid = Grid([side] * 3, [self._spacing_mm] * 3)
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
