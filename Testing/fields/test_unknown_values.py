"""Outside its grid, a field, a dose or an image gives nothing that looks measured."""

import numpy as np
import pytest

import organmotion as om
from organmotion.core.errors import InputError

BOX = np.s_[4:10, 5:15, 6:20]


def shift(grid, voxels):
    return om.Field(np.broadcast_to(grid.affine[:3, :3] @ voxels, (*grid.shape, 3)), grid)


def within(grid, box):
    mask = np.zeros(grid.shape, bool)
    mask[box] = True
    return mask


def test_a_field_is_unknown_outside_its_grid_unless_it_holds_all_that_moves(grid):
    field, points_mm = shift(grid, (1, 0, 0)), grid.to_mm([(-0.4, 3, 3), (-0.6, 3, 3), (3, 3, 99)])
    assert np.isnan(field.at(points_mm)).tolist() == [[False] * 3, [True] * 3, [True] * 3]
    assert not field.at(points_mm, outside=0)[1:].any()
    assert not om.Field(field.vectors_mm, grid, is_zero_outside=True).at(points_mm)[1:].any()
    assert field.held_at(points_mm) == pytest.approx(field.vectors_mm[0, 0, :3])


def test_a_warped_dose_is_known_only_where_it_was_calculated(grid):
    dose, field = om.Dose(np.full(grid.shape, 50, np.float32), grid), shift(grid, (3, 0, 0))
    for warped, known in (
        (om.warp_image(dose, field), np.s_[:, :, :-3]),
        (om.warp_image(dose.crop(BOX), field), np.s_[4:10, 5:15, 3:17]),
        (om.warp_image(dose, field.crop(BOX), grid), BOX),
        (dose.crop(BOX).on(grid), BOX),
    ):
        np.testing.assert_allclose(warped.array, np.where(within(grid, known), 50, np.nan), rtol=1e-6)
    assert np.isnan(dose.at(grid.to_mm((-2, 0, 0))))


@pytest.mark.parametrize(("dtype", "outside", "expected"), [("f4", None, np.nan), ("i2", None, -1000), ("f4", 7, 7)])
def test_an_image_or_a_segment_does_not_spread_through_a_larger_grid(grid, dtype, outside, expected):
    values, field = np.full(grid.shape, 40, dtype), shift(grid, (3, 0, 0))
    values[6, 8, 12] = -1000
    seen = within(grid, np.s_[4:10, 5:15, 3:20])
    warped = om.warp_image(om.Image(values, grid).crop(BOX), field, outside=outside).array
    np.testing.assert_array_equal(warped[~seen], expected)
    assert (abs(warped[seen] - 40) > 0.1).sum() == 1
    small = grid.crop(BOX)
    structures = om.Structures.from_masks([("body", np.ones(small.shape, bool))], small)
    np.testing.assert_array_equal(om.warp_structures(structures, field).mask("body").array, seen)


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    torso, out = om.make_torso(5), tmp_path_factory.mktemp("unknown") / "twin"
    return om.build_twin(
        torso.ct, torso.structures, {"stomach": "stomach"}, out, phases=4, preset="paper", dose=torso.dose
    )


def test_tissue_far_from_a_twins_gut_is_known_to_be_still(twin):
    corners_mm = twin.reference.grid.corners_mm
    for motion in (twin.motion, twin.preview):
        for field in (motion.forward(1), motion.backward(1)):
            assert not field.grid.contains(corners_mm).all() and not field.at(corners_mm).any()


def test_a_field_is_scored_only_where_it_has_values(twin, tmp_path):
    grid, true = twin.reference.grid, twin.motion.forward(1)
    stomach_mm = grid.points_mm(twin.structures.mask("stomach").array)
    fields = {"cropped": true.crop(true.grid.box_around(stomach_mm)), "whole": true}
    scores = om.evaluate_twin(twin, tmp_path / "scores", phase=1, fields=fields)
    errors = {key: value for key, value in scores.metrics.items() if key[0] in fields and key[2] == "rmse_mm"}
    assert len(errors) > 4 and max(errors.values()) < 1e-3
    assert [note for note in scores.record.warnings if "only where" in note and "cropped" in note]
    half = true.crop(true.grid.box_around(stomach_mm[: len(stomach_mm) // 2]))
    with pytest.raises(InputError, match=r"covers only \d+% of the stomach"):
        om.evaluate_twin(twin, tmp_path / "half", phase=1, fields={"half": half})
