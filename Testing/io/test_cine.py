import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

from organmotion.api.cines import as_cines, surrogate_and_motion
from organmotion.core.cine import Cine
from organmotion.core.errors import InputError, SettingError
from organmotion.core.grid import Grid
from organmotion.core.image import Image, array_to_sitk
from organmotion.core.progress import Progress
from organmotion.io.cine.read import read_cine, read_cines, read_volumes
from organmotion.io.images import write_image
from organmotion.io.nrrd_series import write_cine
from organmotion.surrogate.settings import SurrogateSettings

TILT = Rotation.from_euler("xyz", (12, -9, 17), degrees=True).as_matrix()
SAGITTAL = Grid((14, 18, 1), (1.5, 2, 6), (3, -8, 40), TILT @ [[0, 0, -1], [1, 0, 0], [0, -1, 0]])
CORONAL = Grid((10, 12, 1), (2, 2.5, 5), (-20, 4, 30), [[1, 0, 0], [0, 0, 1], [0, -1, 0]])
N = 12


def frames_on(grid):
    """One picture that brightens and dims unevenly, so that every frame differs."""
    rng = np.random.default_rng(0)
    picture, change = rng.uniform(100, 900, (2, *grid.shape))
    return (picture + 0.05 * change * np.sin(np.arange(N) * 1.3)[:, None, None, None]).astype(np.uint16)


FRAMES = frames_on(SAGITTAL)


def assert_is_the_cine(cine, interval_s=0.25, grid=SAGITTAL):
    assert np.array_equal(cine.frames, frames_on(grid))
    assert cine.grid.matches(grid)
    assert np.diff(cine.times_s) == pytest.approx(interval_s, abs=1e-5)


def dataset_of(pixels, sop_class=MRImageStorage, **tags):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.SeriesInstanceUID = sop_class, generate_uid(), generate_uid()
    dataset.Modality = "MR"
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.update(tags)
    return dataset


def placement(grid):
    return {
        "ImagePositionPatient": list(grid.origin_mm),
        "ImageOrientationPatient": [round(value, 8) for value in grid.axes.T[:2].ravel().tolist()],
        "PixelSpacing": list(grid.spacing_mm[1::-1]),
        "SliceThickness": grid.spacing_mm[2],
    }


def write_classic(folder, name, tags, grid=SAGITTAL):
    """Each frame is a series of its own."""
    for i, frame in enumerate(frames_on(grid)):
        dataset_of(frame[0], **placement(grid), **tags(i)).save_as(folder / name(i), enforce_file_format=True)


def clock(seconds):
    minutes, seconds = divmod(seconds % 86400, 60)
    return f"{int(minutes // 60):02}{int(minutes % 60):02}{seconds:09.6f}"


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return [dataset]


@pytest.mark.parametrize("name", ["cine.nrrd", "cine.nii.gz", "cine.mha"])
@pytest.mark.parametrize("time_is", ["the component", "the third axis", "the fourth axis"])
def test_time_may_be_stored_in_any_of_three_ways(tmp_path, name, time_is):
    if time_is == "the component":
        image = array_to_sitk(np.moveaxis(FRAMES, 0, -1), SAGITTAL)
    elif time_is == "the third axis":
        image = array_to_sitk(FRAMES[:, 0], SAGITTAL)
    else:
        image = sitk.JoinSeries([Image(frame, SAGITTAL).to_sitk() for frame in FRAMES])
    sitk.WriteImage(image, tmp_path / name)

    assert_is_the_cine(read_cine(tmp_path / name, 0.25))
    with pytest.raises(InputError, match=rf"{name}.*`frame_interval_s`"):
        read_cine(tmp_path / name)


def test_a_written_cine_keeps_its_times(tmp_path):
    write_cine(Cine(FRAMES, SAGITTAL, 0.25 * np.arange(N)), tmp_path / "cine.seq.nrrd")
    assert_is_the_cine(read_cine(tmp_path / "cine.seq.nrrd"))


def test_a_sequence_that_only_numbers_its_items_has_no_timing(tmp_path):
    write_cine(Cine(FRAMES, SAGITTAL, np.arange(N)), path := tmp_path / "cine.seq.nrrd")
    assert_is_the_cine(read_cine(path), 1)
    array, header = nrrd.read(str(path))
    del header["index values are times"]  # as Slicer saves it
    nrrd.write(str(path), array, header)
    with pytest.raises(InputError, match="`frame_interval_s`"):
        read_cine(path)


