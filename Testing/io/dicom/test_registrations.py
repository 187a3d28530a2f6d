from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.uid import SpatialRegistrationStorage
from scipy.spatial.transform import Rotation
from support.dicom_files import FRAME, deformation, item, matrix, needs, run, save, save_registration
from support.storage import random_grid

from organmotion import Image, read_field, write_image
from organmotion.core.errors import InputError
from organmotion.core.image import array_to_sitk

CORONAL = [[1, 0, 0], [0, 0, 1], [0, -1, 0]]


def rigid(degrees, shift_mm):
    return np.block([[Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), np.c_[shift_mm]], [0, 0, 0, 1]])


def moved(points, affine):
    return points @ affine[:3, :3].T + affine[:3, 3]


@pytest.fixture
def vectors(grid):
    return np.random.default_rng(3).normal(size=(*grid.shape, 3)).astype(np.float32)


@pytest.mark.parametrize("axes", [None, CORONAL])
def test_a_point_goes_through_the_first_matrix_its_own_offset_and_the_second_matrix(tmp_path, grid, vectors, axes):
    grid = replace(grid, direction=axes or grid.direction)
    pre, post = rigid((5, -8, 12), [4, -2, 9]), rigid((-3, 6, 2), [-7, 1, 3])
    matrices = {
        "PreDeformationMatrixRegistrationSequence": matrix(pre),
        "PostDeformationMatrixRegistrationSequence": matrix(post),
    }
    path = save_registration(
        tmp_path / "reg", item(SourceFrameOfReferenceUID=FRAME), deformation(vectors, grid, **matrices)
    )
    field, points = read_field(path), grid.points_mm()
    assert field.grid.matches(grid)
    assert np.allclose(points + field.vectors_mm, moved(moved(points, pre) + vectors, post), atol=1e-3)


def test_a_grid_inside_the_rigid_class_is_still_read(tmp_path, grid, vectors):
    save_registration(tmp_path / "reg", deformation(vectors, grid), sop_class=SpatialRegistrationStorage)
    assert np.array_equal(read_field(tmp_path).vectors_mm, vectors)


def test_undefined_vectors_are_cropped_or_filled_with_a_note_and_never_zeroed(tmp_path, grid):
    vectors, notes = np.full((*grid.shape, 3), (1, 2, 3), np.float32), []
    vectors[:4] = vectors[9, 9, 9] = np.nan
    field = read_field(save_registration(tmp_path / "reg", deformation(vectors, grid)), warn=notes.append)
    assert field.grid.matches(grid.crop(np.s_[4:, :, :])) and (field.vectors_mm == (1, 2, 3)).all()
    assert "25% of its vectors undefined" in notes[0]


def test_a_hole_of_undefined_vectors_is_unknown_and_no_neighbours_value(tmp_path, grid):
    vectors, hole = np.full((*grid.shape, 3), (1, 2, 3), np.float32), np.zeros(grid.shape, bool)
    hole[4:9, 5:10, 6:11] = True
    vectors[hole] = np.nan
    shift = matrix(rigid((0, 0, 0), [4, 5, 6]))
    moving = deformation(vectors, grid, PreDeformationMatrixRegistrationSequence=shift)
    field = read_field(save_registration(tmp_path / "reg", moving))
    assert np.array_equal(field.known_on(grid), ~hole)
    assert np.isnan(field.at(grid.points_mm(hole))).all()
    assert np.allclose(field.at(grid.points_mm(~hole)), (5, 7, 9), atol=1e-3)


def test_registrations_that_define_no_one_field_are_refused(tmp_path, grid, vectors):
    columns_first = matrix(rigid((0, 0, 0), [4, 5, 6]).T)
    for items, message in (
        ([deformation(vectors * np.nan, grid)], "All its vectors are undefined"),
        ([deformation(vectors[1:], grid)], "do not fill a grid"),
        ([deformation(vectors, grid)] * 2, "holds 2 registrations"),
        ([item(SourceFrameOfReferenceUID=FRAME)], "holds 0 registrations"),
        ([item(SourceFrameOfReferenceUID="1.9")], "lacks its deformation grid"),
        ([deformation(vectors, grid, PreDeformationMatrixRegistrationSequence=columns_first)], "row-major"),
    ):
        with pytest.raises(InputError, match=rf"reg\.dcm.*{message}"):
            read_field(save_registration(tmp_path / "reg.dcm", *items), grid=grid)


def test_rigid_matrices_run_from_the_moving_image_to_the_fixed_one(tmp_path, grid):
    first, second = rigid((5, -8, 12), [4, -2, 9]), rigid((-3, 6, 2), [-7, 1, 3])
    items = [
        item(FrameOfReferenceUID=frame, MatrixRegistrationSequence=[item(MatrixSequence=steps)])
        for frame, steps in ((FRAME, matrix(np.eye(4))), ("1.9", matrix(first) + matrix(second)))
    ]
    path = save(tmp_path / "reg", SpatialRegistrationStorage, "REG", RegistrationSequence=items)
    in_moving = grid.points_mm() + read_field(path, grid=grid).vectors_mm
    assert np.allclose(moved(moved(in_moving, first), second), grid.points_mm(), atol=1e-3)


@needs("plastimatch")
def test_a_rigid_registration_written_by_plastimatch_is_the_transform_that_it_was_given(tmp_path, grid):
    transform = sitk.Euler3DTransform((0, 0, 0), 0.1, -0.2, 0.15, (3, -4, 5))
    sitk.WriteTransform(sitk.AffineTransform(transform.GetMatrix(), transform.GetTranslation()), tmp_path / "t.tfm")
    write_image(Image(np.ones(grid.shape, np.int16), grid), tmp_path / "i.nrrd")
    images = "--fixed-image", tmp_path / "i.nrrd", "--moving-image", tmp_path / "i.nrrd"
    run("plastimatch", "xf-convert", "--input", tmp_path / "t.tfm", *images, "--output-dicom", tmp_path / "out")
    point = grid.centre_mm
    assert np.allclose(
        point + read_field(tmp_path / "out", grid=grid).at(point), transform.TransformPoint(point), atol=0.01
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_random_deformation_between_matrices_agrees_with_itk(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng)
    grid = replace(grid, direction=grid.axes * np.linalg.det(grid.axes))
    vectors, post = rng.normal(0, 3, (*grid.shape, 3)), rigid(rng.uniform(-20, 20, 3), rng.uniform(-30, 30, 3))
    moving = deformation(vectors, grid, PostDeformationMatrixRegistrationSequence=matrix(post))
    field = read_field(save_registration(tmp_path / "reg", moving))
    steps = (
        sitk.AffineTransform(post[:3, :3].ravel(), post[:3, 3]),
        sitk.DisplacementFieldTransform(array_to_sitk(vectors, grid)),
    )
    theirs, points = sitk.CompositeTransform(steps), grid.to_mm(rng.uniform(0, 4, (20, 3)))
    assert np.allclose(points + field.at(points), [theirs.TransformPoint(point) for point in points], atol=1e-3)
