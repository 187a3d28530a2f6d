"""Finding the diaphragm and the skin in a cine, automatically."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array
from organmotion.core.cine import plane_of
from organmotion.core.image import Image
from organmotion.signals.edges import Edge, why_unusable

_CANDIDATES = 8
_LUNG_AND_LIVER_MM = 40
_CLEARLY_STEADIER = 0.05
_STRIDE_MM = 8


class _Trial(NamedTuple):
    edge: Edge
    place: tuple[int, int]
    merit: float
    agreement: float
    """The share of its variance that the breathing explains."""


def in_pixels(image: Image, length_mm: float | tuple[float, float]) -> Array:
    """A length, or a height and a width, in the rows and columns of an upright frame."""
    return np.divide(length_mm, image.grid.spacing_mm[1::-1])


def odd_size(image: Image, length_mm: float | tuple[float, float]) -> tuple[int, ...]:
    return tuple(int(count) | 1 for count in in_pixels(image, length_mm))


def blurred(image: Image, values: Array, sigma_mm: float | tuple[float, float]) -> Array:
    return ndimage.gaussian_filter(values, in_pixels(image, sigma_mm), output=np.float32, mode="nearest")


def normalised(frame: Image) -> Array:
    """An upright frame as [row, column], from 0 in air to 1 in the brightest tissue."""
    values = frame.array[0].astype(np.float32)
    air, white = np.percentile(blurred(frame, values, 3), (5, 99))
    return (values - air) / max(white - air, np.float32(1e-20))


def find_edge(kind: str, frame: Image, frames: Array, breathing: Array) -> Edge | None:
    """The likeliest diaphragm or skin edge in `frame` that follows `breathing` well through `frames`, all upright."""

    def tried(row: int, column: int) -> _Trial | None:
        edge = Edge.at(kind, frame, frame.grid.to_mm([column, row, 0]))
        if why_unusable(edge, frames, breathing):
            return None
        values_mm, matches = edge.measure(frames)
        agreement = np.corrcoef(values_mm, breathing)[0, 1] ** 2
        merit = np.ptp(np.percentile(values_mm, (10, 90))) * agreement**2 * matches.mean()
        return _Trial(edge, (row, column), merit, agreement)

    places = _diaphragm_candidates(frame, frames, breathing) if kind == "diaphragm" else _skin(frame)
    if not (trials := [trial for place in places if (trial := tried(*place))]):
        return None
    least_merit = 0.6 * max(trial.merit for trial in trials)
    trials = [trial for trial in trials if trial.merit >= least_merit]
    # A dim edge under pulsing vessels jumps about, so one that is clearly steadier is preferred.
    least_agreement = max(trial.agreement for trial in trials) - _CLEARLY_STEADIER
    chosen = next(trial for trial in trials if trial.agreement > least_agreement)
    for place in _toward_dome(frame, *chosen.place) if kind == "diaphragm" else ():
        if not (trial := tried(*place)) or trial.merit < least_merit or trial.agreement < least_agreement:
            break
        chosen = trial
    return chosen.edge


def _toward_dome(frame: Image, row: int, column: int) -> Iterator[tuple[int, int]]:
    """Pixels (row, column) along the diaphragm toward its dome, for as long as it rises."""
    steps = np.gradient(blurred(frame, np.sqrt(normalised(frame).clip(min=0)), 3), axis=0)
    stride = max(round(in_pixels(frame, _STRIDE_MM)[1]), 1)
    reach = round(in_pixels(frame, 1.5 * _STRIDE_MM)[0])

    def edge_in(column: int) -> tuple[int, int]:
        top = max(row - reach, 0)
        return top + int(steps[top : row + reach + 1, column].argmax()), column

    row, _ = edge_in(column)
    while stride <= column < frame.grid.size[0] - stride:
        beside = (edge_in(column + side) for side in (-stride, stride))
        clear = [place for place in beside if steps[place] > 0.3 * steps[row, column]]
        higher = min([(row, column), *clear])
        if row - higher[0] < in_pixels(frame, _STRIDE_MM / 3)[0]:
            return
        row, column = higher
        yield higher


def _diaphragm_candidates(frame: Image, frames: Array, breathing: Array) -> list[tuple[int, int]]:
    """Wide edges with dark above and bright below, where the picture changes with the breathing; best first."""
    without_vessels = ndimage.grey_opening(blurred(frame, normalised(frame), 1.5), odd_size(frame, 10))
    values = blurred(frame, np.log(without_vessels.clip(min=0) + 0.1), (3, 6))
    down, across = np.gradient(values)
    step = down.clip(min=0) * (down**2 / (down**2 + across**2 + 1e-12)) ** 4  # the dome's top is the flattest
    reach = int(in_pixels(frame, _LUNG_AND_LIVER_MM / 2)[0])
    around = np.pad(ndimage.uniform_filter1d(values, 2 * reach + 1, axis=0), ((reach, reach), (0, 0)), mode="edge")
    lung_over_liver = (around[2 * reach :] - around[: -2 * reach]).clip(min=0)
    change = np.tensordot((breathing - breathing.mean()).astype(np.float32), frames, 1)
    is_inside = ndimage.minimum_filter(body_mask(frame)[0], odd_size(frame, (3, 30)))
    score = step * lung_over_liver * abs(blurred(frame, change, (3, 6))) / np.exp(values) * is_inside
    is_peak = (score == ndimage.maximum_filter(score, odd_size(frame, 30))) & (score > 0.1 * score.max())
    return [tuple(point) for point in np.argwhere(is_peak)[np.argsort(-score[is_peak])[:_CANDIDATES]]]


def _skin(frame: Image) -> list[tuple[int, int]]:
    """Places where the body stands out sharply from the air. The back lies on the couch, and does not count."""
    body, values = body_mask(frame)[0], blurred(frame, normalised(frame), (5, 1))
    reach, width = odd_size(frame, 8)[1], body.shape[1]
    sides = ((0, 1),) if plane_of(frame.grid) == "sagittal" else ((0, 1), (-1, -1))
    found = []
    for row in np.linspace(0, len(body) - 1, 2 * _CANDIDATES).astype(int)[2:-2]:
        if body[row].any():
            for end, inward in sides:
                column = np.flatnonzero(body[row])[end]
                if reach <= column < width - reach:
                    inside = values[row, column + inward * np.arange(reach)].max()
                    if inside > max(0.2, 4 * values[row, column - inward * reach]):
                        found.append((int(row), int(column)))
    return found
