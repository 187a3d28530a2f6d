import itertools

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from organmotion.core.errors import OrganMotionWarning
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.fields.jacobian import least_corner_jacobians
from organmotion.fields.smooth import gaussian
from organmotion.fields.warp import warp_image, warp_structures
from organmotion.io.fields import write_field

STRAIN = np.array([[0.2, 0.1, 0], [-0.05, -0.3, 0.1], [0.02, 0, 0.15]])


def linear_field(grid, strain=STRAIN):
    return Field((grid.points_mm() - grid.centre_mm) @ strain.T, grid)


def bump_field(grid, height_mm=(5, -4, 3)):
    bump = np.exp(-(((grid.points_mm() - grid.centre_mm) / 10) ** 2).sum(axis=-1))
    return Field(np.maximum(bump - 0.03, 0)[..., None] * height_mm, grid)


def itk_transform(field):
    return sitk.DisplacementFieldTransform(sitk.Cast(field.to_sitk(), sitk.sitkVectorFloat64))


def noise_image(grid, dtype=np.float32):
    return Image(np.random.default_rng(0).uniform(0, 1000, grid.shape).astype(dtype), grid)


@pytest.mark.parametrize("field_on", ["the same grid", "a crop", "another grid"])
def test_warping_agrees_with_itk(grid, field_on):
    image = noise_image(grid)
    field_grid = {
        "the same grid": grid,
        "a crop": grid.crop(np.s_[1:15, 2:20, 1:26]),
        "another grid": Grid((30, 25, 20), (2, 2.5, 3), grid.centre_mm - 29),
    }[field_on]
    field = bump_field(field_grid)
    expected = sitk.Resample(image.to_sitk(), itk_transform(field), useNearestNeighborExtrapolator=True)
    np.testing.assert_allclose(warp_image(image, field, grid).array, sitk.GetArrayFromImage(expected), atol=0.05)


def test_whole_number_images_are_rounded_and_keep_their_type(grid):
    image, field = noise_image(grid, np.int16), bump_field(grid)
    warped = warp_image(image, field).array
    assert warped.dtype == np.int16
    assert np.abs(warped - warp_image(image.on(grid), field).array).max() <= 0.501


