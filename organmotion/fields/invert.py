"""The inverse of a displacement field."""

import numpy as np

from organmotion.core.field import Field
from organmotion.kernels import inversion
from organmotion.kernels.slabs import over_slices


def invert(field: Field, tolerance_mm: float = 0.002) -> tuple[Field, float]:
    """v on the same grid with v(x) + u(x + v(x)) = 0, and the largest residual in mm.

    A residual above the tolerance means that the field folds. Beyond its grid, u is taken to repeat its edge.
    """
    vectors = np.zeros(field.vectors_mm.shape, np.float32)
    worst_mm = np.empty(len(vectors), np.float32)
    mm_to_index = field.grid.inverse_affine[:3, :3].astype(np.float32)
    over_slices(
        inversion.invert, len(vectors), vectors.size, field.vectors_mm, mm_to_index, tolerance_mm, vectors, worst_mm
    )
    return Field(vectors, field.grid, field.is_zero_outside, field.undefined), float(worst_mm.max())
