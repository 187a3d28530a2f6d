"""A displacement field."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from organmotion.core.arrays import Array, Box, Mask
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image, array_to_sitk


@dataclass(frozen=True, eq=False)
class Field:
    """Maps x to x + u(x). `vectors_mm` is u as float32 [z, y, x, 3], with LPS components whatever the grid's axes.

    As in ITK, u is linear between voxels, and holds its value to the edge of the outer voxels. Beyond, it is unknown.
    """

    vectors_mm: Array
    grid: Grid
    is_zero_outside: bool = False
    """Whether the grid holds all that moves, as that of a twin's gut does."""
    undefined: Mask | None = None
    """The voxels for which its file gave no vector. There it is unknown too, and `vectors_mm` only fills the gap."""

    def __post_init__(self) -> None:
        if self.vectors_mm.shape != (*self.grid.shape, 3):
            raise InputError(f"Vectors of shape {self.vectors_mm.shape} do not fit a grid of shape {self.grid.shape}.")
        object.__setattr__(self, "vectors_mm", np.ascontiguousarray(self.vectors_mm, np.float32))

    @classmethod
    def zero(cls, grid: Grid) -> Field:
        return cls(np.zeros((*grid.shape, 3), np.float32), grid)

    @classmethod
    def from_sitk(cls, image: sitk.Image) -> Field:
        if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 3:
            raise InputError("A displacement field is a 3D image with three components (LPS, mm) in each voxel.")
        return cls(sitk.GetArrayFromImage(image), Grid.of(image))

    def to_sitk(self) -> sitk.Image:
        return array_to_sitk(self.vectors_mm, self.grid)

    def crop(self, box: Box) -> Field:
        undefined = None if self.undefined is None else self.undefined[box]
        return Field(self.vectors_mm[box], self.grid.crop(box), undefined=undefined)

    def magnitude(self) -> Image:
        return Image(np.sqrt(np.einsum("...i,...i", self.vectors_mm, self.vectors_mm)), self.grid)

    def at(self, points_mm: ArrayLike, outside: float = np.nan) -> Array:
        """The displacement at positions given along the last axis. It is `outside` where it is unknown."""
        outside = 0 if self.is_zero_outside else outside
        parts = [Image(self.vectors_mm[..., part], self.grid).at(points_mm, outside) for part in range(3)]
        vectors_mm = np.stack(parts, axis=-1)
        if self.undefined is not None:
            vectors_mm[Image(self.undefined.view(np.uint8), self.grid).at(points_mm) > 0.5] = outside
        return vectors_mm

    def held_at(self, points_mm: ArrayLike) -> Array:
        """As `at`, but the field repeats its edge: an organ that the scan cuts goes on moving."""
        inside_mm = self.grid.to_mm(self.grid.to_index(points_mm).clip(0, np.array(self.grid.size) - 1))
        return Field(self.vectors_mm, self.grid).at(inside_mm)

    def known_on(self, grid: Grid) -> Mask:
        """The voxels of `grid` whose displacement is known."""
        known = Image(np.ones(self.grid.shape, bool) if self.undefined is None else ~self.undefined, self.grid)
        return known.on(grid, nearest=True, outside=float(self.is_zero_outside)).array