def test_labels_are_warped_as_itk_interpolates_labels(grid):
    labels = Image((ndimage.gaussian_filter(noise_image(grid).array, 2) // 12 % 4).astype(np.uint8), grid)
    field = bump_field(grid)
    expected = sitk.Resample(labels.to_sitk(), itk_transform(field), sitk.sitkLabelLinear)
    warped = warp_structures(Structures.from_label_map(labels), field).layers[0]
    assert (warped != labels.array).mean() > 0.01
    assert (warped != sitk.GetArrayFromImage(expected)).mean() < 2e-4


@pytest.mark.parametrize("turned", [False, True])
def test_resampling_a_field_agrees_with_itk(grid, turned):
    direction = np.eye(3) if turned else grid.axes * (1, -1, 1)
    target = Grid((41, 37, 30), (1.3, 1.4, 1.9), grid.centre_mm - direction @ (26.1, 25.3, 27.7), direction)
    field = linear_field(grid)
    expected = sitk.Resample(field.to_sitk(), Field.zero(target).to_sitk())
    np.testing.assert_allclose(field.on(target).vectors_mm, sitk.GetArrayFromImage(expected), atol=1e-3)


@pytest.mark.parametrize("handedness", [1, -1])
def test_jacobians_of_a_linear_field_are_its_determinant(grid, handedness):
    field = linear_field(Grid(grid.size, grid.spacing_mm, grid.origin_mm, grid.axes * (1, handedness, 1)))
    np.testing.assert_allclose(field.jacobian().array, np.linalg.det(np.eye(3) + STRAIN), atol=1e-4)
    np.testing.assert_allclose(least_corner_jacobians(field), np.linalg.det(np.eye(3) + STRAIN), atol=1e-4)


def test_a_one_slice_field_has_its_in_plane_jacobian():
    field = linear_field(Grid((9, 7, 1)), np.diag([0.2, -0.5, 0]))
    np.testing.assert_allclose(field.jacobian().array, 0.6, atol=1e-5)
    np.testing.assert_allclose(least_corner_jacobians(field), 0.6, atol=1e-5)


def test_corner_jacobians_are_the_least_of_all_eight(grid):
    field = Field(np.random.default_rng(1).normal(0, 0.5, (*grid.shape, 3)), grid)
    moved = grid.points_mm() + field.vectors_mm
    cells = [count - 1 for count in grid.shape]

    def corner(z, y, x):
        return moved[z : z + cells[0], y : y + cells[1], x : x + cells[2]]

    determinants = []
    for z, y, x in itertools.product((0, 1), repeat=3):
        edges = [
            corner(z, y, 1) - corner(z, y, 0),
            corner(z, 1, x) - corner(z, 0, x),
            corner(1, y, x) - corner(0, y, x),
        ]
        determinants.append(np.linalg.det(np.stack(edges, axis=-1)) / grid.voxel_volume_mm3)
    np.testing.assert_allclose(least_corner_jacobians(field), np.min(determinants, axis=0), atol=1e-4)


def test_the_inverse_undoes_the_field(grid):
    field = bump_field(grid, (7, -5, 4))
    inverse = field.invert(check=False)
    assert inverse.residual_mm <= 0.002
    assert inverse.compose(field.zero_padded()).magnitude().array.max() < 0.003
    assert np.abs(inverse.vectors_mm + field.vectors_mm).max() > 2, "negating would have done"


def test_composing_agrees_with_scipy_within_the_second_fields_grid_and_beyond(grid):
    other, rng = Grid((20, 25, 18), (2, 2.2, 1.7), grid.centre_mm - 20), np.random.default_rng(0)
    first, then = (Field(3 * rng.normal(size=(*each.shape, 3)), each) for each in (grid, other))
    landed_mm = grid.points_mm() + first.vectors_mm
    assert 0.2 < other.contains(landed_mm).mean() < 0.8
    np.testing.assert_allclose(
        first.compose(then.zero_padded()).vectors_mm, first.vectors_mm + then.at(landed_mm, 0), atol=1e-4
    )


def test_smoothing_agrees_with_scipy(grid):
    vectors = np.random.default_rng(2).normal(size=(*grid.shape, 3))
    expected = ndimage.gaussian_filter(vectors, (1, 2, 1.3, 0), mode="nearest", truncate=3)
    np.testing.assert_allclose(gaussian(vectors, (1, 2, 1.3)), expected, atol=1e-5)


def test_the_inverse_of_a_linear_map_is_exact_and_unknown_where_its_source_is(grid):
    inverse = linear_field(grid).invert()
    expected = linear_field(grid, np.linalg.inv(np.eye(3) + STRAIN) - np.eye(3)).vectors_mm
    sources = grid.to_index(grid.points_mm() + expected)
    beyond_voxels = np.maximum(-sources, sources - np.subtract(grid.size, 1)).max(axis=-1)
    inside, outside = beyond_voxels < 0, beyond_voxels > 0.6
    assert inside.mean() > 0.3 and outside.mean() > 0.1
    np.testing.assert_allclose(inverse.vectors_mm[inside], expected[inside], atol=0.005)
    assert not inverse.undefined[inside].any() and inverse.undefined[outside].all()
    assert np.isnan(inverse.at(grid.points_mm(outside))).all()
    assert linear_field(grid).invert(check=False).undefined is None


def test_a_field_that_folds_warns_and_gives_no_false_inverse(grid):
    field = bump_field(grid, (30, -20, 15))
    with pytest.warns(OrganMotionWarning, match=r"folds in [1-9]") as caught:
        inverse = field.invert()
    assert caught[0].filename == __file__ and inverse.residual_mm > 0.1
    known = inverse.known_on(grid)
    sources_mm = grid.points_mm(known) + inverse.vectors_mm[known]
    assert known.mean() > 0.5 and np.abs(sources_mm + field.held_at(sources_mm) - grid.points_mm(known)).max() < 0.004


@pytest.mark.filterwarnings("error")
def test_a_field_that_holds_all_that_moves_has_a_whole_inverse(grid):
    inverse = bump_field(grid).zero_padded().invert()
    assert inverse.undefined is None and not inverse.at(grid.centre_mm + 500).any()


def test_two_linear_maps_compose_in_order_and_only_where_both_are_known(grid):
    other = Grid((20, 25, 18), (2, 2.2, 1.7), grid.centre_mm - 20)
    first, then = linear_field(grid), Field((other.points_mm() - grid.centre_mm) @ STRAIN, other)
    both, landed = first.compose(then), other.to_index(grid.points_mm() + first.vectors_mm)
    beyond_voxels = np.maximum(-landed, landed - np.subtract(other.size, 1)).max(axis=-1)
    inside, outside = beyond_voxels < 0, beyond_voxels > 0.51
    assert inside.mean() > 0.2 and outside.mean() > 0.2
    expected = linear_field(grid, (np.eye(3) + STRAIN.T) @ (np.eye(3) + STRAIN) - np.eye(3))
    np.testing.assert_allclose(both.vectors_mm[inside], expected.vectors_mm[inside], atol=1e-3)
    assert not both.undefined[inside].any() and np.isnan(both.magnitude().array[outside]).all()
    assert first.compose(then.zero_padded()).undefined is None


def test_an_undefined_vector_stays_unknown_in_all_that_follows_from_it(grid, tmp_path):
    hole = np.zeros(grid.shape, bool)
    hole[8, 10, 12] = True
    shift = Field(np.broadcast_to(2 * grid.affine[:3, 0], (*grid.shape, 3)), grid)
    field = Field(shift.vectors_mm, grid, undefined=hole)
    assert np.array_equal(np.isnan(field.jacobian().array), ndimage.binary_dilation(hole))
    assert np.argwhere(field.invert().undefined[:, :, 2:]).tolist() == [[8, 10, 12]]
    assert np.argwhere(shift.compose(field).undefined[:, :, :-2]).tolist() == [[8, 10, 10]]
    assert np.argwhere(field.on(grid.crop(np.s_[1:, 2:, 3:])).undefined).tolist() == [[7, 8, 9]]
    with pytest.warns(OrganMotionWarning, match="unknown in 1 voxels"):
        write_field(field, tmp_path / "u.nrrd")


def test_a_cropped_field_on_the_whole_grid_is_zero_outside_only_if_it_holds_all_that_moves(grid):
    box, inside = np.s_[2:12, 3:15, 4:20], np.zeros(grid.shape, bool)
    inside[box] = True
    field = linear_field(grid)
    assert np.array_equal(field.crop(box).on(grid).undefined, ~inside)
    whole = field.crop(box).zero_padded().on(grid)
    assert whole.undefined is None and np.array_equal(whole.vectors_mm, field.vectors_mm * inside[..., None])
