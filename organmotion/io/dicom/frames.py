"""The 2D frames of image files, whether a file holds one (classic) or many (enhanced)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.pixels.utils import pixel_array

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid, check_voxels
from organmotion.io.dicom.scan import path_of, read_dataset, reading
from organmotion.io.itk_paths import for_reading

_MAX_FRAMES = 100_000


@dataclass(frozen=True, eq=False)
class Frame:
    dataset: Dataset
    index: int = 0

    @property
    def path(self) -> Path:
        return path_of(self.dataset)

    def get(self, keyword: str, default: Any = None) -> Any:
        """The attribute's value for this frame: from its own functional groups, the shared ones, or the file."""
        for place in self._places:
            if (value := place.get(keyword)) not in (None, ""):
                return value
        return default

    @cached_property
    def grid(self) -> Grid:
        """One slice, as thick as the file says."""
        with reading(self.path):
            needed = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
            if missing := [keyword for keyword in needed if self.get(keyword) is None]:
                raise InputError(f"It has no {missing[0]}, so its place in the patient is unknown. Export it again.")
            between_rows, between_columns = self.get("PixelSpacing")
            return Grid(
                (self.dataset.Columns, self.dataset.Rows, 1),
                (between_columns, between_rows, abs(float(self.get("SliceThickness", 1))) or 1),
                list(self.get("ImagePositionPatient")),
                axes_from(self.get("ImageOrientationPatient")),
                str(self.dataset.get("FrameOfReferenceUID") or ""),
            )

    @cached_property
    def _places(self) -> list[Dataset]:
        groups = [
            *(self.dataset.get("PerFrameFunctionalGroupsSequence") or [])[self.index : self.index + 1],
            *(self.dataset.get("SharedFunctionalGroupsSequence") or []),
        ]
        macros = (element for group in groups for element in group if element.VR == "SQ" and not element.is_private)
        return [*(item for macro in macros for item in macro.value), self.dataset]


def frames_of(dataset: Dataset) -> list[Frame]:
    """None if the file is not a grey-scale image. A dose is not one."""
    with reading(path_of(dataset)):
        if "Rows" not in dataset or dataset.get("SamplesPerPixel", 1) != 1 or dataset.get("Modality") == "RTDOSE":
            return []
        if (count := int(dataset.get("NumberOfFrames") or 1)) > _MAX_FRAMES:
            raise InputError(f"It claims {count:,} frames, and the limit is {_MAX_FRAMES:,}. Export fewer.")
        check_voxels(count, dataset.Rows, dataset.Columns)
        return [Frame(dataset, index) for index in range(count)]


def axes_from(orientation: Sequence[float]) -> Array:
    """The columns are the directions along a row, down a column, and their cross product."""
    along_row, down_column = np.reshape(np.array(orientation, float), (2, 3))
    axes = np.column_stack([along_row, down_column, np.cross(along_row, down_column)])
    return axes / np.linalg.norm(axes, axis=0)


def read_pixels(frames: Sequence[Frame]) -> Array:
    """[frame, row, column] after each frame's rescale: int16 if that holds every value exactly, else float32."""
    shape = (len(frames), *frames[0].grid.shape[1:])
    with reading(frames[0].path):
        check_voxels(*shape)
    by_file: dict[Path, list[int]] = {}
    for number, frame in enumerate(frames):
        by_file.setdefault(frame.path, []).append(number)
    result: Array = np.empty(shape, np.int16)
    for path, numbers in by_file.items():
        with reading(path):
            for number, values in zip(numbers, _rescaled([frames[number] for number in numbers]), strict=True):
                if result.dtype == np.int16 and not np.array_equal(values.astype(np.int16), values):
                    result = result.astype(np.float32)
                result[number] = values
    return result


def _rescaled(frames: list[Frame]) -> list[Array]:
    """The values of some frames of one file."""
    header = frames[0].dataset
    if header.file_meta.TransferSyntaxUID.is_compressed and int(header.get("NumberOfFrames") or 1) == 1:
        # pydicom needs further packages for the lossless JPEG of most archives. SimpleITK decodes it, and rescales.
        with for_reading(frames[0].path) as name:
            return [sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO"))[0]] * len(frames)
    stored = pixel_array(read_dataset(frames[0].path, pixels=True)).reshape(-1, header.Rows, header.Columns)
    return [
        stored[frame.index] * np.float32(frame.get("RescaleSlope", 1)) + np.float32(frame.get("RescaleIntercept", 0))
        for frame in frames
    ]
