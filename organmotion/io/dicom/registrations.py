"""Reading Spatial Registration (PS3.3 C.20.2) and Deformable Spatial Registration (C.20.3) objects.

Either gives the field from the registered frame (the fixed image) to the source frame (the moving one).
"""

from pathlib import Path

import numpy as np
from pydicom import Dataset

from organmotion.core.arrays import Array, bounding_box
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.io.dicom.frames import axes_from
from organmotion.io.dicom.scan import objects_in, only_one, path_of, reading
from organmotion.io.notes import Warn

_GRID = "DeformableRegistrationGridSequence"


def read_registration(path: Path, grid: Grid | None, warn: Warn) -> Field:
    """The DVF of a REG object, whatever its SOP class. One that holds only matrices is sampled on `grid`."""
    dataset = only_one(objects_in(path, ["REG"]), path)
    with reading(path_of(dataset)):
        item = moving_item(dataset)
        if not item.get(_GRID):
            if "MatrixRegistrationSequence" not in item and np.allclose(_to_source(item), np.eye(4)):
                raise InputError("It lacks its deformation grid. Export the registration again, with its vectors.")
            if grid is None:
                raise InputError("It holds only a matrix. Give the grid of the fixed image to sample it on.")
            warn("The DICOM registration holds only a matrix, and no deformation.")
            return _after_matrices(Field.zero(grid), _to_source(item), np.eye(4))
        offsets = _defined_part(_offsets(item[_GRID][0], is_little_endian=dataset.original_encoding[1]), warn)
        return _after_matrices(offsets, *_pre_and_post(item))


def is_deformable(dataset: Dataset) -> bool:
    return bool(moving_item(dataset).get(_GRID))


def moving_item(dataset: Dataset) -> Dataset:
    """The item that registers the moving image. Most systems add an identity item for the fixed one."""
    items = [*(dataset.get("DeformableRegistrationSequence") or ()), *(dataset.get("RegistrationSequence") or ())]
    frames = [item.get("SourceFrameOfReferenceUID", item.get("FrameOfReferenceUID")) for item in items]
    found = (
        [item for item in items if item.get(_GRID)]
        or [item for item in items if not np.allclose(_to_source(item), np.eye(4))]
        or [item for item, frame in zip(items, frames, strict=True) if frame != dataset.get("FrameOfReferenceUID")]
    )
    if len(found) != 1:
        raise InputError(f"It holds {len(found)} registrations. Export the registration of one pair of images.")
    return found[0]


def _matrix(item: Dataset) -> Array:
    matrix = np.array(item.FrameOfReferenceTransformationMatrix, float).reshape(4, 4)
    if not np.isfinite(matrix).all() or not np.allclose(matrix[3], (0, 0, 0, 1), atol=1e-6):
        raise InputError("A matrix is not affine in row-major order. Export the registration again.")
    return matrix


def _pre_and_post(item: Dataset) -> tuple[Array, Array]:
    pre, post = (item.get(f"{when}DeformationMatrixRegistrationSequence") for when in ("Pre", "Post"))
    return _matrix(pre[0]) if pre else np.eye(4), _matrix(post[0]) if post else np.eye(4)


def _to_source(item: Dataset) -> Array:
    """The matrix from the registered frame to the source frame. A rigid object stores the opposite direction."""
    if "MatrixRegistrationSequence" not in item:
        pre, post = _pre_and_post(item)
        return post @ pre
    to_registered = np.eye(4)
    for step in item.MatrixRegistrationSequence[0].MatrixSequence:
        to_registered = _matrix(step) @ to_registered
    return np.linalg.inv(to_registered)


def _offsets(item: Dataset, *, is_little_endian: bool | None) -> Field:
    grid = Grid(
        list(item.GridDimensions),
        list(item.GridResolution),
        list(item.ImagePositionPatient),
        axes_from(item.ImageOrientationPatient),
    )
    if len(item.VectorGridData) != 12 * grid.n_voxels:
        raise EOFError(f"its vectors do not fill a grid of {grid.size}")
    vectors = np.frombuffer(item.VectorGridData, "<f4" if is_little_endian else ">f4")
    return Field(vectors.reshape(*grid.shape, 3).astype(np.float32), grid)


def _defined_part(offsets: Field, warn: Warn) -> Field:
    """The field cropped to its defined vectors, with the rest marked. NaN in the file means undefined, not zero."""
    defined = np.isfinite(offsets.vectors_mm.sum(axis=-1))
    if defined.all():
        return offsets
    if (box := bounding_box(defined)) is None:
        raise InputError("All its vectors are undefined. Export the registration again.")
    from scipy import ndimage

    warn(f"The DICOM registration leaves {100 - 100 * defined.mean():.3g}% of its vectors undefined, and so unknown.")
    nearest = ndimage.distance_transform_edt(
        ~defined[box], offsets.grid.spacing_mm[::-1], return_distances=False, return_indices=True
    )
    return Field(offsets.vectors_mm[box][tuple(nearest)], offsets.grid.crop(box), undefined=~defined[box])


def _after_matrices(offsets: Field, pre: Array, post: Array) -> Field:
    """The DVF that takes each grid point x to post(pre(x) + offset(x)), as C.20.3.1.1 defines it."""
    if np.array_equal(pre, np.eye(4)) and np.array_equal(post, np.eye(4)):
        return offsets
    moved = post @ pre - np.eye(4)
    vectors = offsets.vectors_mm @ post[:3, :3].T.astype(np.float32)
    for z, plane in enumerate(vectors):  # by slices, to spare memory
        plane += offsets.grid.crop(np.s_[z : z + 1, :, :]).points_mm()[0] @ moved[:3, :3].T + moved[:3, 3]
    return Field(vectors, offsets.grid, undefined=offsets.undefined)
