"""Bone, where a scan shows it."""

import numpy as np

from organmotion.core.image import Image
from organmotion.fields.shrink import blur

_BONE_HU = 200
_USUAL_SHARE = 0.3
"""The share of a vertebra that is above that density. A lower share is a rib, contrast agent or noise."""


def bone_share(ct: Image, sigma_mm: float) -> Image:
    """The share of bone: 1 in a solid bone and 0 in soft tissue, at a resolution of `sigma_mm`."""
    dense = blur(ct.array > _BONE_HU, ct.grid, sigma_mm)
    return Image(np.clip(dense / np.float32(_USUAL_SHARE) - np.float32(0.5), 0, 1), ct.grid)
