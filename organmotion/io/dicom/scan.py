"""Finding and opening DICOM files."""

import re
import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from pydicom import Dataset, FileDataset, dcmread
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from organmotion.core.errors import InputError, OrganMotionError, OrganMotionWarning, naming
from organmotion.io.dicom.signature import SIGNATURE_BYTES, archive_of, is_dicom_file, starts_as_dicom

MAX_FILES = 50_000
MAX_ARCHIVE_BYTES = 4_000_000_000
_DISC_INDEX = "DICOMDIR"
_UNDEFINED_LENGTH = 0xFFFFFFFF
_PIXELS_GROUP = 0x7FE0


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Report any error in this block as a fault of the DICOM file at `path`.

    pydicom parses a value on first use, warns of breaches that do not matter here, and has no error of its own.
    """
    with warnings.catch_warnings(), naming(path):
        warnings.filterwarnings("ignore", module="pydicom|numpy|organmotion")  # `warn_user` names the caller's module
        try:
            yield
        except (OrganMotionError, OrganMotionWarning, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"{path} is damaged or incomplete DICOM ({error}). Copy or export it again.") from error


def read_dataset(path: Path | str, *, pixels: bool = False) -> Dataset:
    """The dataset in one file. Long values are read when first used, so reading a header costs little."""
    path = Path(path)
    if archive := archive_of(path):
        if found := _unpacked(archive, path):
            return found[0]
        raise InputError(f"{path} is not a DICOM file in that archive. Give the archive itself to list its series.")
    with reading(path):
        return _checked(dcmread(path, force=True, defer_size=None if pixels else 4096), path.stat().st_size)


def read_whole(header: Dataset) -> Dataset:
    """The dataset with its long values, such as pixels. A file from an archive has them already."""
    return header if archive_of(path_of(header)) else read_dataset(path_of(header), pixels=True)


def read_headers(paths: Iterable[Path]) -> list[Dataset]:
    """The files' headers, in the natural order of their names. Copies count once."""
    return _distinct(map(read_dataset, paths))


def is_folder(path: Path) -> bool:
    """Whether it stands for many files: a folder, a zip archive, or a disc's DICOMDIR."""
    return path.is_dir() or archive_of(path) == path or path.name.upper() == _DISC_INDEX


def datasets_at(path: Path) -> list[Dataset]:
    return scan_folder(path) if is_folder(path) else [read_dataset(path)]


def scan_folder(folder: Path, *, subfolders: bool = True) -> list[Dataset]:
    """The headers of a folder's DICOM files, in the natural order of their names. Copies count once."""
    if archive := archive_of(folder):
        return _distinct(_unpacked(archive))
    if folder.is_file():
        return _on_disc(folder)
    paths = list(islice(folder.rglob("*") if subfolders else folder.glob("*"), MAX_FILES + 1))
    _check_count(folder, len(paths))
    shown = (path for path in paths if _is_shown(path.relative_to(folder)))
    # An empty file has no content to tell by, and is what a failed copy leaves.
    return read_headers(path for path in shown if is_dicom_file(path) or _is_empty_image(path))


def objects_in(path: Path, modalities: Collection[str]) -> list[Dataset]:
    """The file at `path`, which must have one of the modalities, or all such files in the folder at `path`."""
    return of_modality(datasets_at(path), modalities, path)


def of_modality(datasets: list[Dataset], modalities: Collection[str], path: Path) -> list[Dataset]:
    with reading(path):
        if found := [dataset for dataset in datasets if dataset.get("Modality") in modalities]:
            return found
        present = ", ".join(sorted({str(one.Modality) for one in datasets if "Modality" in one})) or "no DICOM"
    raise InputError(f"{path} holds {present}, and no {' or '.join(modalities)}. Give the right file.")


def only_one(found: list[Dataset], path: Path) -> Dataset:
    if len(found) > 1:
        folder = path.parent if path.name.upper() == _DISC_INDEX else path
        names = ", ".join(str(path_of(dataset).relative_to(folder)) for dataset in found)
        raise InputError(f"{path} holds {len(found)} {found[0].Modality} files. Give one of them: {names}.")
    return found[0]


def identity_of(dataset: Dataset) -> object:
    """A key that copies of a file share. Some anonymisers give every file one UID, so more than that must agree."""
    with reading(path_of(dataset)):
        keys = ("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient", "ContentTime")
        return tuple(str(dataset.get(key)) for key in keys) if dataset.get(keys[0]) else path_of(dataset)


