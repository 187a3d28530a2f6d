"""The phases of a 4D-CT or 4D-MRI: one file, a folder with a file for each phase, or DICOM."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from organmotion.core.checks import check_count
from organmotion.core.errors import InputError, SettingError, naming, warn_user
from organmotion.core.image import Image
from organmotion.core.phases import Phase, check_none_missing, check_phase_count
from organmotion.io.cine.read import read_series_file
from organmotion.io.dicom.signature import is_dicom
from organmotion.io.images import PathLike, is_volume_file, read_image
from organmotion.io.notes import Warn

_NUMBER = re.compile(r"\d+")


def read_phases(path: PathLike, *, warn: Warn = warn_user) -> list[Image]:
    """The phases of a 4D scan, in their order through the breath. Averages and projections are left out."""
    return checked_phases([phase.read() for phase in list_phases(path, warn=warn)])


def list_phases(path: PathLike, *, warn: Warn = warn_user) -> list[Phase]:
    """As `read_phases`, but each phase of a folder is read only on request."""
    path = Path(path)
    if not path.exists() and not is_dicom(path):
        raise InputError(f"{path} is missing. Give a 4D scan: a folder of its phases, or one 4D file.")
    with naming(path):
        if path.is_file() and not is_dicom(path):
            volumes, grid, _ = read_series_file(path)
            return held_phases([Image(volume, grid) for volume in volumes])
        from organmotion.io.dicom.phases import list_dicom_phases  # pydicom is slow to import

        return list_dicom_phases(path, warn) or _list_files(path, warn)


def held_phases(volumes: Sequence[Image]) -> list[Phase]:
    return [Phase(partial(volumes.__getitem__, number)) for number in range(len(checked_phases(volumes)))]


def phase_drawn_on(phases: Sequence[Phase], segmentation: object) -> int | None:
    """The number of the phase that a segmentation names, if it is a DICOM file and names one."""
    if not isinstance(segmentation, str | Path) or not phases[0].uids or not is_dicom(Path(segmentation)):
        return None
    from organmotion.io.dicom.scan import datasets_at, reading, uids_in
    from organmotion.io.dicom.structure_sets import MODALITIES

    with reading(segmentation):
        named = uids_in(one for one in datasets_at(Path(segmentation)) if one.get("Modality") in MODALITIES)
    counts = [len(phase.uids & named) for phase in phases]
    return counts.index(max(counts)) if counts.count(max(counts)) == 1 else None


def choose_reference(phases: Sequence[Phase], wanted: int | None, segmentation: object, warn: Warn) -> int:
    """The number of the reference phase: `wanted`, or else the phase that the segmentation names."""
    named = phase_drawn_on(phases, segmentation)
    if (number := named if wanted is None else wanted) is None:
        raise SettingError("The contours do not say which phase they are drawn on. Give `reference_phase`, from 0.")
    check_count("The reference phase", number, 0, len(phases) - 1)
    if named not in (None, number):
        warn(
            f"The structure set was drawn on phase {named}, and the reference is phase {number}. Unless it was "
            "redrawn there, every contour is off by the breath between them."
        )
    return number


def checked_phases(phases: Sequence[Image]) -> list[Image]:
    check_phase_count(len(phases))
    if 1 in phases[0].grid.size:
        raise InputError("Each phase is a single slice. Give a 4D scan, whose phases are volumes.")
    for number, phase in enumerate(phases):
        if not phase.grid.matches(phases[0].grid):
            raise InputError(
                f"Phase {number} lies on another grid than phase 0: its size, spacing or place differs. "
                "Give the phases of one scan, or resample them onto one grid."
            )
    return list(phases)


def _list_files(folder: Path, warn: Warn) -> list[Phase]:
    """The largest family of files whose names differ only in their numbers."""
    families = defaultdict(list)
    for file in filter(is_volume_file, folder.glob("[!.]*")):
        families[_NUMBER.sub("#", file.name.casefold())].append(file)
    sizes = sorted(map(len, families.values()))
    check_phase_count(max(sizes, default=0))
    if sizes[-2:] == [sizes[-1]] * 2:
        raise InputError("There are two sets of numbered files. Put the phases in a folder of their own.")
    files = max(families.values(), key=len)
    numbers = np.array([_NUMBER.findall(file.name) for file in files], float)
    numbers = numbers[:, max(range(numbers.shape[1]), key=lambda place: len(set(numbers[:, place])))]
    files = [files[place] for place in np.argsort(numbers)]
    check_none_missing(sorted(numbers))
    if others := sum(sizes) - len(files):
        warn(f"{others} volume file(s) beside the {len(files)} phases are named otherwise, and are left out.")
    if numbers.min() > 0:
        warn(f"Phases count from 0, so phase 0 is the file numbered {numbers.min():g}. Check the reference phase.")
    return [Phase(partial(read_image, file)) for file in files]
