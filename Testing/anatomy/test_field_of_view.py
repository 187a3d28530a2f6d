import numpy as np
import pytest
from support.bspline_cases import SLICE, VOLUME, texture

from organmotion.anatomy.field_of_view import field_of_view
from organmotion.core.grid import Grid
from organmotion.core.image import Image


def radii_mm(grid):
    """From an axis through the middle that follows none of the grid's."""
    return np.linalg.norm(np.cross(grid.points_mm() - grid.centre_mm, grid.axes @ (0.1, 0.2, 0.975)), axis=-1)


def found(array, grid):
    return field_of_view(Image(array, grid)).on(grid, nearest=True).array


@pytest.mark.parametrize("grid", [VOLUME, SLICE], ids=["volume", "slice"])
@pytest.mark.parametrize("padding", [-3024, -1000, 0])
def test_padding_is_no_data_but_gas_of_the_same_value_is(grid, padding):
    has_data = radii_mm(grid) < 40
    is_gas = np.linalg.norm(grid.points_mm() - grid.centre_mm, axis=-1) < 12
    np.testing.assert_array_equal(
        found(np.where(has_data & ~is_gas, texture(grid.points_mm()), padding), grid), has_data
    )


def test_padding_within_other_padding_is_found():
    has_data, box = radii_mm(VOLUME) < 30, np.s_[3:-3, 4:-4, 8:-8]
    array, expected = np.zeros(VOLUME.shape), np.zeros(VOLUME.shape, bool)
    array[box], expected[box] = np.where(has_data, texture(VOLUME.points_mm()), -1000)[box], has_data[box]
    np.testing.assert_array_equal(found(array, VOLUME), expected)


def test_a_scan_without_padding_and_a_drawing_have_data_everywhere():
    assert field_of_view(Image(texture(VOLUME.points_mm()), VOLUME)) is None
    assert field_of_view(Image((radii_mm(VOLUME) < 30) * 7, VOLUME)) is None


def test_the_skin_of_a_masked_scan_is_no_edge_but_a_straight_or_round_cut_through_it_is():
    grid = Grid((120, 100, 20), (3, 3, 3))
    x, y, _ = np.moveaxis(grid.points_mm() - grid.centre_mm, -1, 0)
    scan = np.where(np.hypot(x / 165, y / 105) < 1, texture(grid.points_mm()), -1000)
    assert field_of_view(Image(scan, grid)) is None
    np.testing.assert_array_equal(found(np.where(x < 90, scan, -1000), grid), x < 90)
    assert not found(np.where(np.hypot(x, y) < 125, scan, -1000), grid)[np.hypot(x, y) > 125].any()
