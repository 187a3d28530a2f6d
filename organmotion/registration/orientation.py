"""One order and direction of axes for each scan, so that no result depends on how a file stores it."""

from typing import NamedTuple

import numpy as np

from organmotion.core.arrays import Array, reoriented
from organmotion.core.grid import Grid
from organmotion.core.image import Image


class Orientation(NamedTuple):
    """The finest axis comes first and a slice's thin axis last. Each runs towards the left, the back or the head."""

    order: tuple[int, ...]
    """Which of the stored x, y and z becomes x, y and z."""
    signs: tuple[int, ...]

    @classmethod
    def of(cls, grid: Grid) -> "Orientation":
        nearest = np.abs(grid.axes).round(3).argmax(axis=0)
        signs = np.sign(grid.axes[nearest, range(3)]).astype(int)
        order = sorted(
            range(3),
            key=lambda axis: (
                grid.size[axis] == 1,
                round(float(np.log(grid.spacing_mm[axis])) * 4),
                nearest[axis],
                tuple((-signs[axis] * grid.axes[:, axis]).round(3)),
            ),
        )
        return cls(tuple(order), tuple(signs[order].tolist()))

    def array(self, stored: Array) -> Array:
        """A view of [z, y, x, ...] in this orientation."""
        return reoriented(stored, self.order, self.signs)

    def stored(self, array: Array) -> Array:
        """The reverse of `array`."""
        back = np.argsort(self.order).tolist()
        return reoriented(array, back, [self.signs[axis] for axis in back])


def oriented(image: Image, centre_mm: Array) -> Image:
    """The image in its standard orientation, with positions counted from `centre_mm`."""
    return Image(Orientation.of(image.grid).array(image.array), oriented_grid(image.grid, centre_mm))


def oriented_grid(stored: Grid, centre_mm: Array) -> Grid:
    """The grid of `oriented`, rounded to 0.001 mm: a file's last digits must not steer a registration."""
    grid = stored.reoriented(*Orientation.of(stored))
    spacing_mm, axes = _rounded(np.array(grid.spacing_mm), 18), _rounded(grid.axes, 18)
    middle_mm = _rounded(grid.centre_mm - centre_mm, 10)
    return Grid(grid.size, spacing_mm, middle_mm - axes @ ((np.array(grid.size) - 1) / 2 * spacing_mm), axes)


def _rounded(values: Array, bits: int) -> Array:
    """Rounded in binary, so that decimal values such as 0.0005 do not lie midway between two results."""
    return np.rint(values * 2.0**bits) / 2.0**bits + 0.0