def test_a_nrrd_in_ras_with_a_time_axis_in_milliseconds_is_read(tmp_path):
    to_ras = np.array([-1, -1, 1])
    header = {
        "space": "right-anterior-superior",
        "space directions": np.vstack([SAGITTAL.affine[:3, :3].T * to_ras, np.full(3, np.nan)]),
        "space origin": SAGITTAL.origin_mm * to_ras,
        "kinds": ["domain", "domain", "domain", "time"],
        "spacings": [np.nan, np.nan, np.nan, 250],
        "units": ["", "", "", "ms"],
    }
    nrrd.write(str(tmp_path / "cine.nrrd"), FRAMES, header, index_order="C")
    assert_is_the_cine(read_cine(tmp_path / "cine.nrrd"))


@pytest.mark.parametrize(("unit", "step"), [("sec", 0.25), ("msec", 250)])
def test_a_nifti_header_gives_the_interval(tmp_path, unit, step):
    image = nibabel.Nifti1Image(FRAMES.T, np.diag([-1, -1, 1, 1]) @ SAGITTAL.affine)
    image.header.set_zooms((*SAGITTAL.spacing_mm, step))
    image.header.set_xyzt_units("mm", unit)
    image.to_filename(tmp_path / "cine.nii")
    assert_is_the_cine(read_cine(tmp_path / "cine.nii"))


def test_a_folder_of_frames_is_read_in_natural_order(tmp_path):
    for i, frame in enumerate(FRAMES, start=1):
        write_image(Image(frame, SAGITTAL), tmp_path / f"image{i}.mha")
    (tmp_path / "notes.txt").write_text("not a frame")
    assert_is_the_cine(read_cine(tmp_path, 0.25))


def test_dicom_without_time_tags_asks_for_the_interval_and_keeps_natural_order(tmp_path):
    write_classic(tmp_path, lambda i: f"image{i + 1}.IMA", lambda i: {"StudyTime": "101500"})
    with pytest.raises(InputError, match="`frame_interval_s`"):
        read_cine(tmp_path)
    assert_is_the_cine(read_cine(tmp_path, 0.25))


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("AcquisitionTime", lambda i: clock(86399 + 0.25 * i)),
        ("ContentTime", lambda i: clock(36000 + 0.25 * i)),
        ("TriggerTime", lambda i: 250 * i),
    ],
)
def test_dicom_is_ordered_by_the_one_tag_that_holds_time_even_across_midnight(tmp_path, tag, value):
    reconstruction = {"AcquisitionTime": "101500", "StudyDate": "20240229"}
    write_classic(
        tmp_path,
        lambda i: f"{5 * i % N}",
        lambda i: {**reconstruction, "ContentTime": clock(500 + 0.002 * i), tag: value(i)},
    )
    cine = read_cine(tmp_path)
    assert_is_the_cine(cine)
    assert cine.time_source == tag


def test_interleaved_planes_of_different_sizes_are_split_and_other_files_passed_over(tmp_path):
    write_classic(tmp_path, lambda i: f"{2 * i}", lambda i: {"AcquisitionTime": clock(900 + 0.5 * i)}, CORONAL)
    write_classic(tmp_path, lambda i: f"{2 * i + 1}", lambda i: {"AcquisitionTime": clock(900.2 + 0.5 * i)})
    localiser = placement(CORONAL) | {"ImagePositionPatient": [0, 0, 0]}
    dataset_of(FRAMES[0, 0], **localiser).save_as(tmp_path / "localiser.dcm", enforce_file_format=True)
    (tmp_path / "README").write_text("exported")

    coronal, sagittal = read_cines(tmp_path)

    assert_is_the_cine(coronal, 0.5, CORONAL)
    assert_is_the_cine(sagittal, 0.5)
    assert sagittal.times_s[0] - coronal.times_s[0] == pytest.approx(0.2)
    assert read_cine(tmp_path).plane == "sagittal"
    with pytest.raises(SettingError, match=r"0 \(coronal\), 1 \(sagittal\)"):
        read_cine(tmp_path, plane="axial")


