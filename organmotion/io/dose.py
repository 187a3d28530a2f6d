"""Dose, in Gy: RTDOSE files or a volume."""

import os
import re
from collections.abc import Sequence

import numpy as np

from organmotion.core.errors import InputError, naming, warn_user
from organmotion.core.grid import Grid
from organmotion.core.image import Dose, Image
from organmotion.io.dicom.signature import check_same_frame, is_dicom
from organmotion.io.images import ImageLike, PathLike, as_image, read_image
from organmotion.io.notes import Warn
from organmotion.io.text import split_choice

_UNITS_IN_A_GY = {"gy": 1, "cgy": 100, "mgy": 1000}
_MOST_LIKELY_GY = 95  # a volume states no unit. Few plans reach this in Gy, and all do in percent or cGy
_MOST_LIKELY_STATED_GY = 500  # some systems write cGy into an RTDOSE that says Gy
_AROUND_SOURCES_MM3 = 5000  # brachytherapy exceeds any limit in that much tissue
_STATE_THE_UNIT = "State its unit after its name, as in dose.nrrd#cGy or dose.nrrd#Gy."


def as_dose(
    dose: ImageLike,
    grid: Grid | None = None,
    *,
    likely_gy: float = 0,
    one_session: bool = False,
    warn: Warn = warn_user,
) -> Dose:
    """A dose from whatever a caller may pass for an image. The keywords are those of `read_dose`."""
    if isinstance(dose, str | os.PathLike):
        return read_dose(dose, grid, likely_gy=likely_gy, one_session=one_session, warn=warn)
    return checked_dose(as_image(dose), grid, likely_gy=likely_gy)


def read_dose(
    path: PathLike | Sequence[PathLike],
    grid: Grid | None = None,
    *,
    likely_gy: float = 0,
    one_session: bool = False,
    warn: Warn = warn_user,
) -> Dose:
    """The dose on its own grid, from a volume, an RTDOSE, or a folder or list of beams. `grid` is that of its scan.

    The unit may follow the path, as in `dose.nrrd#cGy`. Without that, values that are too high for Gy are refused,
    unless they stay under `likely_gy`. An RTDOSE of one session is scaled to the course, unless `one_session` is set.
    """
    paths, units = zip(*map(split_choice, [path] if isinstance(path, str | os.PathLike) else path), strict=True)
    unit, *others = {unit.strip().lower() for unit in units if unit is not None} or {None}
    if others:
        raise InputError("The files of one dose have one unit. State the same after each.")
    if len(paths) > 1 or paths[0].is_dir() or is_dicom(paths[0]):
        from organmotion.io.dicom.doses import read_rt_dose

        dose, name = read_rt_dose(list(paths), warn, one_session=one_session), ""
        if np.count_nonzero(dose.array > _MOST_LIKELY_STATED_GY) * dose.grid.voxel_volume_mm3 < _AROUND_SOURCES_MM3:
            unit = unit or "gy"
    else:
        dose, name = read_image(paths[0], warn=warn), paths[0].name
    with naming(paths[0]):
        return checked_dose(dose, grid, name=name, unit=unit, likely_gy=likely_gy)


def checked_dose(
    dose: Image, grid: Grid | None, *, name: str = "", unit: str | None = None, likely_gy: float = 0
) -> Dose:
    """The dose in Gy as float32, if it is one and can belong to a scan on `grid`. A `Dose` is in Gy already."""
    values = dose.array.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        raise InputError("Some of the dose's values are not numbers. Export it again.")
    if values.min() < -0.1 * values.max():  # interpolation may undershoot a little
        raise InputError(f"A dose is not negative, and this falls to {values.min():g}. Is it the scan itself?")
    if not values.any():
        raise InputError("The dose is 0 Gy everywhere. Calculate it, and export it again.")
    if unit is not None:
        if (units_in_a_gy := _UNITS_IN_A_GY.get(unit.strip().lower())) is None:
            raise InputError("After the name of a dose and a # comes one unit: Gy, cGy or mGy.")
        values = values / np.float32(units_in_a_gy)
    elif re.search("(?i)[cm]gy", name):
        raise InputError(f"By its name, it is not in Gy. {_STATE_THE_UNIT}")
    elif values.max() > max(_MOST_LIKELY_GY, likely_gy) and not isinstance(dose, Dose):
        raise InputError(
            f"The dose reaches {values.max():,.0f}, so it may be in cGy or percent, and not in Gy. {_STATE_THE_UNIT} "
            "In Python, om.Dose(array, grid) says that values are in Gy. For percent, export the absolute dose."
        )
    if grid is not None:
        check_same_frame(dose.grid.frame, grid.frame)
        indices = grid.to_index(dose.grid.corners_mm)
        if (indices.max(axis=0) < -0.5).any() or (indices.min(axis=0) > np.array(grid.size) - 0.5).any():
            raise InputError("The dose lies wholly outside the image. Give the dose that was planned on this scan.")
    return Dose(values, dose.grid)
