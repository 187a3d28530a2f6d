"""Displacement fields: read in any supported convention, and written in ITK's, with three LPS components in mm."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from organmotion.core.checks import check_choice
from organmotion.core.errors import InputError, naming
from organmotion.core.field import Field
from organmotion.core.field_formats import FIELD_FORMATS
from organmotion.core.grid import Grid
from organmotion.core.image import array_to_sitk
from organmotion.io.dicom.signature import is_dicom
from organmotion.io.images import PathLike, read_volume, write_volume
from organmotion.io.notes import Warn, log_note
from organmotion.io.transforms import TRANSFORM_SUFFIXES, read_transform, sample_transform
from organmotion.io.vector_volumes import ARRAY_SUFFIXES, field_of_volume, read_array_field

_PREVIEW_UNIT_MM = np.float32(0.01)


def read_field(path: PathLike, *, format: str = "auto", grid: Grid | None = None, warn: Warn = log_note) -> Field:
    """The field from the fixed image to the moving one.

    `format` says how a volume's or array's numbers are meant; transforms and DICOM leave no doubt.
    `grid` is the fixed image's. Transforms are sampled on it, and bare arrays lie on it.
    """
    check_choice("field format", format, FIELD_FORMATS)
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} is missing. Give a field, a transform or a DICOM registration.")
    if path.is_dir() or is_dicom(path):
        from organmotion.io.dicom.registrations import read_registration

        return read_registration(path, grid, warn)
    suffix = path.suffix.lower()
    volume = None if suffix in TRANSFORM_SUFFIXES + ARRAY_SUFFIXES else read_volume(path)
    with naming(path):
        if volume is not None:
            field = field_of_volume(volume, format, grid)
        elif suffix in ARRAY_SUFFIXES:
            field = read_array_field(path, format, grid)
        else:
            transform, own_grid = read_transform(path)
            field = sample_transform(transform, grid or own_grid)
        if not np.isfinite(field.vectors_mm).all():
            raise InputError("Some vectors are not numbers. Export the field again.")
    return field


def write_field(field: Field, path: PathLike, *, compress: bool = False, note: str = "") -> None:
    """A short `note` goes in the file's header."""
    write_volume(field.to_sitk(), path, compress=compress, header={"ITK_FileNotes": note} if note else None)


def write_preview_field(field: Field, path: PathLike) -> None:
    """For display only: whole hundredths of a millimetre, at half the size of floats."""
    write_volume(array_to_sitk(np.rint(field.vectors_mm / _PREVIEW_UNIT_MM).astype(np.int16), field.grid), path)


def read_preview_field(path: PathLike) -> Field:
    volume = read_volume(path)
    return Field(sitk.GetArrayViewFromImage(volume) * _PREVIEW_UNIT_MM, Grid.of(volume))
