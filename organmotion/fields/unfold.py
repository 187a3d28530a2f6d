"""Mending the folds of a dense field."""

import numpy as np

from organmotion.core.errors import RegistrationError
from organmotion.core.field import Field
from organmotion.fields.jacobian import least_corner_jacobians
from organmotion.kernels import jacobian, relaxing

_LEAST_JACOBIAN = 0.02
_PASSES, _PASSES_BETWEEN_WIDENING = 600, 10


def unfold(field: Field) -> Field:
    """Smooth the field, in place, around each cell that folds at one of its corners, until none does."""
    vectors, shape = field.vectors_mm, np.array(field.grid.shape)
    steps = field.grid.affine[:3, :3]
    geometry = steps.astype(np.float32), float(np.linalg.det(steps))
    weights = (np.array(field.grid.size) > 1) / np.square(field.grid.spacing_mm)
    cells = np.ascontiguousarray(np.argwhere(least_corner_jacobians(field) < _LEAST_JACOBIAN))
    marks = np.zeros(shape, np.int16)
    for number in range(_PASSES):
        if not len(cells):
            return field
        reach = number // _PASSES_BETWEEN_WIDENING
        corners = relaxing.voxels_around(cells, -reach, reach + 1, shape, marks, 2 * number + 1)
        relaxing.smooth_vectors(vectors, corners, (0.4 * weights / weights.sum()).astype(np.float32))
        cells = relaxing.voxels_around(corners, -1, 0, np.maximum(shape - 1, 1), marks, 2 * number + 2)
        cells = cells[jacobian.least_determinants_of(vectors, cells, *geometry) < _LEAST_JACOBIAN]
    raise RegistrationError("The field folds, and smoothing does not mend it. Check that both scans show one patient.")
