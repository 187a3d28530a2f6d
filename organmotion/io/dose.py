"""Dose, in Gy: RTDOSE files or a volume."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from organmotion.core.errors import InputError, naming
from organmotion.core.grid import Grid
from organmotion.core.image import Dose, Image
from organmotion.io.dicom.signature import check_same_frame, is_dicom
from organmotion.io.images import PathLike, read_image
from organmotion.io.notes import Warn, log_note
from organmotion.io.text import split_choice

_UNITS_IN_A_GY = {"gy": 1, "cgy": 100, "mgy": 1000}
_MOST_LIKELY_GY = 120  # a volume states no unit. Few plans reach this in Gy, and a fraction of 1.2 Gy does in cGy
_MOST_LIKELY_STATED_GY = 500  # some systems write cGy into an RTDOSE that says Gy
_STATE_THE_UNIT = "State its unit after the file's name, as in dose.nrrd#cGy or dose.nrrd#Gy."


def read_dose(path: PathLike | Sequence[PathLike], grid: Grid | None = None, *, warn: Warn = log_note) -> Dose:
    """The dose on its own grid, from a volume, an RTDOSE, or a folder or list of beams. `grid` is that of its scan.

    The unit may follow the path, as in `dose.nrrd#cGy`. Without that, values that are too high for Gy are refused.
    """
    paths, units = zip(*map(split_choice, [path] if isinstance(path, str | Path) else path), strict=True)
    if is_rt_dose := len(paths) > 1 or paths[0].is_dir() or is_dicom(paths[0]):
        from organmotion.io.dicom.doses import read_rt_dose

        dose = read_rt_dose(list(paths), warn)
    else:
        dose = read_image(paths[0])
    with naming(paths[0]):
        if units[0] is not None:
            if (unit := units[0].strip().lower()) not in _UNITS_IN_A_GY or len(set(units) - {None}) > 1:
                raise InputError("After the name of a dose and a # comes one unit: Gy, cGy or mGy.")
            dose = Dose(dose.array / np.float32(_UNITS_IN_A_GY[unit]), dose.grid)
        elif not is_rt_dose and re.search("(?i)[cm]gy", paths[0].name):
            raise InputError(f"By its name, it is not in Gy. {_STATE_THE_UNIT}")
        return checked_dose(dose, grid, _MOST_LIKELY_STATED_GY if is_rt_dose else _MOST_LIKELY_GY)


def checked_dose(dose: Image, grid: Grid | None, most_gy: float = _MOST_LIKELY_GY) -> Dose:
    """The dose as float32, if it is one in Gy and can belong to a scan on `grid`."""
    dose_gy = dose.array.astype(np.float32, copy=False)
    if not np.isfinite(dose_gy).all():
        raise InputError("Some of the dose's values are not numbers. Export it again.")
    if dose_gy.min() < -0.1 * dose_gy.max():  # interpolation may undershoot a little
        raise InputError(f"A dose is not negative, and this falls to {dose_gy.min():g}. Is it the scan itself?")
    if not dose_gy.any():
        raise InputError("The dose is 0 Gy everywhere. Calculate it, and export it again.")
    if dose_gy.max() > most_gy and not isinstance(dose, Dose):
        raise InputError(
            f"The dose reaches {dose_gy.max():,.0f}, so it may be in cGy or percent, and not in Gy. {_STATE_THE_UNIT} "
            "A dose that is loaded already must be converted to Gy."
        )
    if grid is not None:
        check_same_frame(dose.grid.frame, grid.frame)
        indices = grid.to_index(dose.grid.corners_mm)
        if (indices.max(axis=0) < -0.5).any() or (indices.min(axis=0) > np.array(grid.size) - 0.5).any():
            raise InputError("The dose lies wholly outside the image. Give the dose that was planned on this scan.")
    return Dose(dose_gy, dose.grid)
