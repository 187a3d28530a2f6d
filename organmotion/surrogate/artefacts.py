"""Removing wrap-around at a cine's edges, and the saturation band where another slice crosses it."""

from dataclasses import replace

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, normal_of
from organmotion.core.errors import SettingError
from organmotion.core.grid import Grid
from organmotion.surrogate.settings import SurrogateSettings

FEWEST_PIXELS = 24
_LEAST_DIP = 0.9


def cropped(cine: Cine, settings: SurrogateSettings) -> Cine:
    """An upright cine without the margins that the settings crop."""
    trims_mm = ((settings.crop_left_mm, settings.crop_right_mm), (settings.crop_top_mm, settings.crop_bottom_mm))
    columns, rows = (
        slice(round(before_mm / pixel_mm), count - round(after_mm / pixel_mm))
        for (before_mm, after_mm), pixel_mm, count in zip(trims_mm, cine.grid.spacing_mm, cine.grid.size, strict=False)
    )
    if min(part.stop - part.start for part in (rows, columns)) < FEWEST_PIXELS:
        raise SettingError(f"The frames are under {FEWEST_PIXELS} pixels across. Crop less, or give a larger cine.")
    return replace(cine, frames=cine.frames[..., rows, columns], grid=cine.grid.crop((slice(0, 1), rows, columns)))


def band_gain(cine: Cine, frames: Array, crossing: Grid) -> Array | None:
    """What to multiply each pixel by to remove the dark band that the slice `crossing` leaves, if `frames` show one."""
    normal = normal_of(crossing)
    if abs(normal @ normal_of(cine.grid)) > 0.9:
        return None
    pixel_mm = abs(normal @ cine.grid.affine[:3, :2]).max()
    steps = (cine.grid.points_mm() - crossing.origin_mm) @ normal / pixel_mm
    reach = int(np.ceil(max(0.8 * crossing.spacing_mm[2], 5) / pixel_mm)) + 1
    mean, places = cine.frames[frames].mean(axis=0), np.arange(-reach, reach + 1)
    lines = [mean[np.rint(steps) == place] for place in places]
    if not all(line.size and line.mean() > 0 for line in lines):
        return None
    profile = np.array([line.mean() for line in lines])
    dip = (profile / np.interp(places, places[[0, -1]], profile[[0, -1]])).clip(0.1, 1)
    return np.interp(steps, places, 1 / dip).astype(np.float32) if dip.min() < _LEAST_DIP else None
