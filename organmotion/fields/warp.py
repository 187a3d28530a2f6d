"""Images and structures warped by a DVF: result(x) = source(x + u(x)), on `grid` or else on the field's grid."""

import numpy as np

from organmotion.core.arrays import Mask
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Dose, Image
from organmotion.core.structures import Structures
from organmotion.io.fields import FieldLike, as_field
from organmotion.io.images import ImageLike, as_image
from organmotion.io.segmentations import StructuresLike, as_structures


def warp_image(image: ImageLike, field: FieldLike, grid: Grid | None = None, *, outside: float | None = None) -> Image:
    """image(x + u(x)), by linear interpolation. The result keeps the image's type, so whole numbers are rounded.

    Where the image has nothing to give, the result is `outside`: by default NaN, or in whole numbers the background.
    Only tissue that enters a scan across its border takes the values at that border. A `Dose` never does.
    """
    image, field = as_image(image), as_field(field, grid=grid)
    grid = grid or field.grid
    warped = field.warp_with_edge(image, grid)
    if isinstance(image, Dose):
        known = field.lands_in(_whole(image.grid), grid) & field.known_on(grid)
    elif image.grid.contains(grid.corners_mm).all():
        return warped
    else:
        known = _in_view(image.grid, field, grid)
    if outside is None:
        outside = np.nan if image.array.dtype.kind == "f" else min(image.array.min(), 0)
    warped.array[~known] = outside
    return type(image)(warped.array, grid)


def warp_structures(structures: StructuresLike, field: FieldLike, grid: Grid | None = None) -> Structures:
    """The structures at x + u(x). The result has no segment where `warp_image` would have no value."""
    field = as_field(field, grid=grid)
    structures, grid = as_structures(structures), grid or field.grid
    layers = [
        field.warp_with_edge(Image(layer, structures.grid), grid, is_labels=True).array for layer in structures.layers
    ]
    if not structures.grid.contains(grid.corners_mm).all():
        in_view = _in_view(structures.grid, field, grid)
        layers = [layer * in_view for layer in layers]
    return Structures(tuple(layers), structures.segments, grid)


def _in_view(source: Grid, field: Field, grid: Grid) -> Mask:
    """The voxels of `grid` that lie in the source, before or after their displacement."""
    return _whole(source).on(grid, nearest=True).array | field.lands_in(_whole(source), grid)


def _whole(grid: Grid) -> Image:
    return Image(np.ones(grid.shape, bool), grid)
