from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support.bspline_cases import AXES, SLICE, VOLUME, mean_error_mm, pair, sliding_pair, swell

from organmotion.cli.main import main
from organmotion.core.errors import InputError, RegistrationError, SettingError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.fields.jacobian import least_corner_jacobians
from organmotion.io.fields import read_field
from organmotion.io.images import write_image
from organmotion.registration.bspline.engine import BSplineSeries, register_bspline
from organmotion.registration.bspline.settings import BSplineSettings

both_kinds = pytest.mark.parametrize("grid", [VOLUME, SLICE], ids=["volume", "slice"])


@both_kinds
@pytest.mark.parametrize(("metric", "limit_mm"), [("lncc", 0.15), ("ssd", 0.15), ("nmi", 0.4)])
def test_each_metric_recovers_a_known_field(grid, metric, limit_mm):
    result = register_bspline(*pair(grid, swell(grid)), BSplineSettings(metric=metric))
    assert mean_error_mm(result.field(), swell(grid)) < limit_mm
    assert result.similarity > 0.9


@pytest.mark.parametrize("metric", ["lncc", "nmi"])
def test_inverted_contrast_is_recovered(metric):
    fixed, moving = pair(VOLUME, swell(VOLUME))
    result = register_bspline(fixed, Image(900 - 7 * moving.array, VOLUME), BSplineSettings(metric=metric))
    assert mean_error_mm(result.field(), swell(VOLUME)) < 0.4


@both_kinds
def test_an_image_does_not_move_against_itself(grid):
    image = pair(grid, 0)[0]
    assert register_bspline(image, image).field().magnitude().array.max() < 0.05


@pytest.mark.parametrize("size", [(1, 96, 80), (96, 1, 80)])
def test_a_slice_may_be_thin_along_any_axis(size):
    grid = Grid(size, (1.8, 2.1, 2.4), (5, -8, 40), AXES)
    field = register_bspline(*pair(grid, swell(grid)), BSplineSettings(grid_spacing_mm=(9, 10, 12))).field()
    assert mean_error_mm(field, swell(grid)) < 0.2
    assert np.abs(field.vectors_mm @ AXES[:, size.index(1)]).max() < 1e-4


def test_the_moving_image_may_lie_on_another_grid():
    around = Grid((60, 56, 66), (2.6, 2.8, 2.4), direction=np.diag([-1, 1, 1]))
    around = replace(around, origin_mm=VOLUME.centre_mm - around.centre_mm)
    assert mean_error_mm(register_bspline(*pair(VOLUME, swell(VOLUME), around)).field(), swell(VOLUME)) < 0.2


def test_rows_longer_than_the_kernels_work_array_are_registered():
    grid = replace(SLICE, size=(450, 30, 1))
    assert mean_error_mm(register_bspline(*pair(grid, swell(grid))).field(), swell(grid)) < 0.2


@pytest.mark.parametrize("prealign", ["auto", "rigid"])
@pytest.mark.parametrize("shift_mm", [(24, -19, 26), (600, 0, -900)])
def test_scans_that_are_far_apart_turned_and_cropped_are_aligned_first(shift_mm, prealign):
    fixed, moving = pair(VOLUME, swell(VOLUME, 2))
    part = moving.crop((slice(2, 28), slice(0, 38), slice(8, 52)))
    turn = Rotation.from_rotvec((0.05, -0.08, 0.1)).as_matrix()
    shift = VOLUME.centre_mm - turn @ VOLUME.centre_mm + shift_mm
    placed = replace(part.grid, origin_mm=turn @ part.grid.origin_mm + shift, direction=turn @ AXES)
    field = register_bspline(fixed, Image(part.array, placed), BSplineSettings(prealign=prealign)).field()
    source_mm = VOLUME.points_mm() + swell(VOLUME, 2)
    truth_mm = source_mm @ turn.T + shift - VOLUME.points_mm()
    assert mean_error_mm(field, truth_mm, part.grid.contains(source_mm)) < 0.3


