"""The cines of TrackRAD2025: time runs along a volume's first axis, and the header has no true orientation."""

import json
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.structures import Structures
from organmotion.io.text import read_text


def as_frames(volume: Array, grid: Grid) -> tuple[Array, Grid]:
    """The volume as frames [frame, 1, row, column], and their grid. Having no orientation, they read as axial."""
    frame = Grid((*grid.size[1:], 1), np.roll(grid.spacing_mm, -1), np.roll(grid.origin_mm, -1))
    return np.ascontiguousarray(np.moveaxis(volume, -1, 0))[:, None], frame


def labels_on(structures: Structures, grid: Grid) -> Structures:
    """Labels that are stored like their cine, turned as its frames were. Any others stay as they are."""
    if grid.size != (*structures.grid.size[1:], 1):
        return structures
    turned = [as_frames(layer, structures.grid) for layer in structures.layers]
    if not turned[0][1].matches(grid):
        return structures
    if structures.grid.size[0] > 1:
        raise InputError("It holds labels for every frame. Give those of the reference frame, such as first_label.mha.")
    return Structures(tuple(frames[0] for frames, _ in turned), structures.segments, grid)


def frame_rate_file(cine: Path) -> Path | None:
    """The frame-rate.json beside the folder `images`, if there is one."""
    folder = cine.resolve().parent
    return path if folder.name == "images" and (path := folder.with_name("frame-rate.json")).is_file() else None


def frame_times_s(cine: Path, n_frames: int) -> Array | None:
    if (path := frame_rate_file(cine)) is None:
        return None
    try:
        return 1 / json.loads(read_text(path)) * np.arange(n_frames)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise InputError("Its frame-rate.json holds no frames per second. Give `frame_interval_s`.") from error
