"""The files that a step's command reads, and a hash of their content."""

import glob
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from organmotion.core.errors import InputError
from organmotion.io.cine.trackrad import frame_rate_file
from organmotion.io.dicom.signature import archive_of, is_dicom_file
from organmotion.runs.inventory import contents_of, file_hash, is_for_people
from organmotion.runs.record import is_run_folder, read_record

PHASE = "phase"
"""The one placeholder that the commands fill in themselves."""
_HEADER_BYTES = 1_000_000
# Where a header names other files: NRRD's and MetaImage's voxels, and the transform that Elastix starts from.
_DATA_FILES = re.compile(r"^\s*(?:data ?file|ElementDataFile)\s*[:=]\s*(.*)", re.IGNORECASE | re.MULTILINE | re.DOTALL)
_FIRST_TRANSFORM = re.compile(r"""InitialTransformParameters?FileName[\s=]+["']([^"']+)""")


def paths_in(argument: str, home: Path) -> list[Path]:
    """The existing paths that it could name: PATH, --option=NAME=PATH, PATH#COLUMN, or each {phase} of a path."""
    starts = (0, *(sign.end() for sign in re.finditer("=", argument)))
    texts = (argument[start:].strip() for start in starts)
    found: list[Path] = []
    for text in filter(None, (each for whole in texts for each in (whole, whole.rpartition("#")[0]))):
        pattern = glob.escape(os.path.expanduser(text)).replace(f"{{{PHASE}}}", "[0-9]*")  # noqa: PTH111, never raises
        with suppress(OSError, ValueError):  # most arguments are not paths
            found += filter(None, [archive_of(home / text)])
            found += (home / name for name in sorted(glob.glob(pattern, root_dir=home)))  # noqa: PTH207, may be absolute
    return list(dict.fromkeys(found))


def files_of(path: Path, skipping: Path | None = None) -> list[Path]:
    """All files that reading `path` may open. Nothing in the folder `skipping` counts."""
    if path.is_dir() and is_run_folder(path):
        return [path / name for name in ("run.json", *read_record(path).files) if not is_for_people(name)]
    folder = path if path.is_dir() else path.parent if path.name.upper() == "DICOMDIR" else None
    files = list(_with_companions(path)) if folder is None else [folder / name for name in contents_of(folder)]
    files = [file for file in files if skipping is None or not file.resolve().is_relative_to(skipping)]
    known = set(files)
    for file in files:  # which grows, since a transform may start from one that starts from another
        files += (named := [other for other in _named_in(file) if other not in known])
        known.update(named)
    return files


def hash_of(paths: Iterable[Path], skipping: Path | None = None) -> str:
    """A hash of the files' content and names. Names order a cine's frames, and name a folder's masks."""
    hashes = [(file.name, _hash_if_readable(file)) for path in paths for file in files_of(path, skipping)]
    return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()


def _hash_if_readable(file: Path) -> str:
    """The file's hash, or "" if it cannot be read. The step that reads it will say why."""
    try:
        return file_hash(file) if file.is_file() else ""
    except OSError:
        return ""


def _with_companions(file: Path) -> Iterator[Path]:
    """The file, with the rest of its DICOM series, or with any data file or sidecar of the same name."""
    yield file
    stem = Path(file.name.removesuffix(".gz")).stem
    with suppress(OSError, InputError):
        endings = (".hdr", ".cfl", ".img", ".json")
        yield from filter(Path.is_file, (file.with_name(stem + ending) for ending in endings))
        yield from filter(None, [frame_rate_file(file)])
        if is_dicom_file(file):
            from organmotion.io.dicom.neighbours import series_elsewhere  # pydicom is slow to import
            from organmotion.io.dicom.scan import path_of, read_dataset, reading

            yield from filter(is_dicom_file, sorted(file.parent.iterdir()))
            with reading(file):
                yield from (path_of(other) for part in series_elsewhere(read_dataset(file)) for other in part)


def _named_in(header: Path) -> list[Path]:
    folder, ending, found = header.parent, header.suffix.lower(), list[Path]()
    if ending not in (".nhdr", ".mhd", ".txt", ".toml"):
        return found
    with suppress(OSError, ValueError), header.open("rb") as file:
        text = file.read(_HEADER_BYTES).decode(errors="surrogateescape")
        if first := _FIRST_TRANSFORM.search(text):
            named = PureWindowsPath(first[1])
            found += folder / named.name, folder.resolve().parent / named.parent.name / named.name
        elif ending in (".nhdr", ".mhd") and (names := _DATA_FILES.search(text)):
            for line in filter(None, map(str.strip, names[1].splitlines())):  # one name, a LIST, or slice%03d.raw 1 9 1
                pattern = re.sub(r"%\d*d(\S*).*", r"*\1", glob.escape(line))
                found += (folder / name for name in sorted(glob.glob(pattern, root_dir=folder)))  # noqa: PTH207
    return [path.resolve() for path in found if path.is_file()]
