"""The 2D frames of image files, whether a file holds one (classic) or many (enhanced)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid, check_voxels
from organmotion.io.dicom.scan import path_of, reading

_MAX_FRAMES = 100_000
_NUMBERS_OF_A_KIND = {"echo": "EchoNumbers", "TE": "EffectiveEchoTime", "b": "DiffusionBValue"}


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
        """The grid of this one slice, as thick as the file says."""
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
    def kind(self) -> tuple[str, ...]:
        """The words that tell it from other images of its place and moment: water or fat, an echo, a b value."""
        with reading(self.path):
            words = self.get("FrameType") or self.get("ImageType", ())
            numbers = {name: self.get(tag) for name, tag in _NUMBERS_OF_A_KIND.items()}
            return (
                *([words] if isinstance(words, str) else words),
                *filter(None, [self.get("ComplexImageComponent")]),
                *(f"{name} {value}" for name, value in numbers.items() if value is not None),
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
    """The frames of a grey-scale image. Any other file, such as a dose or a segmentation, has none."""
    with reading(path_of(dataset)):
        is_grey = "Rows" in dataset and dataset.get("SamplesPerPixel", 1) == 1
        if not is_grey or dataset.get("Modality") in ("RTDOSE", "SEG"):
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