def test_an_enhanced_cine_has_frames_in_time_and_not_slices(tmp_path):
    where, order = placement(SAGITTAL), 5 * np.arange(N) % N
    dataset = dataset_of(FRAMES[order, 0], EnhancedMRImageStorage)
    dataset.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=where["PixelSpacing"], SliceThickness=6),
        PlaneOrientationSequence=item(ImageOrientationPatient=where["ImageOrientationPatient"]),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=where["ImagePositionPatient"]),
            FrameContentSequence=item(FrameAcquisitionDateTime=f"20240229{clock(4000 + 0.25 * i)}"),
        )[0]
        for i in order
    ]
    dataset.save_as(tmp_path / "cine", enforce_file_format=True)
    assert_is_the_cine(read_cine(tmp_path / "cine"))


def test_a_volume_is_not_taken_for_a_cine(tmp_path, grid):
    anatomy = ndimage.gaussian_filter(np.random.default_rng(0).random(grid.shape), 2)
    write_image(Image(anatomy, grid), tmp_path / "scan.nii")
    (tmp_path / "dicom").mkdir()
    for z in range(N):
        tags = placement(CORONAL) | {"ImagePositionPatient": [0, 5 * z, 0], "AcquisitionTime": clock(z)}
        dataset_of(FRAMES[z, 0], **tags).save_as(tmp_path / "dicom" / f"{z}.dcm", enforce_file_format=True)
    for name in ("scan.nii", "dicom"):
        with pytest.raises(InputError, match="3D volume"):
            read_cine(tmp_path / name, 0.25)


@pytest.mark.parametrize("kept_bytes", [0, 40, 900])
def test_a_file_that_was_cut_short_is_named(tmp_path, kept_bytes):
    write_cine(Cine(FRAMES, SAGITTAL, 0.25 * np.arange(N)), path := tmp_path / "cine.nrrd")
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=r"cine\.nrrd.*damaged"):
        read_cine(path)


def test_real_scanners_files_are_read(shared):
    siemens = read_cine(shared / "data/cine/dicom_siemens")
    assert (len(siemens), siemens.plane, siemens.time_source) == (20, "sagittal", "AcquisitionTime")
    assert siemens.interval_s == pytest.approx(0.1675, abs=1e-3)
    assert siemens.grid.matches(read_cine(shared / "data/cine/liver_KS81/cine.nrrd", 0.1675).grid)
    linac = read_cines(shared / "data/cine/dicom_mrlinac_phantom")
    assert sorted(cine.plane for cine in linac) == ["axial", "coronal", "sagittal"]
    with pytest.raises(InputError, match="3D volume"):
        read_cine(shared / "data/abdomen/mr_slab/image.nii.gz", 0.25)


def test_masks_in_a_folder_of_frames_are_never_read_as_frames(tmp_path):
    mask = Image((FRAMES[0] > 500).astype(np.uint8), SAGITTAL)
    for i, frame in enumerate(FRAMES):
        write_image(Image(frame, SAGITTAL), tmp_path / f"image{i}.nrrd")
    write_image(mask, tmp_path / "gtv.nrrd")
    assert_is_the_cine(read_cine(tmp_path, 0.25))
    for i in range(N):
        write_image(mask, tmp_path / f"mask{i}.nrrd")
    with pytest.raises(InputError, match=r"imageN\.nrrd and maskN\.nrrd"):
        read_cine(tmp_path, 0.25)


def test_a_folder_that_holds_a_whole_cine_points_to_that_file(tmp_path):
    write_cine(Cine(FRAMES, SAGITTAL, 0.25 * np.arange(N)), tmp_path / "cine.seq.nrrd")
    with pytest.raises(InputError, match=r"cine\.seq\.nrrd is a whole cine"):
        read_cine(tmp_path)


def test_phase_images_beside_the_magnitude_are_passed_over(tmp_path):
    for kind in "MP":
        write_classic(
            tmp_path,
            lambda i, kind=kind: f"{kind}{i}",
            lambda i, kind=kind: {"AcquisitionTime": clock(900 + 0.25 * i), "ImageType": ["ORIGINAL", "PRIMARY", kind]},
        )
    assert_is_the_cine(read_cine(tmp_path))


