"""A temporary file of prepared spokes, so that memory does not grow with the scan."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from organmotion.core.arrays import Array
from organmotion.io.kspace.scan import Spoke
from organmotion.radial.calibration import Calibration
from organmotion.radial.gridding import PreparedSpokes, angular_widths_rad, grid_combined

_SPOKES_AT_ONCE = 200


class SpokeStore:
    """Spokes are numbered in the order in which they were added. Use it from one thread at a time."""

    def __init__(self, calibration: Calibration, folder: Path | None = None) -> None:
        self.calibration = calibration
        self.times_s: list[float] = []
        self._angles_rad: list[float] = []
        n_pixels, _, n_slices = calibration.encoding.grid.size
        self._shape = (n_slices, len(calibration.mixing), n_pixels)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, spoke: Spoke) -> None:
        self._file.seek(0, 2)
        self._file.write(self.calibration.prepare(spoke).data)
        self.times_s.append(spoke.time_s)
        self._angles_rad.append(spoke.angle_rad)

    def views(self, numbers: Array) -> PreparedSpokes:
        """These spokes, weighted to make one image."""
        spectra = np.empty((len(numbers), *self._shape), np.complex64)
        for number, spectrum in zip(numbers.tolist(), spectra, strict=True):
            self._file.seek(number * spectrum.nbytes)
            self._file.readinto(spectrum.data)
        angles_rad = np.take(self._angles_rad, numbers)
        return PreparedSpokes(spectra, angles_rad, angular_widths_rad(angles_rad))

    def image(self, numbers: Array, maps: Array, part: Array | slice = slice(None)) -> Array:
        """The image [z, y, x] of these spokes, or the contribution of a `part` of them to it."""
        widths_rad, numbers = angular_widths_rad(np.take(self._angles_rad, numbers))[part], numbers[part]
        batches = (slice(start, start + _SPOKES_AT_ONCE) for start in range(0, len(numbers), _SPOKES_AT_ONCE))
        images = (grid_combined(replace(self.views(numbers[b]), widths_rad=widths_rad[b]), maps) for b in batches)
        return sum(images, next(images))
