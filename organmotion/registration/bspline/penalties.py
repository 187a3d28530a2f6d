"""What keeps a deformation smooth: bending, linear-elastic and log-Jacobian penalties on its control points."""

import itertools
import math

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.grid import Grid
from organmotion.fields.separable import along_each
from organmotion.kernels import spline_penalties
from organmotion.registration.bspline.settings import BSplineSettings

_BENDING = {2: 80.0, 3: 8.0}
"""By the number of axes. A slice has far fewer voxels for each control point, and things pass through it."""
_KNEE_PER_MM = 0.003
"""Curvature above this costs only in proportion, so that a bowel may ripple while noise elsewhere is smoothed away."""
_ELASTIC, _VOLUME = 0.01, 0.01
_COARSE_STIFFNESS = 2.0
"""Each coarser level is this much stiffer, since what it gets wrong is hard to undo."""
_SLIDING_STIFFNESS = 2.5
"""With sliding, the border takes the shear, and each region bends less."""
_BONE_STIFFNESS = 2000
"""Bone resists strain this many times more than soft tissue."""
_MATCH_STIFFNESS = 0.08
"""Roughly the metric's own second derivative for each control point, per mm²."""


class Penalties:
    """The penalties' sum over one lattice, of control points [region, component, z, y, x] in mm along its axes."""

    def __init__(
        self,
        lattice: Grid,
        settings: BSplineSettings,
        level: int = 0,
        *,
        sliding: bool = False,
        stiffness: float = 1,
        bone: Array | None = None,
        knee_per_mm: float = _KNEE_PER_MM,
    ) -> None:
        """`stiffness` multiplies them all. `bone` is the share of bone around each control point."""
        n_axes, stiffness = 2 if lattice.size[2] == 1 else 3, stiffness * _COARSE_STIFFNESS**level
        self._bending = _BENDING[n_axes] * settings.bending_weight * stiffness * (_SLIDING_STIFFNESS if sliding else 1)
        elastic = _ELASTIC * settings.elastic_weight * stiffness
        firmness = np.ones(lattice.n_voxels) if bone is None else 1 + _BONE_STIFFNESS * bone.ravel()
        self._elastic = (elastic * firmness).astype(np.float32)
        self._volume = _VOLUME * settings.jacobian_weight * stiffness
        self._knee_per_mm = knee_per_mm
        self._spacing_mm = np.array(lattice.spacing_mm, np.float32)
        self._strides = np.cumprod([1, *lattice.size[:2]], dtype=np.int64)
        pairs = list(itertools.combinations_with_replacement(range(n_axes), 2))
        self._pairs = self._strides[np.array(pairs)]
        scales = np.zeros((len(pairs), *lattice.shape), np.float32)
        for scale, (a, b) in zip(scales, pairs, strict=True):
            within = tuple(slice(lattice.size[axis] - (a, b).count(axis)) for axis in (2, 1, 0))
            scale[within] = math.sqrt(1 + (a != b)) / (lattice.spacing_mm[a] * lattice.spacing_mm[b])
        self._scales = scales.reshape(len(pairs), -1)
        interior = np.zeros(lattice.shape, np.float32)
        interior[slice(1, -1) if n_axes == 3 else slice(None), 1:-1, 1:-1] = 1
        self._interior = interior.ravel()
        self._modes, angles = zip(*map(_cosines, lattice.size), strict=True)
        x, y, z = ((2 - 2 * np.cos(angle)) / step**2 for angle, step in zip(angles, lattice.spacing_mm, strict=True))
        laplacian = x + y[:, None] + z[:, None, None]
        resistance = _MATCH_STIFFNESS + 2 * self._bending * laplacian**2 + (elastic + self._volume) * laplacian
        self._compliance = (1 / resistance).astype(np.float32)

    def add_to(self, gradient: Array, points: Array) -> float:
        """Add the derivative to `gradient`, and return the cost."""
        total, flat = 0.0, (*points.shape[:2], -1)
        for region, out in zip(points.reshape(flat), gradient.reshape(flat), strict=True):
            total += spline_penalties.bending(region, self._pairs, self._scales, self._knee_per_mm, self._bending, out)
            total += spline_penalties.strain(
                region, self._strides, self._spacing_mm, self._interior, self._elastic, self._volume, out
            )
        return total

    def preconditioned(self, force: Array) -> Array:
        """The gradient `force` times the inverse of the penalties' stiffness. It spreads a step into uniform tissue."""
        spectrum = along_each(self._modes, force)
        spectrum *= self._compliance
        return along_each([modes.T for modes in self._modes], spectrum)


def _cosines(count: int) -> tuple[Array, Array]:
    """The orthonormal cosine transform as a matrix, and its frequencies in radians for each point."""
    frequencies = np.pi * np.arange(count) / count
    modes = np.cos(frequencies[:, None] * (np.arange(count) + 0.5))
    return (modes / np.linalg.norm(modes, axis=1, keepdims=True)).astype(np.float32), frequencies
