"""From control points to displacement fields. This needs no numba, so Slicer's own process may use it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.separable import along_each
from organmotion.fields.shrink import blur
from organmotion.kernels.slabs import one_blas_thread
from organmotion.registration.bspline.lattice import control_lattice, spline_bases


@dataclass(frozen=True, eq=False)
class SplineSpace:
    """All the fields that control points `spacing_mm` apart can make on `grid`.

    Control points are displacements in LPS mm, as [region, z, y, x, 3]. There is one region, or two with a
    `sliding_region` (a mask on the moving image): first its inside, then its outside.
    """

    grid: Grid
    spacing_mm: tuple[float, ...]
    sliding_region: Image | None = None
    border_blur_mm: float = 0
    """Smooths the voxels' steps out of the region's border. Every voxel's centre stays on its side."""

    @cached_property
    def lattice(self) -> Grid:
        return control_lattice(self.grid, self.spacing_mm)

    @property
    def shape(self) -> tuple[int, ...]:
        return (1 if self.sliding_region is None else 2, *self.lattice.shape, 3)

    @cached_property
    def distance_mm(self) -> Image | None:
        """The distance from the sliding region's border, negative inside."""
        distance = None if self.sliding_region is None else signed_distance(self.sliding_region)
        if distance is None or not self.border_blur_mm:
            return distance
        most_mm = 0.49 * min(distance.grid.spacing_mm)
        change_mm = blur(distance.array, distance.grid, self.border_blur_mm) - distance.array
        return Image(distance.array + change_mm.clip(-most_mm, most_mm), distance.grid)

    def checked(self, control_points_mm: Array) -> Array:
        """Control points in this space's shape, from that or from a flat vector."""
        points = np.asarray(control_points_mm, np.float32)
        if points.shape not in (self.shape, (np.prod(self.shape),)) or not np.isfinite(points).all():
            raise InputError(
                f"Control points must be finite and of shape {self.shape}; these have shape {points.shape}. "
                "Take them from a registration with the same fixed grid, spacing and sliding region."
            )
        return points.reshape(self.shape)

    def region_fields(self, control_points_mm: Array) -> list[Field]:
        """Each region's smooth field over the whole grid. Invert these, and take their Jacobians, one by one."""
        bases = spline_bases(self.lattice, self.grid)
        with one_blas_thread():
            return [
                Field(along_each(bases, points, x_axis=-2), self.grid) for points in self.checked(control_points_mm)
            ]

    def field(self, control_points_mm: Array) -> Field:
        """The field of any control points: each voxel moves with the region that it falls in."""
        fields = self.region_fields(control_points_mm)
        if len(fields) == 1:
            return fields[0]
        return Field(np.where(self.inside(fields).array[..., None], *(part.vectors_mm for part in fields)), self.grid)

    def near(self, field: Field) -> Array:
        """Control points whose field is close to `field`, which lies on this grid."""
        first = self.grid.to_index(self.lattice.origin_mm)
        x, y, z = (
            np.rint(start + np.arange(count) * step_mm / voxel_mm).clip(0, n_voxels - 1).astype(int)
            for start, count, step_mm, voxel_mm, n_voxels in zip(
                first, self.lattice.size, self.spacing_mm, self.grid.spacing_mm, self.grid.size, strict=True
            )
        )
        return field.vectors_mm[np.ix_(z, y, x)][None]

    def inside(self, region_fields: list[Field]) -> Image:
        """Which voxels move with the first region: those whose two warped distances have a negative sum."""
        total = np.zeros(self.grid.shape, np.float32)
        if self.distance_mm is None:
            return Image(total == 0, self.grid)
        from scipy import ndimage  # slow to import, and only sliding needs it

        distance = self.distance_mm
        to_index = (distance.grid.inverse_affine[:3, :3].T)[:, ::-1].astype(np.float32)
        plane = distance.grid.to_index(self.grid.crop((slice(0, 1), slice(None), slice(None))).points_mm()[0])
        step = distance.grid.inverse_affine[:3, :3] @ self.grid.affine[:3, 2]
        for z in range(len(total)):  # by slices, to keep memory small
            for part in region_fields:
                where = (plane + z * step)[..., ::-1] + part.vectors_mm[z] @ to_index
                total[z] += ndimage.map_coordinates(distance.array, np.moveaxis(where, -1, 0), order=1, mode="nearest")
        return Image(total < 0, self.grid)


def signed_distance(region: Image) -> Image:
    """Millimetres from the region's border, which lies midway between voxels; negative inside."""
    inside = region.array != 0
    if inside.all() or not inside.any():
        raise InputError("The sliding region is empty or fills the image. Draw it around the organs that slide.")
    maps = [
        sitk.SignedMaurerDistanceMap(Image(side, region.grid).to_sitk(), squaredDistance=False, useImageSpacing=True)
        for side in (inside, ~inside)
    ]
    return Image((sitk.GetArrayViewFromImage(maps[0]) - sitk.GetArrayViewFromImage(maps[1])) / 2, region.grid)
