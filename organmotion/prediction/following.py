"""The linear map from the motion that is tracked in a cine's plane to the weights of the motion model.

Three kinds of shift are added to the breathing modes: of the body, of the organs that move with the breath, and of each
structure in the plane. The first two also move the structures outside it. halves.py estimates the error of that.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from organmotion.core.arrays import Array, Mask, bounding_box
from organmotion.core.cine import Cine, Trace, in_time_order
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.prediction.breathing import BreathingModel
from organmotion.prediction.edge_fit import EdgeFit
from organmotion.prediction.halves import misses_between_halves
from organmotion.prediction.model import StructurePoints
from organmotion.prediction.plane import PlaneReader, in_plane_modes
from organmotion.prediction.settings import PredictorSettings
from organmotion.prediction.sources.cine import CineSource
from organmotion.prediction.sources.trace import fit_calibration
from organmotion.signals.tracker_training import ContourTracking, mobility

_MOST_SHOWN, _MOST_SHOWN_IN_A_FRAME = 3, 8
"""How many structures get a shift of their own: in a 3D model, where each costs two DVFs, and in a 2D one."""
_LEAST_PIXELS = 4
_REACH_MM = 30.0
"""A shift in the plane says less about tissue further from it than this."""
_OWN_MM = (4, 12)
"""A structure's shift fades out between these distances from it."""
_BREATHING_PENALTY, _SHIFT_PENALTY = 0.2, 0.01
"""A 4D scan's further modes are faint and alike, so a plane could misuse them to explain a shift."""
_EVEN_GAPS = 1.5


@dataclass(frozen=True, eq=False)
class TrackedPlane:
    cine: Cine
    tracking: ContourTracking
    seen: Mask
    moved_mm: Array
    """The DVF [down and across, row, column] from the reference to the state `tracking.origin`."""
    regions: dict[str, Mask]
    """The cross-sections of the `shown_structures`."""


def shown_structures(structures: Structures, plane: Grid, settings: PredictorSettings) -> dict[str, Mask]:
    """The cross-sections of the target and of a few structures near the plane: first the OARs, then the smallest."""
    cuts, points = structures.on(plane), StructurePoints.of(structures)
    nearness = _nearness(points.points_mm, plane).reshape(len(points.names), -1).mean(axis=1)
    masks = {name: cuts.mask(name).array[0] for name in points.names}
    names = [name for name, near in zip(points.names, nearness, strict=True) if near > 0.6 or name == settings.target]
    names = [name for name in names if masks[name].sum() >= _LEAST_PIXELS]
    names.sort(key=lambda name: (name != settings.target, name not in settings.gi, masks[name].sum()))
    return {name: masks[name] for name in names[: _MOST_SHOWN_IN_A_FRAME if 1 in structures.grid.size else _MOST_SHOWN]}


def follow_planes(
    breathing: BreathingModel,
    structures: Structures,
    planes: Sequence[TrackedPlane],
    errors_mm: Array,
    progress: Progress,
) -> tuple[BreathingModel, dict[int, PlaneReader], Array, Array]:
    """The model with its shifts, the planes that are followed by their number, and their times and weights in training.

    The first plane gives every weight that it can. Another gives the depth and the shifts across the first, if its
    depth agrees and their frames are evenly spaced together. `errors_mm` are those of `breathing` in each centroid.
    """
    first, n_breathing = planes[0], len(breathing.vectors_mm)
    directions = first.cine.grid.axes[:, [1, 0, 2]].T
    crosses = any(abs(plane.cine.grid.axes[:, 2] @ directions[2]) < 0.7 for plane in planes)
    directions = directions[: 3 if crosses else 2].astype(np.float32)
    shares = [np.ones(breathing.grid.shape), mobility(np.moveaxis(breathing.vectors_mm[0], -1, 0))]
    shares += [_own_shares(structures.mask(name), breathing.grid, first.cine.grid) for name in first.regions]
    shifts = [np.multiply.outer(share.astype(np.float32), direction) for share in shares for direction in directions]
    model = replace(breathing, vectors_mm=np.array([*breathing.vectors_mm, *shifts]))
    n_broad, points = n_breathing + 2 * len(directions), StructurePoints.of(structures)
    is_across = np.r_[np.zeros(n_breathing, bool), np.tile(np.arange(len(directions)) == 2, len(shares))]

    readers, depths = dict[int, PlaneReader](), list[Trace]()
    for number, plane in enumerate(planes):
        reader = _reader(model, (n_breathing, n_broad), plane, points, errors_mm, structures.grid)
        depths.append(Trace(plane.cine.times_s, _read([reader], [plane.cine])[1][:, 0]))
        if not number:
            readers[0] = reader
            continue
        with suppress(InputError):  # its depth does not follow the first plane's
            gain, offset_mm = fit_calibration(depths[-1], depths[0])[0]
            readout = np.where(is_across[:, None], reader.readout, np.nan)
            readout[0] = gain * reader.readout[0]
            readout[0, -1] += offset_mm
            readers[number] = replace(readers[0], matcher=reader.matcher, readout=readout)
    gaps_s = np.diff(np.sort(np.concatenate([planes[number].cine.times_s for number in readers])))
    if len(readers) > 1 and gaps_s.min() > 0 and np.divide(*np.percentile(gaps_s, (90, 10))) <= _EVEN_GAPS:
        readers[0] = replace(readers[0], readout=np.where(is_across[:, None], np.nan, readers[0].readout))
    else:
        readers = {0: readers[0]}
    if len(readers) < len(planes):
        progress.warn(
            f"All {len(planes)} planes give the set-up, and {len(readers)} the breath. "
            "The others do not follow it, or do not take turns evenly with the first."
        )
    return model, readers, *_read(list(readers.values()), [planes[number].cine for number in readers])


