"""Motion as a few fixed fields, each with a weight in every state."""

from dataclasses import dataclass

import numpy as np

from organmotion.core.arrays import Array, Box
from organmotion.core.field import Field
from organmotion.core.grid import Grid


@dataclass(frozen=True, eq=False)
class Modes:
    """Fixed DVFs, and their weights. `vectors_mm[i]` is float32 [mode, z, y, x, 3], and moves only `boxes[i]`.

    `weights` is [state, mode], with the modes of all boxes in order.
    """

    grid: Grid
    boxes: tuple[Box, ...]
    vectors_mm: tuple[Array, ...]
    weights: Array

    def field(self, state: int) -> Field:
        total = np.zeros((*self.grid.shape, 3), np.float32)
        ends = np.cumsum([len(vectors) for vectors in self.vectors_mm])
        weights = np.split(self.weights[state].astype(np.float32), ends[:-1])
        for box, vectors, own in zip(self.boxes, self.vectors_mm, weights, strict=True):
            if own.any():
                for plane, target in enumerate(total[box]):  # a plane stays in the cache
                    target += (own @ vectors[:, plane].reshape(len(own), -1)).reshape(target.shape)
        return Field(total, self.grid)

    def every(self, step: int) -> "Modes":
        """The same motion, sampled at every `step`th voxel along each axis."""
        boxes = tuple(tuple(slice(-(-part.start // step), -(-part.stop // step)) for part in box) for box in self.boxes)
        vectors = tuple(
            np.ascontiguousarray(group[(slice(None), *(slice(-part.start % step, None, step) for part in box))])
            for box, group in zip(self.boxes, self.vectors_mm, strict=True)
        )
        return Modes(self.grid.crop((slice(None, None, step),) * 3), boxes, vectors, self.weights)