def path_of(dataset: Dataset) -> Path:
    return Path(dataset.filename)


def uids_in(items: Iterable[Dataset]) -> set[str]:
    """Every UID in some datasets, at any depth. No other value is parsed, so long ones cost nothing."""
    found: set[str] = set()
    for item in items:
        for tag in item.keys():  # noqa: SIM118, iterating a dataset parses its values
            kind = dictionary_VR(tag) if dictionary_has_tag(tag) else None
            if kind == "SQ":
                found |= uids_in(item[tag].value)
            elif kind == "UI":
                found.add(str(item[tag].value))
    return found


def _distinct(datasets: Iterable[Dataset]) -> list[Dataset]:
    found: dict[object, Dataset] = {}
    for dataset in sorted(datasets, key=lambda dataset: natural_order(path_of(dataset))):
        found.setdefault(identity_of(dataset), dataset)
    return list(found.values())


def _is_shown(relative: Path) -> bool:
    return not any(part.startswith(".") for part in relative.parts)


def _is_empty_image(path: Path) -> bool:
    return path.suffix.lower() in (".dcm", ".ima") and path.is_file() and not path.stat().st_size


def _check_count(folder: Path, count: int) -> None:
    if count > MAX_FILES:
        raise InputError(f"{folder} holds more than {MAX_FILES:,} files. Give the folder of one patient or series.")


def _on_disc(index: Path) -> list[Dataset]:
    """The files in a DICOMDIR's folder, which must include all that it lists."""
    datasets = scan_folder(index.parent)
    with reading(index):
        records = read_dataset(index, pixels=True).get("DirectoryRecordSequence") or ()
        listed = {record.get("ReferencedSOPInstanceUIDInFile") for record in records} - {None}
        if missing := len(listed - {dataset.get("SOPInstanceUID") for dataset in datasets}):
            raise InputError(f"{missing} of the {len(listed)} files that it lists are missing. Copy them all again.")
    return datasets


def _unpacked(archive: Path, only: Path | None = None) -> list[Dataset]:
    """The DICOM files of a zip archive, read in memory, so that no copy of a patient's files is left on the disk."""
    datasets, total_bytes = list[Dataset](), 0
    try:
        with ZipFile(archive) as packed:
            _check_count(archive, len(packed.filelist))
            for member in packed.filelist:
                name = Path(member.filename.replace("\\", "/").lstrip("/"))
                if member.is_dir() or not _is_shown(name) or only not in (None, archive / name):
                    continue
                with packed.open(member) as file:
                    if not starts_as_dicom(start := file.read(SIGNATURE_BYTES)):
                        continue
                    if (total_bytes := total_bytes + member.file_size) > MAX_ARCHIVE_BYTES:
                        raise InputError(f"{archive} holds more than {MAX_ARCHIVE_BYTES / 1e9:g} GB. Unpack it first.")
                    content = BytesIO(start + file.read(member.file_size))
                with content, reading(archive / name):
                    datasets.append(_checked(dcmread(content, force=True), member.file_size))
                datasets[-1].filename = str(archive / name)
    except (BadZipFile, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{archive} is a damaged or incomplete zip archive ({error}). Copy it again.") from error
    except RuntimeError as error:
        raise InputError(
            f"{archive} has a password or an unusual compression. Unpack it, and give the folder."
        ) from error
    return datasets


def _checked(dataset: FileDataset, size_bytes: int) -> FileDataset:
    """The dataset, unless its file was cut short. pydicom would not complain, and a series would lack a slice."""
    if "TransferSyntaxUID" not in dataset.file_meta:  # older planning systems write no file header
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if is_implicit else ExplicitVRLittleEndian
    if "SOPClassUID" not in dataset and "DirectoryRecordSequence" not in dataset:
        raise EOFError("it has no SOP class")
    last = dataset.get_item(max(dataset.keys()), keep_deferred=True)
    end = last.value_tell + last.length if isinstance(last, RawDataElement) and last.length != _UNDEFINED_LENGTH else 0
    if end > size_bytes and dataset.file_meta.TransferSyntaxUID != DeflatedExplicitVRLittleEndian:
        raise EOFError("it ends in the middle of a value")
    if "Image Storage" in UID(dataset.get("SOPClassUID", "")).name and last.tag.group < _PIXELS_GROUP:
        raise EOFError("it ends before its pixels")
    return dataset


def natural_order(path: Path) -> list[str]:
    return [part.zfill(80) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path).casefold())]