def test_what_lies_outside_the_mask_does_not_pull():
    left = np.broadcast_to(np.arange(96) < 48, SLICE.shape)
    truth_mm = np.where(left[..., None], 3 * AXES[:, 1], -4 * AXES[:, 1])
    mask = Image(np.broadcast_to(np.arange(96) < 40, SLICE.shape), SLICE)
    field = register_bspline(*pair(SLICE, truth_mm), mask=mask).field()
    assert mean_error_mm(field, truth_mm, mask.array) < 0.15
    assert mean_error_mm(field, truth_mm, ~left) > 3


@both_kinds
def test_a_sliding_region_keeps_the_jump_that_one_spline_smears(grid):
    fixed, moving, region, truth_mm, distance_mm = sliding_pair(grid)
    near = (distance_mm > 1.5) & (distance_mm < 8)
    result = register_bspline(fixed, moving, sliding_region=region)
    assert mean_error_mm(result.field(), truth_mm, near) < 0.5
    assert mean_error_mm(register_bspline(fixed, moving, BSplineSettings(sliding="none")).field(), truth_mm, near) > 1
    inside = result.space.inside(result.space.region_fields(result.control_points_mm)).array
    stays_in_view = grid.contains(grid.points_mm() + truth_mm.reshape(-1, 3)[0])
    assert (inside == region.array)[(distance_mm > 1.5) & stays_in_view].all()


@both_kinds
def test_no_field_folds_even_when_the_truth_does_and_nothing_is_penalised(grid):
    across_mm = (grid.points_mm() - grid.centre_mm) @ AXES[:, 0]
    truth_mm = (-1.6 * across_mm * np.exp(-((across_mm / 14) ** 2)))[..., None] * AXES[:, 0]
    settings = BSplineSettings(bending_weight=0.01, elastic_weight=0, jacobian_weight=0)
    field = register_bspline(*pair(grid, truth_mm), settings).field()
    assert least_corner_jacobians(field).min() > 0
    assert mean_error_mm(field, truth_mm, np.abs(across_mm) > 30) < 0.5


def test_the_result_does_not_depend_on_the_number_of_threads(monkeypatch):
    grid = replace(VOLUME, size=(80, 70, 40))
    images, results = pair(grid, swell(grid)), []
    for count in ("1", "3"):
        with monkeypatch.context() as patch:
            patch.setattr("organmotion.kernels.slabs.thread_count", lambda count=count: int(count))
            results.append(register_bspline(*images, BSplineSettings(iterations=5)).field().vectors_mm)
    assert np.array_equal(*results)


@pytest.mark.parametrize("role", ["moving", "fixed"])
def test_warm_starts_follow_a_motion_that_the_finest_level_alone_cannot_reach(role):
    settings = BSplineSettings(levels=1, prealign="none")
    series = BSplineSeries(pair(SLICE, 0)[0], settings, reference_is=role)
    start, sign = None, 1 if role == "moving" else -1
    for step in range(1, 9):
        frame = pair(SLICE, 2.5 * step * AXES[:, 0])[0]
        start = series.register(frame, start).control_points_mm
    assert mean_error_mm(series.space.field(start), sign * 20 * AXES[:, 0], margin=14) < 0.2
    assert mean_error_mm(series.register(frame).field(), sign * 20 * AXES[:, 0], margin=14) > 3


def test_threads_may_share_a_series():
    series = BSplineSeries(pair(SLICE, 0)[0])
    frames = [pair(SLICE, swell(SLICE, size))[0] for size in (1, 2, 3, 4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(series.register, frames))
    for frame, result in zip(frames, together, strict=True):
        assert np.array_equal(result.control_points_mm, series.register(frame).control_points_mm)


def test_the_images_are_left_as_they_were_and_progress_only_rises():
    images = [Image(image.array.astype(np.float32), SLICE) for image in pair(SLICE, swell(SLICE))]
    copies, shares = [image.array.copy() for image in images], []
    progress = Progress(lambda stage, done: shares.append(done))
    with progress.stage("Registering", until=1):
        register_bspline(*images, progress=progress)
    assert all(np.array_equal(image.array, copy) for image, copy in zip(images, copies, strict=True))
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1) and not progress.warnings


