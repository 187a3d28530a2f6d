import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from support.bspline_cases import SLICE, VOLUME

from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.fields.jacobian import least_corner_jacobians
from organmotion.fields.separable import along, along_each
from organmotion.registration.bspline import folding
from organmotion.registration.bspline.lattice import control_lattice, spline_bases, transfer
from organmotion.registration.bspline.space import SplineSpace, signed_distance


def test_control_points_make_the_same_field_as_itks_b_spline():
    space = SplineSpace(VOLUME, (9, 12, 15))
    points = np.random.default_rng(0).normal(0, 3, space.shape)
    spline = sitk.BSplineTransform([Image(points[0, ..., i].copy(), space.lattice).to_sitk() for i in range(3)])
    geometry = (VOLUME.size, VOLUME.origin_mm, VOLUME.spacing_mm, VOLUME.direction)
    expected = Field.from_sitk(sitk.TransformToDisplacementField(spline, sitk.sitkVectorFloat64, *geometry))
    np.testing.assert_allclose(space.field(points.ravel()).vectors_mm, expected.vectors_mm, atol=1e-4)


def test_a_finer_lattice_holds_the_same_spline():
    coarse, fine = (control_lattice(VOLUME, np.multiply((9, 12, 15), scale)) for scale in (4, 1))
    points = np.random.default_rng(0).normal(0, 3, coarse.shape).astype(np.float32)
    refined = along_each(spline_bases(fine, VOLUME), transfer(points, coarse, fine))
    np.testing.assert_allclose(refined, along_each(spline_bases(coarse, VOLUME), points), atol=1e-3)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_skipping_a_matrixs_zeros_changes_nothing(axis):
    rng = np.random.default_rng(0)
    array = rng.normal(size=(70, 60, 90)).astype(np.float32)
    matrix = np.triu(np.tril(rng.normal(size=(100, array.shape[axis])), 3), -3).astype(np.float32)
    expected = np.moveaxis(np.tensordot(matrix, array, (1, axis)), 0, axis)
    np.testing.assert_allclose(along(matrix, array, axis), expected, atol=1e-4)


def test_the_sliding_border_lies_midway_between_voxels():
    region = Image(np.broadcast_to(np.arange(96) < 40, SLICE.shape).copy(), SLICE)
    np.testing.assert_allclose(signed_distance(region).array[0, 30], 1.8 * (np.arange(96) - 39.5), atol=1e-3)


@pytest.mark.parametrize("smoothing_passes", [40, 0])
@pytest.mark.parametrize("size", [(52, 44, 30), (52, 44, 1)])
def test_folds_are_mended_and_smoothing_leaves_the_rest_alone(size, smoothing_passes, monkeypatch):
    monkeypatch.setattr(folding, "_SMOOTHING_PASSES", smoothing_passes)
    grid = Grid(size, VOLUME.spacing_mm)
    space, n_axes = SplineSpace(grid, (10, 10, 10)), 3 if size[2] > 1 else 2
    points = np.random.default_rng(0).normal(0, 1, (n_axes, *space.lattice.shape)).astype(np.float32)
    points[0, :, 3:5, 3] += 40

    def least_jacobian(points):
        vectors = np.zeros(space.shape)
        vectors[0, ..., :n_axes] = np.moveaxis(points, 0, -1)
        return least_corner_jacobians(space.field(vectors)).min()

    mended = folding.unfolded(points, space.lattice, grid)
    assert least_jacobian(points) < 0 < least_jacobian(mended)
    assert np.array_equal(mended[..., 10:], points[..., 10:]) == bool(smoothing_passes)


def test_settings_and_fields_need_no_numba():
    imports = "from organmotion.registration.bspline import settings, space"
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['numba'] = None; {imports}"], check=True)
