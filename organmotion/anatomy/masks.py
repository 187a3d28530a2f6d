"""Operations on masks that need neither numba nor scipy, which is slow to import."""

import numpy as np
import SimpleITK as sitk

from organmotion.core.arrays import Array, Mask


def between(mask: Mask, axis: int) -> Mask:
    """The mask filled from its first to its last voxel, in each line along `axis`."""
    lines = np.moveaxis(mask, axis, 0)
    if axis % mask.ndim == mask.ndim - 1:
        first, after = mask.argmax(axis=-1), mask.shape[-1] - mask[..., ::-1].argmax(axis=-1)
        index, after = np.arange(mask.shape[-1], dtype=np.int32), after * mask.any(axis=-1)
        return (index >= first.astype(np.int32)[..., None]) & (index < after.astype(np.int32)[..., None])
    up, down = lines.copy(), lines.copy()
    for step in range(1, len(lines)):  # ten times faster than accumulate
        up[step] |= up[step - 1]
        down[-1 - step] |= down[-step]
    return np.moveaxis(up & down, 0, axis)


def dilated(values: Array, voxels: int | Array) -> Array:
    """The largest value in a box of this half-width: one number, or one for each axis of the array."""
    values = values.copy()
    for axis, count in enumerate(np.broadcast_to(voxels, values.ndim)):
        lines = np.moveaxis(values, axis, 0)
        for _ in range(min(int(count), len(lines) - 1)):
            pairs = np.maximum(lines[1:], lines[:-1])
            lines[0], lines[-1] = pairs[0], pairs[-1]
            np.maximum(pairs[1:], pairs[:-1], out=lines[1:-1])
    return values


def eroded(mask: Mask, voxels: int | Array) -> Mask:
    """The mask eroded by a box of this half-width. The faces of the array do not erode it."""
    return ~dilated(~mask, voxels)


def pieces(mask: Mask) -> tuple[Array, Array]:
    """A label for each connected piece, and the number of voxels of each label. The background's is 0."""
    labels = sitk.GetArrayFromImage(sitk.ConnectedComponent(sitk.GetImageFromArray(mask.astype(np.uint8))))
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    return labels, sizes


def largest_pieces(mask: Mask, least_share: float) -> Mask:
    """The connected pieces that are at least this share of the largest."""
    labels, sizes = pieces(mask)
    return mask & (sizes >= least_share * sizes.max())[labels]