def _read(readers: Sequence[PlaneReader], cines: Sequence[Cine]) -> tuple[Array, Array]:
    """The times of all frames in order, and the weights that the live source gives for them."""
    source, frames = CineSource(readers), in_time_order(cines)
    weights = [source.read(plane, cines[plane].frames[n, 0], time_s).weights for time_s, plane, n in frames]
    return np.array([frame[0] for frame in frames]), np.array(weights)


def _reader(
    model: BreathingModel,
    counts: tuple[int, int],
    plane: TrackedPlane,
    points: StructurePoints,
    errors_mm: Array,
    scan: Grid,
) -> PlaneReader:
    """One plane's matrices. `counts` are of the breathing modes, and of those with the body's and organs' shifts."""
    (n_breathing, n_broad), tracking, grid = counts, plane.tracking, plane.cine.grid
    modes_mm, n_modes, is_in_plane = in_plane_modes(model, grid), len(model.vectors_mm), 1 in scan.size
    broad_mm, penalties = modes_mm[:n_broad], np.r_[0, np.full(n_broad - 1, _SHIFT_PENALTY)]
    penalties[1:n_breathing] = 0 if is_in_plane else _BREATHING_PENALTY
    fit = EdgeFit(tracking.matcher.template, plane.seen, broad_mm, penalties)
    at_origin = fit.robust_weights(plane.moved_mm)
    left_mm = plane.moved_mm - np.tensordot(at_origin, broad_mm, 1)
    readout = np.zeros((n_modes, len(tracking.origin) + 1))
    readout[:n_broad] = np.column_stack([fit.weights(tracking.modes_mm), at_origin])
    found = misses_between_halves(tracking, fit, broad_mm, left_mm)

    # Each structure's own shift then puts its cut where that was tracked.
    nearness = _nearness(points.points_mm, grid).reshape(len(points.names), -1).mean(axis=1)
    shape = (len(plane.regions), 2)
    cuts, wanted, centroids = (np.zeros((*shape, *own)) for own in ([n_modes], readout.shape[1:], [len(nearness), 3]))
    unseen_shares, steady_mm2 = np.ones(len(nearness)), np.full(len(nearness), found.set_up_mm2)
    for row, (name, region) in enumerate(plane.regions.items()):
        column, own_mm = points.names.index(name), left_mm[:, region].mean(axis=1)
        trust = max(0, 1 - 3 * found.noise_mm2 / (own_mm @ own_mm + 1e-12))  # the rest may be the DIR's error
        cuts[row], centroids[row, :, column] = modes_mm[..., region].mean(axis=-1).T, grid.axes[:, 1::-1].T
        moves_mm = tracking.moves_mm(in_template(region, plane.moved_mm, grid))
        wanted[row] = np.column_stack([moves_mm.T, cuts[row, :, :n_broad] @ at_origin + trust * own_mm])
        unseen_shares[column] = 0 if is_in_plane else 1 - 2 / 3 * nearness[column]
        # A contour on one frame keeps that frame's noise. The noise of later frames shows in the forecasts' misses.
        drawn_mm2 = np.trace(moves_mm.T @ tracking.matcher.covariance @ moves_mm) + tracking.origin_error_mm**2
        steady_mm2[column] += drawn_mm2 if is_in_plane else trust * found.noise_mm2
    steady_mm2 += unseen_shares * (np.square(errors_mm) + found.changed_mm2)
    unseen_shares *= np.interp(nearness, (0, 1), (found.far_growth, 1))

    cuts, wanted, centroids = (own.reshape(2 * shape[0], np.prod(own.shape[2:])) for own in (cuts, wanted, centroids))
    solver = np.zeros((n_modes, len(cuts)))
    solver[n_broad:] = np.linalg.pinv(cuts[:, n_broad:], rcond=0.05)
    slow_shifts = readout * (np.arange(n_modes) >= n_breathing)[:, None]
    slow_shifts -= solver @ cuts @ slow_shifts
    readout += solver @ (wanted - cuts @ readout)
    misses = np.pad(found.by_weight, ((0, 0), (0, 1)))
    for matrix in (readout, misses, slow_shifts):
        matrix[:, -1] -= matrix[:, :-1] @ tracking.origin
    steady_mm, undoing = np.sqrt(steady_mm2), solver @ centroids
    return PlaneReader(tracking.matcher, readout, misses, unseen_shares, steady_mm, slow_shifts, undoing)


def in_template(region: Mask, moved_mm: Array, grid: Grid) -> Mask:
    """A region of the reference, moved by the mean of a DVF [down and across, row, column] in it."""
    moved = ndimage.shift(region, moved_mm[:, region].mean(axis=1) / grid.spacing_mm[1::-1], order=0)
    return moved if moved.any() else region


def _nearness(points_mm: Array, plane: Grid) -> Array:
    """1 in the plane, and 0 far from it."""
    return np.exp(-0.5 * np.square((points_mm - plane.origin_mm) @ plane.axes[:, 2] / _REACH_MM))


def _own_shares(mask: Image, grid: Grid, plane: Grid) -> Array:
    """How much of a structure's own shift each voxel of `grid` takes."""
    spacing_mm = np.array(mask.grid.spacing_mm[::-1])
    near = mask.crop(bounding_box(mask.array, np.ceil(_OWN_MM[1] / spacing_mm).astype(int) + 1) or ())
    distance_mm = ndimage.distance_transform_edt(~near.array, spacing_mm)
    shares = np.interp(distance_mm, _OWN_MM, (1, 0)) * _nearness(near.grid.points_mm(), plane)
    return Image(shares.astype(np.float32), near.grid).on(grid).array
