"""From prepared spokes to an image: density compensation, the non-uniform FFT and coil combination."""

from collections.abc import Callable
from dataclasses import dataclass

import finufft
import numpy as np
from scipy import fft

from organmotion.core.arrays import Array
from organmotion.io.kspace.scan import Encoding
from organmotion.kernels.slabs import over_slices

_TOLERANCE = 3e-3
_MAP_SIGMA_OF_FIELD = 1 / 40
_MAP_FREQUENCIES = 20


@dataclass(frozen=True, eq=False)
class PreparedSpokes:
    """The output of `Calibration.prepare` as [spoke, slice, coil, frequency], with each spoke's angular weight."""

    spectra: Array
    angles_rad: Array
    widths_rad: Array


def angular_widths_rad(angles_rad: Array) -> Array:
    """Density compensation: half the angle between each spoke's two neighbours. The widths add up to π."""
    distinct, ranks, counts = np.unique(np.round(angles_rad % np.pi, 5), return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, append=distinct[0] + np.pi)
    return ((gaps + np.roll(gaps, 1)) / 2 / counts)[ranks]


def grid_coils(views: PreparedSpokes) -> Array:
    """Each coil's image, as complex [slice, coil, y, x]."""
    _, n_slices, n_coils, n_pixels = views.spectra.shape
    images = np.empty((n_slices, n_coils, n_pixels, n_pixels), np.complex64)
    _grid(views, images.__setitem__)
    return images


def grid_combined(views: PreparedSpokes, maps: Array) -> Array:
    """The real image [z, y, x]. It is linear in the spokes, so images of parts of a scan can be added."""
    n_slices, n_coils, n_pixels, _ = maps.shape
    volume = np.empty((n_slices, n_pixels, n_pixels), np.float32)

    def combine(z: int, images: Array) -> None:
        parts = np.einsum("ci,ci->i", *(each.view(np.float32).reshape(n_coils, -1) for each in (images, maps[z])))
        np.add(parts[::2], parts[1::2], out=volume[z].reshape(-1))

    _grid(views, combine)
    return volume


def coil_spectra(images: Array) -> Array:
    """The lowest in-plane frequencies of `grid_coils`, which is all that the maps need."""
    kept = _lowest(images.shape[-1])
    taper = np.exp(-2 * (np.pi * _MAP_SIGMA_OF_FIELD * kept) ** 2).astype(np.float32)
    return np.stack([fft.fft2(coils)[:, kept[:, None], kept] * np.outer(taper, taper) for coils in images])


def coil_maps(spectra: Array, encoding: Encoding) -> Array:
    """Smooth coil sensitivity maps of unit norm, with the image's phase. They are 0 outside the field of view."""
    n_pixels = encoding.grid.size[0]
    waves = np.exp(2j * np.pi * np.outer(np.arange(n_pixels), _lowest(n_pixels)) / n_pixels).astype(np.complex64)
    if len(encoding.acquired) < encoding.n_partitions:  # only the symmetric centre of kz tells the phase
        ends = np.array([min(encoding.acquired), max(encoding.acquired)]) - encoding.n_partitions // 2
        reach = fft.fftfreq(len(spectra)) * encoding.n_partitions / (np.abs(ends).min() + 1)
        window = np.cos(np.pi / 2 * reach.clip(-1, 1)).astype(np.float32) ** 2
        spectra = fft.ifft(window[:, None, None, None] * fft.fft(spectra, axis=0), axis=0)
    offsets = np.arange(n_pixels) - n_pixels // 2
    in_view = np.clip((n_pixels / 2 - 1 - np.hypot(offsets, offsets[:, None])) / 2, 0, 1).astype(np.float32)
    maps = waves @ spectra @ waves.T
    for coils in maps:
        coils *= in_view / (np.linalg.norm(coils, axis=0) + 1e-30)
    return maps


def _lowest(n_pixels: int) -> Array:
    reach = min(_MAP_FREQUENCIES, (n_pixels - 1) // 2)
    return np.arange(-reach, reach + 1)


def _grid(views: PreparedSpokes, take: Callable[[int, Array], None]) -> None:
    """Call `take(z, coil images)` for each slice. One slice at a time fits the processor's cache."""
    _, n_slices, n_coils, n_pixels = views.spectra.shape
    radii = 2 * np.pi * fft.fftfreq(n_pixels)
    along_y, along_x = (np.outer(part(views.angles_rad), radii).astype(np.float32).ravel() for part in (np.sin, np.cos))
    weights = (views.widths_rad / n_pixels).astype(np.float32)[:, None]

    def slab(start: int, stop: int) -> None:
        plan = finufft.Plan(1, (n_pixels, n_pixels), n_coils, _TOLERANCE, 1, "complex64", nthreads=1, upsampfac=1.25)
        plan.setpts(along_y, along_x)
        samples = np.empty((n_coils, len(weights), n_pixels), np.complex64)
        images = np.empty((n_coils, n_pixels, n_pixels), np.complex64)
        for z in range(start, stop):
            np.multiply(views.spectra[:, z].swapaxes(0, 1), weights, out=samples)
            take(z, plan.execute(samples.reshape(n_coils, -1), images))

    over_slices(slab, n_slices, n_slices * n_coils * n_pixels**2)
