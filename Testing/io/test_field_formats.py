import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from support.dicom_files import needs, run

from organmotion import Field, Grid, Image, read_field, read_image, write_field, write_image
from organmotion.core.errors import InputError, SettingError
from organmotion.io.fields import as_field

RAS = np.array([-1, -1, 1])
SHIFT_MM = np.array([1, -2, 1.5])


def texture(points_mm):
    x, y, z = np.moveaxis(points_mm, -1, 0)
    return (100 * np.sin(x / 4) * np.cos(y / 5) + 100 * np.sin(z / 4)).astype(np.float32)


@pytest.fixture
def truth(grid):
    return Field(SHIFT_MM + np.sin((grid.points_mm() - grid.centre_mm)[..., [1, 2, 0]] / 15), grid)


@pytest.fixture
def pair(tmp_path, grid):
    for name, shift_mm in (("fixed", 0), ("moving", SHIFT_MM)):
        write_image(Image(texture(grid.points_mm() - shift_mm), grid), tmp_path / f"{name}.nii")
    return tmp_path / "fixed.nii", tmp_path / "moving.nii"


def save_nifti(path, array, grid, *intent):
    """`array` is indexed as nibabel does, from x."""
    volume = nibabel.Nifti1Image(array.astype(np.float32), np.diag([-1, -1, 1, 1]) @ grid.affine)
    if intent:
        volume.header["intent_code"], volume.header["intent_name"], volume.header["intent_p1"] = intent
    volume.to_filename(path)
    return path


def five_axes(vectors):
    return vectors.transpose(2, 1, 0, 3)[:, :, :, None]


def assert_same(field, expected, within_mm=1e-3):
    assert field.grid.matches(expected.grid) and np.abs(expected.vectors_mm).max() > 0.5
    assert np.abs(field.vectors_mm - expected.vectors_mm).max() < within_mm


@pytest.mark.parametrize(
    ("intent", "signs", "declared"),
    [(1006, RAS, "auto"), (1007, 1, "auto"), (1007, RAS, "ras"), (1006, RAS, "ras"), (1006, 1, "itk")],
)
def test_nifti_vectors_are_read_by_their_intent_or_as_declared(tmp_path, truth, intent, signs, declared):
    path = save_nifti(tmp_path / "u.nii.gz", five_axes(truth.vectors_mm * signs), truth.grid, intent, "", 0)
    assert_same(read_field(path, format=declared), truth)


@pytest.mark.parametrize("kind", [0, 1])
def test_niftyreg_positions_and_displacements_are_converted_from_ras(tmp_path, truth, kind):
    stored = (truth.vectors_mm + (kind == 0) * truth.grid.points_mm()) * RAS
    path = save_nifti(tmp_path / "u.nii", five_axes(stored), truth.grid, 1007, "NREG_TRANS", kind)
    assert_same(read_field(path), truth)
    assert_same(as_field(sitk.ReadImage(path)), truth)


def test_niftyregs_control_points_on_an_affine_map_give_that_map(tmp_path, grid):
    controls = Grid((12, 10, 9), np.multiply(grid.spacing_mm, 4), grid.to_mm((-4, -4, -4)), grid.direction)

    def displacement(points_mm):
        return SHIFT_MM + (points_mm - grid.centre_mm)[..., [1, 2, 0]] * (0.05, -0.03, 0.02)

    stored = (controls.points_mm() + displacement(controls.points_mm())) * RAS
    path = save_nifti(tmp_path / "cpp.nii", five_axes(stored), controls, 1007, "NREG_TRANS", 2)
    assert_same(read_field(path, grid=grid), Field(displacement(grid.points_mm()), grid))


def test_niftyreg_velocities_are_not_taken_for_displacements(tmp_path, truth):
    with pytest.raises(InputError, match="reg_transform -disp"):
        read_field(save_nifti(tmp_path / "u.nii", five_axes(truth.vectors_mm), truth.grid, 1007, "NREG_TRANS", 5))


