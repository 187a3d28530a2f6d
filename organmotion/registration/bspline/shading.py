"""Shading correction: make the Hounsfield units of a CBCT, with its cupping and bands, comparable with a CT's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from organmotion.anatomy.field_of_view import AIR_HU
from organmotion.anatomy.masks import eroded
from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.shrink import blur
from organmotion.registration.bspline.edges import resampled
from organmotion.registration.scan import WorkingImage

_SIGMA_MM, _WIDE_SIGMA_MM = 15, 60
_TISSUE_HU, _SOFT_TISSUE_HU, _OTHER_TISSUE_HU = 600, 200, 100
_FAT_HU, _CLEARLY_BRIGHT = -50, 0.04
_LEAST_SHADING_HU = 25
_ROBUST_STEPS = 4
_BRIGHT_HU = 40
_SPAN_HU = 500
"""The span sets what counts as faint contrast, and a CBCT's soft tissue has little."""


def shading_hu(scan: WorkingImage, even: WorkingImage) -> Image | None:
    """By how much `scan` reads too high in soft tissue, against `even`. None if that is about uniform."""
    grid = scan.grid
    theirs, in_view = _resampled_hu(even, grid)
    differences, soft = scan.intensities().array - theirs, in_view * scan.weights * (abs(theirs) < _SOFT_TISSUE_HU)
    if not soft.sum() > 1 or np.ptp(np.percentile(differences[soft > 0], (25, 75))) < 2 * _LEAST_SHADING_HU:
        return None
    weights = soft
    for _ in range(_ROBUST_STEPS):  # gas, and organs that have moved, differ by more than their surroundings
        near = blur(np.stack([differences * weights, weights]), grid, _SIGMA_MM)
        sums, total = near + np.float32(0.01) * blur(near, grid, _WIDE_SIGMA_MM)
        shading = sums / (total + np.float32(1e-9))
        weights = soft / (1 + ((differences - shading) / _OTHER_TISSUE_HU) ** 2)
    return Image(shading, grid) if shading[soft > 0].std() > _LEAST_SHADING_HU else None


def in_hounsfield_units(levels: Sequence[WorkingImage], ct: WorkingImage) -> Sequence[WorkingImage]:
    """The pyramid of a scan without air at −1000, converted to HU if it is bright in the CT's bone and dark in fat.

    This is for a CBCT in its vendor's own numbers, which are proportional to density, or one that shows no air.
    """
    scan = levels[min(1, len(levels) - 1)]
    if scan.n_axes == 2:  # a slice holds too little bone to tell, and is as a rule a cine's
        return levels
    theirs, in_view = _resampled_hu(ct, scan.grid)
    inner = (in_view * scan.weights > 0.5) & eroded(theirs > -_TISSUE_HU / 2, 1)
    contrast = scan.detail(_SIGMA_MM).image.array - np.float32(0.5)
    bone, fat = contrast[inner & (theirs > _SOFT_TISSUE_HU)], contrast[inner & (theirs < _FAT_HU)]
    if not (len(bone) and len(fat) and bone.mean() > _CLEARLY_BRIGHT and fat.mean() < 0):
        return levels
    water = float(np.median(scan.intensities().array[inner]))
    gain, offset = (1, 0) if water < _TISSUE_HU / 2 else (1000 / water, -1000)
    return [replace(own, low=gain * own.low + offset, span=gain * own.span, is_ct=True) for own in levels]


def more_shaded(first: WorkingImage, second: WorkingImage) -> int:
    """0 or 1: the scan whose soft tissue, smoothed over 15 mm, differs more from 0 HU."""
    theirs, in_view = _resampled_hu(second, first.grid)
    values = np.stack([first.intensities().array, theirs])
    tissue = in_view * first.weights * (abs(values) < _TISSUE_HU).all(axis=0)
    levels = blur(values * tissue, first.grid, _SIGMA_MM) / (blur(tissue, first.grid, _SIGMA_MM) + np.float32(1e-9))
    return int((levels * levels * tissue).sum(axis=(1, 2, 3)).argmax())


def corrected_hu(scan: WorkingImage, shading: Image | None) -> WorkingImage:
    """The scan less its shading, with bright values compressed: contrast agent and metal are often in one scan only."""
    values: Array = scan.intensities().array
    if shading is not None:
        excess = shading.on(scan.grid).array
        values -= excess * np.clip((values + 1000) / np.maximum(excess + 1000, 100), 0, 1)  # air stays air
    values = np.minimum(values, _BRIGHT_HU * np.arcsinh(np.maximum(values, 0) / _BRIGHT_HU))
    image = Image((values - AIR_HU) / np.float32(_SPAN_HU), scan.grid)
    return replace(scan, image=image, low=AIR_HU, span=_SPAN_HU)


def _resampled_hu(scan: WorkingImage, grid: Grid) -> tuple[Array, Array]:
    values, in_view = resampled(scan, grid)
    return values * np.float32(scan.span) + np.float32(scan.low), in_view
