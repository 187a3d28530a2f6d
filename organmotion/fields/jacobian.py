"""Where a field folds. `Field.jacobian` gives the volume change, but its central differences can miss a fold."""

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.kernels.jacobian import determinants, least_corner_determinants


def least_corner_jacobians(field: Field) -> Array:
    """For each cell between voxels, the least Jacobian determinant at its eight corners."""
    cells = tuple(max(count - 1, 1) for count in field.grid.shape)
    return determinants(least_corner_determinants, field.vectors_mm, field.grid.affine[:3, :3], cells)