@pytest.mark.parametrize(
    "differs",
    [
        {"SeriesInstanceUID": "1.2.4"},
        {"ImageType": ["DERIVED", "PRIMARY", "M", "DIS2D"]},
        {"EchoNumbers": 2},
    ],
)
@pytest.mark.parametrize("time_tag", ["AcquisitionTime", "StudyTime"])
def test_a_second_copy_of_a_cine_is_refused_until_one_of_its_files_chooses(tmp_path, differs, time_tag):
    def tags(i, made_s):
        times = {time_tag: clock(900 + 0.25 * i), "ContentTime": clock(made_s + 0.25 * i)}
        return {"SeriesInstanceUID": "1.2.3", "ImageType": ["ORIGINAL", "PRIMARY", "M"], **times}

    write_classic(tmp_path, lambda i: f"a{i}", lambda i: tags(i, 1000))
    write_classic(tmp_path, lambda i: f"b{i}", lambda i: tags(i, 2000) | differs)
    for interval_s in (None, 0.25):
        with pytest.raises(InputError, match=r"2 sets of images.*a0.*b0"):
            read_cine(tmp_path, interval_s)
    assert_is_the_cine(read_cine(tmp_path / "b3"))


def test_two_copies_that_differ_in_nothing_are_refused_but_a_cine_in_two_parts_is_joined(tmp_path):
    def tags(i):
        return {"AcquisitionTime": clock(900 + 0.25 * i), "SeriesInstanceUID": f"1.2.{i // 6}"}

    write_classic(tmp_path, lambda i: f"a{i}", tags)
    assert_is_the_cine(read_cine(tmp_path))
    for name in "ab":
        write_classic(tmp_path, lambda i, name=name: f"{name}{i}", lambda i: {"AcquisitionTime": clock(0.25 * i)})
    with pytest.raises(InputError, match="several images"):
        read_cine(tmp_path, 0.25)


STACK = Grid((9, 7, 8), (2, 3, 4), (5, -3, 11), TILT)
VOLUMES = np.random.default_rng(1).integers(0, 900, (4, *STACK.shape)).astype(np.uint16)


def write_volumes(folder, tags):
    """In files whose names do not give the order."""
    for t, z in np.ndindex(VOLUMES.shape[:2]):
        dataset = dataset_of(VOLUMES[t, z], **placement(STACK.crop(np.s_[z : z + 1, :, :])), **tags(t, z))
        dataset.save_as(folder / f"volume{3 * t % 4}_{z}", enforce_file_format=True)


def assert_are_the_volumes(series, times_s):
    assert np.array_equal(series.frames, VOLUMES)
    assert series.grid.matches(STACK)
    assert series.times_s == pytest.approx(times_s, abs=1e-4)


@pytest.mark.parametrize("series", [lambda t: "1.2.3", lambda t: f"1.2.{t}"], ids=["one series", "one for each"])
def test_dicom_volumes_beside_their_cine_are_timed_by_their_middle_on_its_clock(tmp_path, series):
    write_classic(tmp_path, str, lambda i: {"AcquisitionTime": clock(86398 + 0.25 * i)})
    starts_s = np.array([0.5, 1.1, 2, 2.6])
    write_volumes(
        tmp_path,
        lambda t, z: {"AcquisitionTime": clock(86398 + starts_s[t] + 0.04 * z), "SeriesInstanceUID": series(t)},
    )
    cine, volumes = surrogate_and_motion(tmp_path, tmp_path, SurrogateSettings(), Progress())
    assert_is_the_cine(cine)
    assert_are_the_volumes(volumes, starts_s + 0.14)
    (tmp_path / "volume2_5").unlink()
    with pytest.raises(InputError, match="a volume is incomplete"):
        read_volumes(tmp_path)


def test_volumes_without_times_are_put_in_order_and_ask_for_their_interval(tmp_path):
    folders = [tmp_path / name for name in ("dicom", "files")]
    for folder in folders:
        folder.mkdir()
    write_volumes(folders[0], lambda t, z: {"TemporalPositionIdentifier": t + 1})
    for t, volume in enumerate(VOLUMES):
        write_image(Image(volume, STACK), folders[1] / f"scan{8 + t}.nii")
    sitk.WriteImage(sitk.JoinSeries([Image(volume, STACK).to_sitk() for volume in VOLUMES]), tmp_path / "4d.mha")
    for path in (*folders, tmp_path / "4d.mha"):
        with pytest.raises(InputError, match="`volume_interval_s`"):
            read_volumes(path)
        assert_are_the_volumes(read_volumes(path, 2), [0, 2, 4, 6])


def test_milliseconds_are_not_taken_for_seconds(tmp_path):
    write_cine(Cine(FRAMES, SAGITTAL, 250 * np.arange(N)), path := tmp_path / "cine.seq.nrrd")
    for times_s in (None, 250 * np.arange(N)):
        with pytest.raises(InputError, match="250 s apart"):
            as_cines(path, times=times_s)
    assert_is_the_cine(*as_cines(path, 0.25))
