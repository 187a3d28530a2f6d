"""A patient's trained motion model, and the points by which its structures are followed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import pdist

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.prediction.breathing import BreathingModel
from organmotion.prediction.settings import TrainingSettings

_POINTS_A_STRUCTURE = 2000
_REGISTRATION_BIAS = 0.1
_BIAS_REACH_MM = 60


@dataclass(frozen=True, eq=False)
class Markers:
    """Points spread through each structure that holds any voxel. Their mean displacement is its centroid's."""

    names: list[str]
    centroids_mm: Array
    points_mm: Array

    @classmethod
    def of(cls, structures: Structures) -> "Markers":
        grid, names, centroids_mm, points_mm = structures.grid, [], [], []
        for segment in structures:
            mask = structures.mask(segment)
            if mask.array.any():
                names.append(segment.name)
                centroids_mm.append(grid.points_mm(mask.array).mean(axis=0))
                points_mm.append(_filling_mm(mask))
        return cls(names, np.array(centroids_mm), np.vstack(points_mm))

    def means(self, vectors_mm: Array) -> Array:
        """[..., structure, 3] from [..., point, 3]."""
        return vectors_mm.reshape(*vectors_mm.shape[:-2], len(self.names), _POINTS_A_STRUCTURE, 3).mean(-2, dtype=float)

    def registration_bias_mm(self, grid: Grid, distances_mm: Array | float = 0.0) -> Array:
        """What a series of registrations gets wrong alike in each centroid, so that no scatter shows it.

        At a point that is a tenth of a voxel, and a tenth of the distance moved. A large organ averages more of it out.
        """
        return _REGISTRATION_BIAS * np.hypot(np.cbrt(grid.voxel_volume_mm3), distances_mm) * self._coherences

    @cached_property
    def _coherences(self) -> Array:
        """The share of a point's error that stays in the structure's mean, if errors are alike over some reach."""
        apart_mm = np.array([pdist(self.points_mm[self.span(name, 10)]) for name in self.names])
        return np.sqrt(np.exp(-apart_mm / _BIAS_REACH_MM).mean(axis=1))

    def span(self, name: str, step: int = 1) -> slice:
        start = _POINTS_A_STRUCTURE * self.names.index(name)
        return slice(start, start + _POINTS_A_STRUCTURE, step)


@dataclass(frozen=True, eq=False)
class MotionModel:
    """All that forecasting needs, whatever measures the breath."""

    settings: TrainingSettings
    reference: Image
    structures: Structures
    breathing: BreathingModel
    times_s: Array
    depths_mm: Array
    """The breathing that was seen in training."""
    errors_mm: Array
    """From `model_errors_mm`."""

    @cached_property
    def markers(self) -> Markers:
        return Markers.of(self.structures)

    @property
    def interval_s(self) -> float:
        return float(np.median(np.diff(self.times_s)))


def _filling_mm(mask: Image) -> Array:
    """Points out to the smooth surface. Voxel centres keep half a voxel inside it, which would flatter the gate."""
    voxels = np.argwhere(mask.array)[:, ::-1]
    centres = voxels[np.linspace(0, len(voxels) - 1, _POINTS_A_STRUCTURE).astype(int)]
    spread = (centres + np.random.default_rng(0).uniform(-0.5, 0.5, centres.shape)).clip(
        0, np.array(mask.grid.size) - 1
    )
    is_inside = ndimage.map_coordinates(mask.array, spread.T[::-1], float, order=1) >= 0.5
    return mask.grid.to_mm(np.where(is_inside[:, None], spread, centres))


def model_errors_mm(structures: Structures, fields: list[Field], regressors: Array) -> Array:
    """The RMS error to expect in each centroid, from a model that was fitted to `fields` on `regressors`.

    Their scatter gives the fit's standard error, and a registration's bias is added.
    """
    markers = Markers.of(structures)
    moved_mm = np.array([markers.means(field.held_at(markers.points_mm)).ravel() for field in fields])
    design = np.column_stack([np.ones(len(fields)), regressors])
    solution, _, rank, _ = np.linalg.lstsq(design, moved_mm)
    squares = np.square(moved_mm - design @ solution).reshape(len(fields), -1, 3).sum(axis=2).mean(axis=0)
    return np.sqrt(squares * rank / max(len(fields) - rank, 1) + markers.registration_bias_mm(structures.grid) ** 2)
