"""The files that belong with a chosen one. Discs and archives spread a series over several folders."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydicom import Dataset

from organmotion.io.dicom.scan import path_of, read_headers, scan_folder
from organmotion.io.dicom.signature import SIGNATURE_BYTES, archive_of, starts_as_dicom

_HEADER_BYTES = 32_768
_SAMPLED_FILES = 8
_MOST_FOLDERS = 1000
_IDENTITY = ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientID")


def beside(chosen: Dataset, uids: Sequence[object] | None = None) -> list[Dataset]:
    """The headers in the folder of `chosen`; or only those that mention one of `uids`, which is much faster."""
    path = path_of(chosen)
    if archive := archive_of(path):
        return [dataset for dataset in scan_folder(archive) if path_of(dataset).parent == path.parent]
    if uids is None:
        return scan_folder(path.parent, subfolders=False)
    return read_headers(file for file in _listed(path.parent)[0] if _mentions(_start(file), *uids))


def series_elsewhere(chosen: Dataset) -> Iterator[list[Dataset]]:
    """The files of its series in each other folder nearby."""
    for datasets in _folders_nearby(chosen) if chosen.get("SeriesInstanceUID") else ():
        if own := [dataset for dataset in datasets if all(dataset.get(key) == chosen.get(key) for key in _IDENTITY)]:
            yield own


def _folders_nearby(chosen: Dataset) -> Iterator[list[Dataset]]:
    """The headers in each folder below and beside its own, and further out while all belong to its study."""
    if archive := archive_of(path := path_of(chosen)):
        folders: dict[Path, list[Dataset]] = {}
        for dataset in scan_folder(archive):
            folders.setdefault(path_of(dataset).parent, []).append(dataset)
        yield from (datasets for folder, datasets in folders.items() if folder != path.parent)
        return
    series, study = map(chosen.get, _IDENTITY[:2])

    def may_belong(start: bytes) -> bool:  # an RTSTRUCT mentions the series too
        return _mentions(start, series) and _mentions(start[:SIGNATURE_BYTES], chosen.SOPClassUID)

    own = path.parent.resolve()
    seen, is_one_study = {own}, True
    for top in own.parents[:-1][:3] or [own]:
        queue = [top, *_listed(own)[1]]
        for folder in queue:
            if len(seen) > _MOST_FOLDERS or (folder in seen and folder != top):
                continue
            seen.add(folder)
            files, below = _listed(folder)
            sampled = files[:: len(files) // _SAMPLED_FILES + 1] + files[-1:]
            is_related = any(_mentions(_start(file), series, study) for file in sampled)
            if is_related and folder != own:
                yield read_headers(file for file in files if may_belong(_start(file)))
            if is_related or not files or folder == top:
                queue += below
            is_one_study &= is_related or not files
        if not is_one_study:
            return


def _listed(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's files and subfolders, without hidden ones. A folder that may not be read counts as empty."""
    with suppress(OSError), os.scandir(folder) as entries:
        shown = sorted((entry for entry in entries if not entry.name.startswith(".")), key=lambda entry: entry.name)
        return [Path(one) for one in shown if one.is_file()], [Path(one) for one in shown if one.is_dir()]
    return [], []


def _start(file: Path) -> bytes:
    """The first bytes of a DICOM file, to search for UIDs in. Parsing them would take ten times as long."""
    with suppress(OSError), file.open("rb") as opened:
        return start if starts_as_dicom(start := opened.read(_HEADER_BYTES)) else b""
    return b""


def _mentions(start: bytes, *uids: object) -> bool:
    return any(re.search(rb"\x00%b(?![\d.])" % re.escape(str(uid).encode()), start) for uid in uids if uid)
