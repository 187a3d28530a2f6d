"""Volumes in NRRD, NIfTI and MetaImage files, and DICOM series."""

import gzip
import locale
import math
import re
import shutil
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, OutputError, naming
from organmotion.core.grid import check_voxels
from organmotion.core.image import Image
from organmotion.io.dicom.signature import is_dicom
from organmotion.io.itk_paths import for_reading, for_writing

PathLike: TypeAlias = str | Path
VOLUME_SUFFIXES = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd")
_MOST_SHEAR = 1e-3  # the cosine between two axes: 0.5 mm across a whole scan
_SCANNER_SPACE = "1"
_FULL_BYTES = 1_000_000
_HEADER_BYTES = 65_536
_VALUES_PER_VOXEL = 4  # more layers or frames than this count toward the limit on voxels

if sys.platform == "win32":
    # SimpleITK hands file names to C's fopen as UTF-8, and Windows reads them so only under this locale.
    with suppress(locale.Error):  # before Windows 10
        locale.setlocale(locale.LC_CTYPE, ".UTF-8")


def read_image(path: PathLike) -> Image:
    """A volume file, a folder with one DICOM series, or any file of a series."""
    path = Path(path)
    if path.is_dir() or is_dicom(path):
        from organmotion.io.dicom.series import read_series

        return read_series(path)
    with naming(path):
        return Image.from_sitk(read_volume(path))


def write_image(image: Image, path: PathLike, *, compress: bool = False) -> None:
    write_volume(image.to_sitk(), path, compress=compress)


def is_volume_file(path: Path) -> bool:
    return path.name.lower().endswith(VOLUME_SUFFIXES)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_volume(path: PathLike) -> sitk.Image:
    """Whatever the file holds, with its header fields. Its size is checked before any voxel is read."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is {'a folder' if path.is_dir() else 'missing'}. Give a NRRD, NIfTI or MHA file.")
    reader = sitk.ImageFileReader()
    try:
        if path.suffix.lower() in (".mha", ".mhd"):
            _check_metaimage_axes(path)
        with for_reading(path) as name:
            reader.SetFileName(name)
            reader.ReadImageInformation()
            with naming(path):
                check_voxels(*reader.GetSize(), math.ceil(reader.GetNumberOfComponents() / _VALUES_PER_VOXEL))
            if is_nifti(path):
                _check_nifti_is_whole(path, reader)
                _check_nifti_is_upright(path, reader)
            return reader.Execute()
    except (RuntimeError, OSError, EOFError, zlib.error) as error:
        if "Failed to allocate memory" in str(error):
            raise InputError(f"{path} does not fit in memory. Crop it, or close other programs.") from error
        raise InputError(
            f"{path} cannot be read: it is damaged, or is not a NRRD, NIfTI or MHA volume ({_reason(error)}). "
            "Copy or export it again."
        ) from error


def header_of(volume: sitk.Image) -> dict[str, str]:
    """Older programs wrote names in other encodings than UTF-8. Their odd letters are replaced."""
    fields = {key: volume.GetMetaData(key) for key in volume.GetMetaDataKeys() if key.isascii()}
    return {key: text.encode(errors="surrogateescape").decode(errors="replace") for key, text in fields.items()}


def write_volume(
    volume: sitk.Image, path: PathLike, *, compress: bool = False, header: Mapping[str, str] | None = None
) -> None:
    path = Path(path)
    if not is_volume_file(path):
        raise OutputError(f"{path} has no known ending. Use one of: {', '.join(VOLUME_SUFFIXES)}.")
    if is_nifti(path) and _is_sheared(np.reshape(volume.GetDirection(), (volume.GetDimension(), -1))):
        raise OutputError(
            f"{path.name} would be misplaced: the scan is sheared, as from a tilted gantry, and NIfTI loses that. "
            "Write NRRD instead."
        )
    for key, value in (header or {}).items():
        volume.SetMetaData(key, value)
    try:
        with for_writing(path) as name:
            sitk.WriteImage(volume, name, useCompression=compress, compressionLevel=1)
        with path.open("r+b") as file:
            # ITK's writers can stop at a full disk without a word. Then one more byte does not fit either.
            size = file.seek(0, 2)
            file.write(b"\0")
            file.truncate(size)
    except (RuntimeError, OSError) as error:
        raise OutputError(f"{path.name} cannot be written. {_why_unwritten(path)}") from error


def _check_metaimage_axes(path: Path) -> None:
    """ITK hangs or crashes on an absurd count."""
    with path.open("rb") as file:
        counts = re.findall(rb"(?m)^[ \t]*NDims\s*[=:]\s*(\S+)", file.read(_HEADER_BYTES))
    if not all(re.fullmatch(rb"[1-9]", count) for count in counts):
        raise RuntimeError("its NDims is not a number of axes")


def _check_nifti_is_whole(path: Path, header: sitk.ImageFileReader) -> None:
    """ITK reads a NIfTI file that was cut short without complaint."""
    values = math.prod(int(header.GetMetaData(f"dim[{i + 1}]")) for i in range(int(header.GetMetaData("dim[0]"))))
    needed = int(float(header.GetMetaData("vox_offset"))) + values * int(header.GetMetaData("bitpix")) // 8
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        if file.seek(0, 2) < needed:
            raise EOFError("it ends before its last voxel")


def _check_nifti_is_upright(path: Path, header: sitk.ImageFileReader) -> None:
    """ITK passes over a sheared matrix without a word, and takes the header's other one, which cannot hold shear."""
    if header.GetMetaData("sform_code") == _SCANNER_SPACE:
        rows = np.array([header.GetMetaData(f"srow_{axis}").split() for axis in "xyz"], float)
        if _is_sheared(rows[:, :3]):
            raise InputError(
                f"{path} is sheared, as from a tilted gantry, and programs disagree on where such a NIfTI lies. "
                "Give the DICOM series, or a copy that was resampled without the tilt."
            )


def _is_sheared(axes: Array) -> bool:
    lengths = np.linalg.norm(axes, axis=0)
    return bool((np.abs(np.triu(axes.T @ axes, 1)) > _MOST_SHEAR * np.outer(lengths, lengths)).any())


def _why_unwritten(path: Path) -> str:
    """ITK's writers do not say, so the disk is asked."""
    if not path.parent.is_dir():
        return f"The folder {path.parent} does not exist."
    if shutil.disk_usage(path.parent).free < _FULL_BYTES:
        return "The disk is full. Free some space, or choose another."
    return "Check that there is room for it, and that you may write in its folder."


def _reason(error: Exception) -> str:
    """The last line of ITK's messages says what happened; the others name its source files."""
    last_line = str(error).strip().rpartition("\n")[2]
    return getattr(error, "strerror", None) or re.sub(r"^(\[nrrd\] \w+|.*ERROR(: \w+\(\w+\))?): ", "", last_line)
