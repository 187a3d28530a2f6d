"""Pulling images and label maps through a field: result(x) = source(x + u(x)).

The result lies on `grid`, by default the field's.
"""

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Dose, Image
from organmotion.core.structures import Structures
from organmotion.fields.resample import index_map, resample_field
from organmotion.kernels import sampling
from organmotion.kernels.slabs import over_slices


def warp_image(image: Image, field: Field, grid: Grid | None = None, *, outside: float | None = None) -> Image:
    """Linear interpolation. The result keeps the image's type, so whole numbers are rounded.

    Where the image has nothing to give, the result is `outside`: by default NaN, or in whole numbers the background.
    Only tissue that enters a scan across its border takes the values at that border. A `Dose` never does.
    """
    grid, is_dose = grid or field.grid, isinstance(image, Dose)
    warped = warp_with_edge(image, field, grid)
    if is_dose:
        known = _lands_inside(image.grid, field, grid) & field.known_on(grid)
    elif image.grid.contains(grid.corners_mm).all():
        return warped
    else:
        known = _in_view(image.grid, field, grid)
    if outside is None:
        outside = np.nan if image.array.dtype.kind == "f" else min(image.array.min(), 0)
    warped.array[~known] = outside
    return type(image)(warped.array, grid)


def warp_with_edge(image: Image, field: Field, grid: Grid | None = None) -> Image:
    """As `warp_image`, but the image repeats its edge without end."""
    array = np.ascontiguousarray(image.array)
    out, vectors, arguments = _prepare(array, image.grid, field, grid or field.grid)
    over_slices(sampling.warp, len(vectors), vectors.size, array, vectors, *arguments, array.dtype.kind != "f", out)
    return Image(out, grid or field.grid)


def warp_structures(structures: Structures, field: Field, grid: Grid | None = None) -> Structures:
    """The result has no segment where `warp_image` would have no value."""
    grid, layers = grid or field.grid, []
    for layer in map(np.ascontiguousarray, structures.layers):
        out, vectors, arguments = _prepare(layer, structures.grid, field, grid)
        over_slices(sampling.warp_labels, len(vectors), vectors.size, layer, vectors, *arguments, out)
        layers.append(out)
    if not structures.grid.contains(grid.corners_mm).all():
        in_view = _in_view(structures.grid, field, grid)
        layers = [layer * in_view for layer in layers]
    return Structures(tuple(layers), structures.segments, grid)


def _in_view(source: Grid, field: Field, grid: Grid) -> Mask:
    """The voxels of `grid` that lie in the source, before or after their displacement."""
    return Image(np.ones(source.shape, bool), source).on(grid, nearest=True).array | _lands_inside(source, field, grid)


def _lands_inside(source: Grid, field: Field, grid: Grid) -> Mask:
    padded = Grid(np.add(source.size, 2), source.spacing_mm, source.to_mm((-1, -1, -1)), source.direction)
    return warp_with_edge(Image(np.pad(np.ones(source.shape, np.float32), 1), padded), field, grid).array >= 0.5


def _prepare(
    array: Array, source: Grid, field: Field, grid: Grid
) -> tuple[Array, Array, tuple[Array, Array, Array, bool]]:
    # On the source's own grid only what moves is visited, and the rest stays bit for bit.
    box = grid.box_of(field.grid) if grid.matches(source) else None
    if box is None:
        field = resample_field(field, grid)
        out, corner, matrix = np.empty(grid.shape, array.dtype), np.zeros(3, int), index_map(grid, source)
    else:
        out, corner = array.copy(), np.array([part.start for part in box])
        matrix = np.column_stack([np.eye(3), corner[::-1]]).astype(np.float32)
    mm_to_index = source.inverse_affine[:3, :3].astype(np.float32)
    return out, field.vectors_mm, (matrix, mm_to_index, corner, box is not None)