@pytest.mark.parametrize("name", ["last.nii.gz", "first.nii", "last.npy", "first.npz", "zyx.npy"])
def test_voxel_offsets_are_converted_when_declared_and_refused_otherwise(tmp_path, grid, name):
    path, is_zyx = tmp_path / name, name.startswith("zyx")
    moving = np.random.default_rng(0).random(grid.shape)
    as_loaded = moving if is_zyx else moving.T
    flow = np.sin(np.indices(as_loaded.shape)[[1, 2, 0]] / 5.0)
    warped = ndimage.map_coordinates(as_loaded, np.indices(as_loaded.shape) + flow, order=1)  # what VoxelMorph does
    stored = flow if name.startswith("first") else np.moveaxis(flow, 0, -1)
    if ".nii" in name:
        save_nifti(path, stored, grid)
    else:
        np.savez(path, vol=stored[None]) if name.endswith("npz") else np.save(path, stored)
    with pytest.raises(InputError, match=f"{name}: .*Declare its format"):
        read_field(path, grid=grid)
    field = read_field(path, format="voxelmorph-zyx" if is_zyx else "voxelmorph", grid=grid)
    error = Image(moving, grid).at(grid.points_mm() + field.vectors_mm) - (warped if is_zyx else warped.T)
    assert field.grid.matches(grid) and np.abs(error[2:-2, 2:-2, 2:-2]).max() < 1e-3


def test_arrays_of_the_wrong_shape_or_with_pickles_are_refused(tmp_path, truth):
    np.save(tmp_path / "u.npy", truth.vectors_mm)
    with pytest.raises(InputError, match=r"has the shape \(28, 22, 16, 3\)"):
        read_field(tmp_path / "u.npy", format="voxelmorph", grid=truth.grid)
    np.save(tmp_path / "u.npy", np.array([{}]))
    with pytest.raises(InputError, match="not an array of numbers"):
        read_field(tmp_path / "u.npy", format="voxelmorph", grid=truth.grid)
    with pytest.raises(SettingError, match="Choose from: auto"):
        read_field(tmp_path / "u.npy", format="ants")


@pytest.mark.parametrize("ending", [".tfm", ".h5"])
def test_itk_transforms_are_sampled_on_the_fixed_grid(tmp_path, truth, ending):
    dense = sitk.DisplacementFieldTransform(sitk.Cast(truth.to_sitk(), sitk.sitkVectorFloat64))
    transform = sitk.CompositeTransform([sitk.TranslationTransform(3, SHIFT_MM), dense])
    sitk.WriteTransform(transform, tmp_path / f"t{ending}")
    shifted = Field(truth.vectors_mm + SHIFT_MM, truth.grid)
    assert_same(read_field(tmp_path / f"t{ending}", grid=truth.grid), shifted)
    assert_same(as_field(transform, grid=truth.grid), shifted)
    assert_same(as_field(dense), truth)
    with pytest.raises(InputError, match="Give the grid of the fixed image"):
        read_field(tmp_path / f"t{ending}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0 0 4\n0 1 0 5\n0 0 1 6\n0 0 0 1\n", "not a transform of ITK"),
        ("", "not a transform of ITK"),
        ("MGH_GPUIT_BSP <experimental>\nimg_origin = 0 0 0\n", "damaged"),
        ("#Insight Transform File V1.0\nTransform: Nonsense\n", "damaged"),
        ('(Transform "SplineKernelTransform")\n(NumberOfParameters 3)', "transformix -def all"),
        ('(NumberOfParameters 3)\n(InitialTransformParameterFileName "C:\\a\\gone.txt")', "gone.txt, which is missing"),
        ('(NumberOfParameters 3)\n(InitialTransformParameterFileName "t.txt")', "t.txt, which is missing"),
    ],
)
def test_text_that_is_no_usable_transform_is_refused(tmp_path, grid, text, message):
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(InputError, match=f"t.txt: .*{message}"):
        read_field(tmp_path / "t.txt", grid=grid)


