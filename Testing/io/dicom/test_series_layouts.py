"""A series however it is stored, spread, spaced or mixed."""

import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from support.dicom_files import (
    item,
    pixels,
    plane,
    save,
    save_dose,
    save_enhanced,
    save_series,
    save_structures,
)
from support.storage import random_grid

from organmotion import Grid, read_dose, read_image, read_segmentation
from organmotion.core.errors import InputError
from organmotion.io.dicom.contents import list_contents
from organmotion.io.dicom.scan import scan_folder
from organmotion.io.dicom.series import group_series


@pytest.fixture
def stored(grid):
    return np.random.default_rng(1).integers(0, 3000, grid.shape)


def right_handed(rng):
    grid = random_grid(rng)
    return replace(grid, direction=grid.axes * np.linalg.det(grid.axes))


def save_slices(folder, heights_mm, grid, attributes=lambda number: {}):
    """Their values rise by 10 for each mm."""
    unit = replace(grid, spacing_mm=(*grid.spacing_mm[:2], 1))
    for number, z in enumerate(heights_mm):
        own = plane(unit, z) | pixels(np.full(grid.shape[1:], round(10 * z)), grid) | attributes(number)
        save(folder / f"{number}", uid.CTImageStorage, "CT", SeriesInstanceUID="1.2.77", **own)


