"""A stereotactic plan for the liver tumour. It has the shape of a real dose, but is not a dose calculation."""

import numpy as np

from organmotion.core.arrays import Array
from organmotion.phantom.abdomen import TUMOUR_CENTRE_MM, TUMOUR_RADIUS_MM
from organmotion.phantom.shapes import Points

ISOCENTRE_DOSE_GY = 55.0
_GANTRY_DEGREES = (10, 50, 90, 130, 170, 210, 250, 290, 330)
_APERTURE_RADIUS_MM = TUMOUR_RADIUS_MM + 12
_PENUMBRA_MM = 3.0
_ATTENUATION_PER_MM = 0.004
_BUILD_UP_MM = 5.0
_SCATTER_SHARE, _SCATTER_RANGE_MM = 0.1, 45.0


def dose_gy(at: Points, to_skin: Array) -> Array:
    """Nine round coplanar beams that weaken with depth, with a broad scatter term."""
    x, y, z = at.minus(TUMOUR_CENTRE_MM)
    beams = np.zeros(to_skin.shape, np.float32)
    for angle in np.radians(_GANTRY_DEGREES):
        sine, cosine = float(np.sin(angle)), float(np.cos(angle))
        off_axis = np.sqrt((x * cosine + y * sine) ** 2 + z**2)
        fluence = 0.5 - 0.5 * np.tanh((off_axis - _APERTURE_RADIUS_MM) / (2 * _PENUMBRA_MM))
        beams += fluence * np.exp(-_ATTENUATION_PER_MM * (y * cosine - x * sine).clip(min=-500))
    scatter = np.exp(-(x**2 + y**2 + z**2) / (2 * _SCATTER_RANGE_MM**2))
    build_up = -np.expm1(np.minimum(to_skin, 0) / _BUILD_UP_MM)
    share = (1 - _SCATTER_SHARE) * beams / len(_GANTRY_DEGREES) + _SCATTER_SHARE * scatter
    return ISOCENTRE_DOSE_GY * share * build_up
