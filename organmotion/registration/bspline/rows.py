"""Skip the blank ends of an image's rows, which are often half the voxels and hold no information."""

import numpy as np

from organmotion.core.arrays import Array

_CONTRAST = 0.03
_MARGIN_VOXELS = 3


def rows_with_contrast(values: Array) -> Array:
    """Weights of 1 from the first to the last voxel in each row that is unlike the image's corners, and a margin."""
    background = np.median(values[:, [0, -1]][:, :, [0, -1]])
    content = (values > background + _CONTRAST) | (values < background - _CONTRAST)
    width, filled = values.shape[2], content.any(axis=2)
    # How far the content reaches to the left and to the right, both from the far end of the row.
    reach = np.where(filled, width - np.stack([content.argmax(axis=2), content[..., ::-1].argmax(axis=2)]), -width)
    for across in (reach, reach.swapaxes(1, 2)):
        for _ in range(_MARGIN_VOXELS):
            before = across.copy()
            np.maximum(across[:, 1:], before[:, :-1], out=across[:, 1:])
            np.maximum(across[:, :-1], before[:, 1:], out=across[:, :-1])
    left, right = (reach + _MARGIN_VOXELS).astype(np.int32)[..., None]
    x = np.arange(width, dtype=np.int32)
    return ((x >= width - left) & (x < right)).astype(np.float32)