def test_an_elastix_start_is_found_in_the_right_folder(tmp_path, grid):
    for name, start, shift_mm in (
        ("rigid/TransformParameters.0.txt", "NoInitialTransform", 1),
        ("renamed/TransformParameters.0.txt", "D:\\work\\rigid\\TransformParameters.0.txt", 2),
        ("renamed/TransformParameters.1.txt", "out/TransformParameters.0.txt", 4),
        ("out/TransformParameters.0.txt", "NoInitialTransform", 8),
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(
            f'(Transform "TranslationTransform")\n(NumberOfParameters 3)\n(TransformParameters {shift_mm} 0 0)\n'
            f'(InitialTransformParameterFileName "{start}")\n'
        )
    assert np.allclose(read_field(tmp_path / "renamed/TransformParameters.1.txt", grid=grid).vectors_mm, (7, 0, 0))


def test_vectors_that_are_not_numbers_are_refused(tmp_path, truth):
    write_field(Field(truth.vectors_mm * np.nan, truth.grid), tmp_path / "u.nrrd")
    with pytest.raises(InputError, match="not numbers"):
        read_field(tmp_path / "u.nrrd")


@needs("plastimatch")
def test_plastimatch_coefficients_give_the_field_that_plastimatch_writes(tmp_path, pair):
    (tmp_path / "job.txt").write_text(
        f"[GLOBAL]\nfixed={pair[0]}\nmoving={pair[1]}\nxform_out={tmp_path}/xf.txt\nvf_out={tmp_path}/vf.mha\n"
        "[STAGE]\nxform=bspline\nmax_its=3\nres=1 1 1\ngrid_spac=10 10 10\n"
    )
    run("plastimatch", "register", tmp_path / "job.txt")
    assert_same(read_field(tmp_path / "xf.txt"), read_field(tmp_path / "vf.mha"))


@needs("reg_f3d", "reg_transform")
def test_niftyreg_files_of_all_three_kinds_warp_an_image_as_niftyreg_does(tmp_path, grid, pair):
    spline, options = tmp_path / "spline.nii", ("-ln", 1, "-maxit", 8, "-omp", 1)
    run("reg_f3d", "-ref", pair[0], "-flo", pair[1], "-cpp", spline, "-res", tmp_path / "r.nii", *options)
    field = read_field(spline, grid=grid)
    error = texture(grid.points_mm() + field.vectors_mm - SHIFT_MM) - read_image(tmp_path / "r.nii").array
    assert np.abs(error[4:-4, 4:-4, 4:-4]).mean() < 1  # of about 100; NiftyReg interpolates with cubics
    for kind in ("-def", "-disp"):
        run("reg_transform", "-ref", pair[0], kind, spline, tmp_path / "dense.nii")
        assert_same(read_field(tmp_path / "dense.nii"), field)


@needs("elastix", "transformix")
@pytest.mark.parametrize("first", ["Translation", "Euler", "Affine"])
def test_a_moved_chain_of_elastix_transforms_gives_the_field_of_transformix(tmp_path, pair, first):
    out, stages = tmp_path / "out", []
    out.mkdir()
    for kind in (first, "BSpline"):
        (tmp_path / kind).write_text(
            f'(Transform "{kind}Transform")\n(Registration "MultiResolutionRegistration")\n(NumberOfResolutions 1)\n'
            '(Metric "AdvancedMeanSquares")\n(Optimizer "AdaptiveStochasticGradientDescent")\n(ImageSampler "Random")\n'
            '(NumberOfSpatialSamples 200)\n(NewSamplesEveryIteration "true")\n(MaximumNumberOfIterations 6)\n'
            '(AutomaticScalesEstimation "true")\n(NumberOfSamplesForExactGradient 500)\n(WriteResultImage "false")\n'
        )
        stages += ["-p", (tmp_path / kind).rename(tmp_path / f"{kind}.txt")]
    run("elastix", "-f", pair[0], "-m", pair[1], *stages, "-out", out, "-threads", 1)
    run("transformix", "-def", "all", "-tp", out / "TransformParameters.1.txt", "-out", out, "-threads", 1)
    moved = shutil.move(out, tmp_path / "moved")
    assert_same(read_field(moved / "TransformParameters.1.txt"), read_field(moved / "deformationField.mhd"))
