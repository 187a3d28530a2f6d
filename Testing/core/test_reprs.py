from dataclasses import dataclass

import numpy as np

import organmotion as om

GRID = om.Grid((4, 3, 2), (1.5, 1.5, 3), (0, -10, 20), np.diag([-1, 1, 1]))
VOXELS = "4 × 3 × 2 voxels of 1.5 × 1.5 × 3 mm, axes toward RPS"


@dataclass
class Still(om.Motion):
    reference, times_s = om.Image(np.zeros(GRID.shape, np.int16), GRID), np.array([0, 2.5])
    forward = backward = lambda self, state: om.Field.zero(GRID)


def test_each_type_shows_what_it_holds_in_one_line(grid):
    masks = [(name, np.ones(GRID.shape, bool)) for name in "abcdefghij"]
    cine = om.Cine(np.zeros((3, 1, 3, 4)), om.Grid((4, 3, 1)), [0, 0.2, 0.4])
    assert repr(GRID) == f"<Grid: {VOXELS}, origin at (0, -10, 20) mm>" and "oblique" in repr(grid)
    assert repr(Still.reference) == f"<Image: int16, {VOXELS}>"
    assert repr(om.Field(np.broadcast_to((3, 0, 4), (*GRID.shape, 3)), GRID)) == f"<Field: up to 5 mm, {VOXELS}>"
    assert repr(om.Structures.from_masks(masks, GRID)) == f"<Structures: a, b, c, d, e, f, g, h and 2 more; {VOXELS}>"
    assert repr(cine) == "<Cine: 3 frames from 0 to 0.4 s, 4 × 3 × 1 voxels of 1 × 1 × 1 mm, axes toward LPS>"
    assert repr(Still()) == f"<Motion: 2 states from 0 to 2.5 s, {VOXELS}>"
