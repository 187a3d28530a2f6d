"""Single slices of a breathing patient, each with its own place and moment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import time_span
from organmotion.core.errors import InputError
from organmotion.core.image import Image


@dataclass(frozen=True, eq=False)
class Slices:
    """Slices of any orientation, in any order. Each is an image [1, row, column] whose third spacing is its thickness."""

    images: Sequence[Image]
    times_s: Array
    clock_s: float | None = None
    """The time of day at time 0, if known. Without it, the times are taken to be on the navigator's clock."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "times_s", np.asarray(self.times_s, float))
        if self.times_s.shape != (len(self.images),) or not np.isfinite(self.times_s).all() or not len(self):
            raise InputError(f"There are {len(self)} slices and {self.times_s.size} times. Give a number for each.")
        for image in self.images:
            if image.grid.size[2] != 1 or min(image.grid.size[:2]) < 2 or not np.isfinite(image.array).all():
                raise InputError("Each slice is an Image of finite values, whose array is [1, row, column].")

    def __repr__(self) -> str:
        return f"<Slices: {len(self)} {time_span(np.sort(self.times_s))}>"

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, chosen: slice | Array) -> Self:
        numbers = np.arange(len(self))[chosen]
        return replace(self, images=[self.images[number] for number in numbers], times_s=self.times_s[numbers])

    @property
    def stacks(self) -> Array:
        """The number of each slice's stack: the slices of one orientation, pixel size and thickness."""
        keys = [(*np.round(one.grid.direction, 2), *np.round(one.grid.spacing_mm, 2)) for one in self.images]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        return np.array([numbers[key] for key in keys])
