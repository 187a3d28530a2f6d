"""The patient's own image series, for exported objects to cite."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom.uid import generate_uid

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.io.dicom.frames import Frame
from organmotion.io.dicom.phases import list_dicom_phases
from organmotion.io.dicom.scan import is_folder, reading, scan_folder
from organmotion.io.dicom.series import Series, group_series, places_of
from organmotion.io.dicom.signature import archive_of
from organmotion.io.dicom.writing import RESEARCH, Scan, existing_study

_FIRST_NUMBER = 900


class OwnSeries:
    """The volumes in some folders. A file stands for its folder."""

    def __init__(self, paths: Sequence[Path]) -> None:
        if missing := [path for path in paths if not path.exists() and not archive_of(path)]:
            raise InputError(f"{missing[0]} is missing. Give the folder of the patient's DICOM.")
        folders = dict.fromkeys(path if is_folder(path) else archive_of(path) or path.parent for path in paths)
        self._volumes = list({_images(one): one for folder in folders for one in _volumes(folder)}.values())
        self._paths, self._fingerprints = set(paths), dict[tuple[Series, bytes], str]()

    def find(self, grid: Grid, fingerprint: str, fingerprint_of: Callable[[Image], str]) -> list[Series]:
        """The volumes that lie on `grid`, in any order of its axes, and have this fingerprint.

        Among copies of a scan, those of which a file was given are preferred.
        """
        found = []
        for volume in self._volumes:
            own, key = volume.grid, (volume, grid.affine.tobytes())
            if own.n_voxels == grid.n_voxels and np.allclose(own.centre_mm, grid.centre_mm, rtol=0, atol=0.05):
                if key not in self._fingerprints:
                    self._fingerprints[key] = fingerprint_of(volume.read(lambda note: None))
                found += [volume] * (self._fingerprints[key] == fingerprint)
        return [volume for volume in found if any(frame.path in self._paths for frame in volume.frames)] or found


def cited(series: Series, name: str, number: int) -> Scan:
    """The series, for objects that join its study and its frame of reference."""
    first, grid = series.frames[0].dataset, series.grid
    with reading(series.path):
        if not (grid.frame and first.get("StudyInstanceUID") and first.get("SeriesInstanceUID")):
            raise InputError("It lacks the UID of its study, series or frame of reference, so nothing can cite it.")
        frames = [series.frames[index] for index in _order(series)[0]]
        return Scan(
            existing_study(first),
            name,
            _FIRST_NUMBER + number,
            grid.frame,
            lambda: generate_uid(None),
            grid,
            str(first.SOPClassUID),
            str(first.SeriesInstanceUID),
            [str(frame.dataset.SOPInstanceUID) for frame in frames],
            RESEARCH,
            [frame.index + 1 for frame in frames] if "NumberOfFrames" in first else (),
        )


def on_its_slices(structures: Structures, series: Series) -> tuple[Structures, Array]:
    """The structures with a plane for each slice of the series, and the slices' positions. These may be uneven."""
    grid, origins_mm = series.grid, _order(series)[1]
    planes = np.rint(grid.to_index(origins_mm)[:, 2]).astype(int)
    layers = tuple(layer[planes] for layer in structures.on(grid).layers)
    return Structures(layers, structures.segments, replace(grid, size=(*grid.size[:2], len(planes)))), origins_mm


def _order(series: Series) -> tuple[Array, Array]:
    """The frames' order from the lowest up, and their positions in that order."""
    origins_mm = np.array([frame.grid.origin_mm for frame in series.frames])
    order = np.argsort(series.grid.to_index(origins_mm)[:, 2])
    return order, origins_mm[order]


def _images(series: Series) -> frozenset[tuple[str, int]]:
    """What is the same when a series lies in two of the folders."""
    return frozenset((str(frame.dataset.get("SOPInstanceUID")), frame.index) for frame in series.frames)


def _volumes(folder: Path) -> Iterator[Series]:
    for series in group_series(scan_folder(folder)):
        parts, n_places = [series], len(places_of(series.frames))
        if 1 < n_places < len(series.frames):
            with suppress(InputError):  # it may be no 4D scan, and must not stop the search
                parts = [Series(phase) for phase in _phases(series) if len(phase) == n_places]
        yield from (part for part in parts if n_places > 1 and _is_whole(part))


def _phases(series: Series) -> Iterator[tuple[Frame, ...]]:
    """The frames of each phase of a 4D scan in one series. Phases that share a file are not told apart."""
    for phase in list_dicom_phases(series.path, lambda note: None):
        yield tuple(frame for frame in series.frames if frame.dataset.SOPInstanceUID in phase.uids)


def _is_whole(series: Series) -> bool:
    """A series with missing slices cannot be the one that was registered, and must not stop the search."""
    try:
        return bool(series.grid)
    except InputError:
        return False
