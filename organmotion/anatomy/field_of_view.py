"""Where a scan has data. The padding around a CBCT's cone, or around a resampled scan, is not air."""

import itertools

import numpy as np

from organmotion.anatomy.masks import between
from organmotion.core.arrays import Array, Box, Mask, bounding_box
from organmotion.core.image import Image

_CORNER_VOXELS = 3
_DRAWN_SHARE = 0.8
"""In a drawing, such as a label map, this share of the voxels equal their neighbour. In a scan, noise prevents it."""


def field_of_view(image: Image) -> Image | None:
    """A mask of the voxels that hold data, cropped to them. None if all do.

    Padding has one value, and fills a corner of the array. Gas of that same value counts as data where data enclose it.
    Air of that value cannot be told from padding, so the field of view of a masked scan ends at the skin.
    """
    values: list[float] = []
    data, part = np.ones(0, bool), image
    while found := [value for value in _corner_values(part.array) if value not in values]:  # padding may be padded
        values += found
        data = np.logical_and.reduce([part.array != value for value in values])
        box: Box | None = bounding_box(data, margin=1)
        if box is None:
            return None
        data, part = data[box], part.crop(box)
    if not values or _is_drawn(part.array, data):
        return None
    enclosed = sum(between(data, axis).view(np.uint8) for axis in range(3) if data.shape[axis] > 1)
    return Image(np.asarray(enclosed) >= 2, part.grid)


def _corner_values(array: Array) -> set[float]:
    """The values that fill a corner of the array, or of all within its outermost voxels."""
    values = set()
    for inset in (0, 1):
        ends = [
            (slice(inset, inset + _CORNER_VOXELS), slice(-inset - _CORNER_VOXELS, -inset or None))
            if count > 2 * _CORNER_VOXELS
            else (slice(None),)
            for count in array.shape
        ]
        values |= {array[box].min() for box in itertools.product(*ends) if array[box].min() == array[box].max()}
    return values


def _is_drawn(array: Array, data: Mask) -> bool:
    """Whether the image is made of flat shapes, whose outlines are then all that there is to match."""
    axis = int(np.argmax(array.shape))
    lines, inside = (np.moveaxis(part, axis, -1)[::3, ::3] for part in (array, data))
    flat = (lines[..., 1:] == lines[..., :-1]) & inside[..., 1:]
    return bool(flat.sum() >= _DRAWN_SHARE * inside.sum())
