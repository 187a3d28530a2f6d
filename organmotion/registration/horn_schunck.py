"""Optical flow (Horn and Schunck 1981): minimise ∫ (moving(x + u) − fixed(x))² + α² |∇u|²."""

from dataclasses import replace

import numpy as np

from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.registration.fixed_axes import MaskedPair
from organmotion.registration.variational import coarse_to_fine, image_gradient, relax_field, warp_moving

_ALPHA_FINEST, _ALPHA_COARSER = 0.07, 0.12
"""As a share of the fixed image's standard deviation, so the images' units do not matter."""
_WARPS_FINEST, _WARPS_COARSER = 5, 10


def register_horn_schunck(fixed: Image, moving: Image, *, mask: Image | None = None, progress: Progress) -> Field:
    return coarse_to_fine(fixed, moving, mask, progress, _refine)


def _refine(level: MaskedPair, field: Field, is_finest: bool) -> Field:
    alpha, warps = (_ALPHA_FINEST, _WARPS_FINEST) if is_finest else (_ALPHA_COARSER, _WARPS_COARSER)
    field = field.on(level.fixed.grid)
    contrast = np.float32(level.fixed.array.std() or 1)
    # The gradient is warped, not taken of the warped image: that one turns round in a fold, and deepens it.
    derivatives = [replace(level, moving=part) for part in _derivatives(level.moving)]
    for _ in range(warps):
        warped, weights = warp_moving(level, field)
        weights /= contrast
        # Brightness is linearised about the present field: slopes · u + offsets = 0.
        slopes = np.stack([weights * warp_moving(part, field)[0] for part in derivatives])
        mismatch = weights * (warped - level.fixed.array)
        offsets = mismatch - np.einsum("i...,...i", slopes, field.vectors_mm)
        # Where the mismatch is large, that line holds only nearby. Damping shortens steps and moves no minimum.
        damping = np.square(mismatch / min(field.grid.spacing_mm[:2]))
        relax_field(field, alpha**2, field.vectors_mm.copy(), damping, (slopes, offsets))
    return field


def _derivatives(image: Image) -> list[Image]:
    """The derivatives along the fixed image's x, y and z, which need not be the image's own axes."""
    to_fixed = np.linalg.inv(image.grid.axes).T.astype(np.float32)
    return [Image(part, image.grid) for part in np.tensordot(to_fixed, image_gradient(image.array, image.grid), 1)]