@both_kinds
@pytest.mark.parametrize("smoothing", [0, 2])
def test_images_with_nothing_in_common_are_refused(grid, smoothing):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=grid.shape), smoothing)
    with pytest.raises(RegistrationError, match="nothing in common"):
        register_bspline(pair(grid, 0)[0], Image(noise, grid))


def test_images_that_do_not_overlap_are_refused_without_prealignment():
    image = pair(VOLUME, 0)[0]
    with pytest.raises(RegistrationError, match="nothing in common"):
        register_bspline(
            image, Image(image.array, replace(VOLUME, origin_mm=(900, 0, 0))), BSplineSettings(prealign="none")
        )


def test_bad_images_are_named():
    image, blank = pair(SLICE, 0)[0], Image(np.zeros(SLICE.shape), SLICE)
    holed = Image(np.where(image.array > 50, np.nan, image.array), SLICE)
    elsewhere = Image(image.array, replace(SLICE, origin_mm=SLICE.origin_mm + 30 * AXES[:, 2]))
    for moving, options, message in [
        (blank, {}, "moving image is constant"),
        (holed, {}, "moving image holds NaN"),
        (pair(VOLUME, 0)[0], {}, "single slice and the other a volume"),
        (elsewhere, {}, "different planes"),
        (image, {"mask": blank}, "mask covers nothing"),
        (image, {"sliding_region": Image(blank.array + 1, SLICE)}, "fills the image"),
        (image, {"start": np.zeros(5)}, "Control points"),
    ]:
        with pytest.raises(InputError, match=message):
            register_bspline(image, moving, **options)


@pytest.mark.parametrize(
    "setting", [{"metric": "mse"}, {"grid_spacing_mm": (5, 5)}, {"grid_spacing_mm": 0}, {"gap_weight": float("nan")}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(SettingError, match=next(iter(setting))):
        BSplineSettings(**setting)


def test_too_many_control_points_are_refused():
    with pytest.raises(SettingError, match="Raise `grid_spacing_mm`"):
        register_bspline(*pair(VOLUME, 0), BSplineSettings(grid_spacing_mm=0.1))


def test_the_command_passes_the_settings_on(tmp_path):
    paths = [str(tmp_path / name) for name in ("fixed.nrrd", "moving.nrrd", "field.nrrd")]
    images = pair(SLICE, swell(SLICE))
    for image, path in zip(images, paths, strict=False):
        write_image(image, path)
    words = ["register", *paths[:2], "--out", paths[2], "--metric", "ssd", "--grid-spacing-mm", "30"]
    assert main([*words, "--method", "demons"]) == 2
    assert main(words) == 0
    expected = register_bspline(*images, BSplineSettings(metric="ssd", grid_spacing_mm=30)).field()
    np.testing.assert_allclose(read_field(paths[2]).vectors_mm, expected.vectors_mm, atol=0.02)


def test_a_real_ct_is_recovered_from_a_warp_that_itk_made(shared):
    moving = sitk.ReadImage(shared / "data/abdomen/ct/image.nii.gz", sitk.sitkFloat32)[:, :, 50:100]
    grid = Grid.of(moving)
    truth = sitk.GetImageFromArray(swell(grid, 8), isVector=True)
    truth.CopyInformation(moving)
    fixed = sitk.Resample(
        moving, sitk.DisplacementFieldTransform(truth), sitk.sitkBSpline, useNearestNeighborExtrapolator=True
    )
    field = register_bspline(Image.from_sitk(fixed), Image.from_sitk(moving)).field()
    assert mean_error_mm(field, swell(grid, 8), sitk.GetArrayFromImage(fixed) > -300) < 0.4