@pytest.mark.parametrize("seed", range(6))
def test_random_series_agree_with_gdcm(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid, is_signed = right_handed(rng), seed % 2
    rescale = {"RescaleSlope": f"{rng.choice([1, 2, 0.5])}", "RescaleIntercept": int(rng.integers(-1024, 0))}
    stored = rng.integers(-900 * is_signed, 4000, grid.shape)
    save_series(tmp_path, stored, grid, PixelRepresentation=is_signed, **rescale)
    ours, theirs = read_image(tmp_path), sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    assert ours.grid.matches(Grid.of(theirs)) and np.array_equal(ours.array, sitk.GetArrayFromImage(theirs))


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_enhanced_frames_over_several_files_agree_with_gdcm_on_the_plain_file(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = right_handed(rng)
    stored, order = rng.integers(0, 4000, grid.shape), rng.permutation(grid.size[2])
    theirs = sitk.ReadImage(save_enhanced(tmp_path / "plain.dcm", stored, grid, range(len(stored))))
    for name, part in zip("ab", np.array_split(order, 2), strict=True):
        path = save_enhanced(tmp_path / name, stored[part], grid, part, SeriesInstanceUID=f"1.2.9{seed}")
    ours = read_image(path)
    assert ours.grid.matches(Grid.of(theirs)) and np.array_equal(ours.array, sitk.GetArrayFromImage(theirs))


@pytest.mark.parametrize("codec", ["JPEG", uid.JPEGLSLossless, uid.RLELossless])
def test_compressed_frames_keep_their_own_rescale(tmp_path, grid, stored, codec):
    def rescale(z):
        return {"PixelValueTransformationSequence": [item(RescaleSlope=2, RescaleIntercept=z)]}

    dataset = pydicom.dcmread(path := save_enhanced(tmp_path / "mr", stored, grid, range(16), rescale))
    if codec == "JPEG":
        parts = []
        for values in stored.astype(np.uint16):
            sitk.WriteImage(sitk.GetImageFromArray(values), tmp_path / "one.dcm", True, compressor="JPEG")
            parts += generate_frames((one := pydicom.dcmread(tmp_path / "one.dcm")).PixelData, number_of_frames=1)
        dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate(parts), one.file_meta.TransferSyntaxUID
        dataset["PixelData"].VR = "OB"
    else:
        dataset.compress(codec)
    dataset.save_as(path)
    assert np.array_equal(read_image(path).array, 2 * stored + np.arange(16)[:, None, None])


@pytest.mark.parametrize(
    "heights_mm",
    [[0, 5, 10, 15, 17.5, 20, 22.5, 25, 30, 35], [0, 4.2, 8.4, 9.5, 16.9, 24.3, 31.7], [0, 3, 6, 9, 11, 13, 15]],
)
@pytest.mark.parametrize("tilt", [0, 0.3])
def test_uneven_slices_are_resampled_with_a_note(tmp_path, grid, heights_mm, tilt):
    grid = replace(grid, direction=[[1, 0, 0], [0, np.cos(tilt), 0], [0, np.sin(tilt), 1]])
    save_slices(tmp_path, heights_mm, grid)
    image = read_image(tmp_path, warn=(notes := []).append)
    above_mm = image.grid.points_mm()[..., 2] - grid.crop(np.s_[:1, :, :]).points_mm()[..., 2]
    assert np.allclose(image.array, 10 * above_mm, atol=0.02) and above_mm.max() == pytest.approx(heights_mm[-1])
    assert len(notes) == 1 and f"The {len(heights_mm)} slices are" in notes[0] and "interpolated" in notes[0]


@pytest.mark.parametrize(
    ("heights_mm", "counted"),
    [([0, 3, 6, 12], False), ([0, 3, 6, 12, 18, 21], True), ([0, 3, 6, 47, 50, 53], False), ([0, 9, 12, 15], False)],
)
def test_lost_slices_are_not_taken_for_uneven_ones(tmp_path, grid, heights_mm, counted):
    save_slices(tmp_path, heights_mm, grid, lambda n: {"InstanceNumber": heights_mm[n] // 3 if counted else n})
    with pytest.raises(InputError, match="A slice is missing"):
        read_image(tmp_path)


@pytest.mark.parametrize("folders", [("0", "1"), ("0/0", "0/1", "1/0"), ("", "more"), ("a/b/c", "a/b/d", "e/f/g")])
def test_any_file_chooses_the_whole_of_a_series_that_runs_over_folders(tmp_path, grid, stored, folders):
    files = []
    for z, file in enumerate(save_series(tmp_path / "disc", stored, grid)):
        (folder := tmp_path / "disc" / folders[z * len(folders) // 16]).mkdir(parents=True, exist_ok=True)
        files.append(file.rename(folder / file.name))
    shutil.copytree(files[0].parent, tmp_path / "backup")
    for file in (files[0], files[-1]):
        assert np.array_equal(read_image(file).array, stored - 1024)


def test_one_file_chooses_among_the_images_of_a_dixon_series(tmp_path, grid, stored):
    kinds = {word: {"ImageType": ["DERIVED", "PRIMARY", word]} for word in ("F", "W")}
    kinds |= {f"echo {n}": {"ImageType": ["DERIVED", "PRIMARY", "M"], "EchoNumbers": n} for n in (1, 2)}
    files = [
        save_series(tmp_path / str(n), stored + n, grid, SeriesInstanceUID="1.2.88", **tags)[3]
        for n, tags in enumerate(kinds.values())
    ]
    for n, file in enumerate(files):
        assert np.array_equal(read_image(file).array, stored + n - 1024)
    with pytest.raises(InputError, match=r"holds 4 series.*\(W\), 16 images.*\(M echo 2\).*\(F\)"):
        read_image(tmp_path)


def test_of_the_kinds_in_one_enhanced_file_the_water_is_read_with_a_note(tmp_path, grid, stored):
    def kind(frame):
        return {"MRImageFrameTypeSequence": [item(FrameType=["DERIVED", "PRIMARY", "WATER" if frame % 2 else "FAT"])]}

    both = np.stack([stored * 0, stored], axis=1).reshape(32, *stored.shape[1:])
    path = save_enhanced(tmp_path / "mr", both, grid, np.arange(32) // 2, kind)
    assert np.array_equal(read_image(path, warn=(notes := []).append).array, stored)
    assert notes == ["16 of the series' 32 images are left out: they are of another kind than those read (WATER)."]


def test_a_last_slice_without_position_is_counted_and_an_empty_file_is_refused(tmp_path, grid, stored):
    last = save_series(tmp_path, stored, grid)[-1]
    dataset = pydicom.dcmread(last)
    del dataset.ImagePositionPatient
    dataset.save_as(last)
    assert read_image(tmp_path, warn=(notes := []).append).grid.size[2] == 15
    assert notes == ["1 of the series' 16 images are left out: they have no position."]
    (tmp_path / "17.dcm").touch()
    with pytest.raises(InputError, match=r"17\.dcm is damaged"):
        read_image(tmp_path)


@pytest.mark.parametrize(
    ("padding", "tags", "expected_hu"),
    [
        (63536, {}, -2048),
        (4001, {"PixelPaddingRangeLimit": 4095}, -2048),
        (63536, {"PixelRepresentation": 1}, -3024),
        (1024, {}, -2048),
    ],
)
def test_padding_is_darker_than_air_and_tissue_of_its_value_stays(tmp_path, grid, padding, tags, expected_hu):
    stored = np.full(grid.shape, padding)
    stored[:, 3:-3, 3:-3], stored[:, 8:12, 8:12] = 24, 1024
    for path in save_series(tmp_path, stored, grid):
        dataset = pydicom.dcmread(path)
        for keyword, value in ({"PixelPaddingValue": padding} | tags).items():
            dataset.add_new(keyword, "US", value)
        dataset.save_as(path)
    assert read_image(tmp_path).array[5].diagonal()[[0, 4, 9]].tolist() == [expected_hu, -1000, 0]


def test_a_zip_archive_is_read_like_its_folder(tmp_path, grid, stored):
    save_series(tmp_path / "in/ct", stored, grid)
    save_structures(tmp_path / "in/rs", {(1, "Liver"): [grid.to_mm([(1, 1, 1), (9, 1, 1), (1, 9, 1)])]})
    save_dose(tmp_path / "in/rd", stored, grid)
    archive = shutil.make_archive(tmp_path / "patient", "zip", tmp_path / "in")
    shutil.rmtree(tmp_path / "in")
    for image, contours, dose in ([archive] * 3, [entry.paths[0] for entry in list_contents(archive)]):
        assert np.array_equal((scan := read_image(image)).array, stored - 1024)
        assert read_segmentation(contours, scan.grid).names == ["Liver"]
        assert np.allclose(read_dose(dose, scan.grid).array, stored / 1000)
    (tmp_path / "patient.zip").write_bytes((tmp_path / "patient.zip").read_bytes()[:-200])
    with pytest.raises(InputError, match="incomplete zip archive"):
        read_image(archive)


def test_a_dicomdir_stands_for_its_disc_which_must_be_whole(tmp_path, grid, stored):
    files = save_series(tmp_path / "DICOM", stored, grid)
    records = [item(ReferencedSOPInstanceUIDInFile=pydicom.dcmread(file).SOPInstanceUID) for file in files]
    index = save(tmp_path / "DICOMDIR", uid.MediaStorageDirectoryStorage, None, DirectoryRecordSequence=records)
    assert np.array_equal(read_image(index).array, stored - 1024)
    files[-1].unlink()
    with pytest.raises(InputError, match="1 of the 16 files that it lists are missing"):
        read_image(index)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_pixels_that_are_read_after_their_header_can_be_read_twice(tmp_path, syntax):
    grid = Grid((64, 64, 3))
    stored = np.random.default_rng(0).integers(0, 3000, grid.shape)
    for path in save_series(tmp_path, stored, grid):
        dataset = pydicom.dcmread(path)
        dataset.compress(syntax) if syntax.is_compressed else setattr(dataset.file_meta, "TransferSyntaxUID", syntax)
        dataset.save_as(path, enforce_file_format=True)
    (series,) = group_series(scan_folder(tmp_path))
    assert all(np.array_equal(series.read().array, stored - 1024) for _ in range(2))
    assert series.frames[0].dataset.get_item("PixelData", keep_deferred=True).value is None
