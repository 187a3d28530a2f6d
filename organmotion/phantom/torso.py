"""The built-in patient: a torso at exhale, in CT and MR, with its structures and a dose."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from organmotion.core.checks import check_range
from organmotion.core.errors import SettingError
from organmotion.core.grid import Grid
from organmotion.core.image import Dose, Image
from organmotion.core.structures import Segment, Structures
from organmotion.phantom import trunk
from organmotion.phantom.abdomen import paint_abdomen
from organmotion.phantom.canvas import EXTENT_MM, Canvas
from organmotion.phantom.chest import paint_chest
from organmotion.phantom.dose import dose_gy
from organmotion.phantom.tissues import LABELS, SEGMENT_COLOURS

DEFAULT_SPACING_MM = 2.5
MAX_VOXELS = 50_000_000
_CT_NOISE_HU = 9
_MR_NOISE = 12


@dataclass(frozen=True, eq=False)
class Torso:
    ct: Image
    """int16, in HU."""
    mr: Image
    """int16, with bright fat, fluid and blood, as in a balanced cine sequence."""
    structures: Structures
    dose: Dose
    """float32, in Gy."""
    body: Image
    """True inside the skin."""
    cavity: Image
    """True for the lungs and organs, which slide along the chest wall and the spine in breathing."""

    def only(self, names: Iterable[str]) -> Structures:
        """The named structures, in that order."""
        kept, labels = tuple(map(self.structures.find, names)), self.structures.layers[0]
        return Structures((labels * np.isin(labels, [each.label for each in kept]),), kept, self.structures.grid)


def torso_grid(spacing_mm: float = DEFAULT_SPACING_MM) -> Grid:
    """An axial grid of cubes that holds the whole torso."""
    check_range("`spacing_mm`", spacing_mm, 1, 10)
    size = np.rint(np.ptp(EXTENT_MM, axis=0) / spacing_mm)
    return Grid(size, [spacing_mm] * 3, EXTENT_MM.mean(axis=0) - (size - 1) * spacing_mm / 2)


def make_torso(grid: Grid | float | None = None, *, noise: bool = True) -> Torso:
    """The same patient on any grid, or whole at a spacing in mm. `noise` is the scanner's; texture is always there."""
    if not isinstance(grid, Grid):
        grid = torso_grid(DEFAULT_SPACING_MM if grid is None else grid)
    if grid.n_voxels > MAX_VOXELS:
        raise SettingError(f"The phantom takes up to {MAX_VOXELS:,} voxels, not {grid.n_voxels:,}. Use larger voxels.")
    canvas = Canvas.blank(grid)
    to_skin, to_cavity = trunk.skin(canvas.at), trunk.cavity(canvas.at)
    trunk.paint_wall(canvas, to_skin, to_cavity)
    paint_chest(canvas)
    trunk.paint_skeleton(canvas)
    paint_abdomen(canvas)
    ct, mr = canvas.ct, canvas.mr
    if noise:
        rng = np.random.default_rng(0)
        ct += _CT_NOISE_HU * rng.standard_normal(grid.shape, np.float32)
        mr = abs(mr + _MR_NOISE * rng.standard_normal(grid.shape, np.float32))
    segments = tuple(Segment(name, label, colour=SEGMENT_COLOURS[name]) for name, label in LABELS.items())
    return Torso(
        ct=Image(np.rint(ct.clip(min=-1024)).astype(np.int16), grid),
        mr=Image(np.rint(mr.clip(min=0)).astype(np.int16), grid),
        structures=Structures((canvas.labels,), segments, grid),
        dose=Dose(dose_gy(canvas.at, to_skin), grid),
        body=Image(to_skin < 0, grid),
        cavity=Image(to_cavity < 0, grid),
    )
