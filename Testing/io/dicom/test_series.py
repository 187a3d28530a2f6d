import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from support.dicom_files import (
    FRAME,
    item,
    needs,
    numbers,
    pixels,
    plane,
    run,
    save,
    save_dose,
    save_series,
    save_structures,
)

from organmotion import Grid, read_dose, read_image, read_segmentation
from organmotion.core.errors import InputError
from organmotion.io.dicom.contents import list_contents

SAGITTAL = [[0, 0, -1], [1, 0, 0], [0, -1, 0]]


@pytest.fixture
def stored(grid):
    return np.random.default_rng(1).integers(0, 3000, grid.shape)


@pytest.mark.parametrize("axes", [None, SAGITTAL])
def test_a_series_is_ordered_by_position_and_rescaled(tmp_path, grid, stored, axes):
    grid = replace(grid, direction=axes or grid.direction)
    save_series(tmp_path / "deep", stored, grid)
    (tmp_path / "notes.txt").write_text("not DICOM")
    image = read_image(tmp_path)
    assert image.grid.matches(grid) and image.grid.frame == FRAME
    assert image.array.dtype == np.int16 and np.array_equal(image.array, stored - 1024)


def test_a_fractional_slope_keeps_its_fractions(tmp_path, grid, stored):
    save_series(tmp_path, stored, grid, RescaleSlope="0.25", RescaleIntercept=0)
    assert np.array_equal(read_image(tmp_path).array, stored / 4)


def test_a_tilted_gantry_leaves_every_slice_where_it_was_scanned(tmp_path, grid, stored):
    tilted = replace(grid, direction=[[1, 0, 0], [0, np.cos(0.3), 0], [0, np.sin(0.3), 1]])
    save_series(tmp_path, stored, tilted)
    assert read_image(tmp_path).grid.matches(tilted)


def test_several_series_are_listed_and_any_file_chooses_one(tmp_path, grid, stored):
    save_series(tmp_path, stored, grid, SeriesDescription="Plain")
    contrast = save_series(tmp_path, stored + 7, grid, SeriesDescription="Contrast")
    with pytest.raises(InputError, match=r"holds 2 series\. Choose one by giving any of its files") as refusal:
        read_image(tmp_path)
    assert '"Plain", 16 images' in str(refusal.value) and '"Contrast", 16 images' in str(refusal.value)
    assert np.array_equal(read_image(contrast[5]).array, stored - 1017)


def test_a_localiser_and_copies_of_files_are_passed_over(tmp_path, grid, stored):
    files = save_series(tmp_path, stored, grid, SeriesInstanceUID="1.2.3")
    scout = replace(grid, direction=SAGITTAL)
    save_series(tmp_path / "s", stored[:1], scout, SeriesInstanceUID="1.2.3", ImageType=["ORIGINAL", "", "LOCALIZER"])
    shutil.copy(files[3], tmp_path / "copy")
    assert read_image(tmp_path).grid.matches(grid)


def test_a_missing_slice_is_named(tmp_path, grid, stored):
    save_series(tmp_path, stored, replace(grid, direction=np.eye(3)))[4].unlink()
    with pytest.raises(InputError, match=r"slice is missing.* at 129 and 135 mm are 6 mm apart, and others 3 mm"):
        read_image(tmp_path)


def test_phases_in_one_series_are_not_stacked(tmp_path, grid, stored):
    for phase in "ab":
        save_series(tmp_path / phase, stored, grid, SeriesInstanceUID="1.2.3")
    with pytest.raises(InputError, match="32 images at 16 position"):
        read_image(tmp_path)


@pytest.mark.parametrize("kept_bytes", [140, 400, 700, -100])
def test_a_file_cut_short_is_named_even_at_the_end_of_the_series(tmp_path, grid, stored, kept_bytes):
    last = save_series(tmp_path, stored, grid)[-1]
    last.write_bytes(last.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=last.name):
        read_image(tmp_path)


def test_files_without_a_preamble_are_read(tmp_path, grid, stored):
    for path in save_series(tmp_path, stored, grid):
        item(**{element.keyword: element.value for element in pydicom.dcmread(path)}).save_as(path, implicit_vr=True)
    assert np.array_equal(read_image(tmp_path).array, stored - 1024)


def test_compressed_slices_are_rescaled_once(tmp_path, grid, stored):
    for path in save_series(tmp_path, stored, grid):
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.RLELossless)
        dataset.save_as(path)
    assert np.array_equal(read_image(tmp_path).array, stored - 1024)


def test_an_enhanced_file_is_a_volume(tmp_path, grid, stored):
    attributes = pixels(stored[::-1], grid)
    shared_groups = item(
        PixelMeasuresSequence=[item(PixelSpacing=attributes.pop("PixelSpacing"))],
        PlaneOrientationSequence=[item(ImageOrientationPatient=plane(grid)["ImageOrientationPatient"])],
    )
    own_groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=numbers(grid.to_mm([0, 0, z])))],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=z)],
        )
        for z in reversed(range(16))
    ]
    groups = {"SharedFunctionalGroupsSequence": [shared_groups], "PerFrameFunctionalGroupsSequence": own_groups}
    path = save(tmp_path / "mr", pydicom.uid.EnhancedMRImageStorage, "MR", NumberOfFrames=16, **groups, **attributes)
    image = read_image(path)
    assert image.grid.matches(grid) and np.array_equal(image.array, stored + np.arange(16)[:, None, None])


def test_an_image_with_no_geometry_is_not_given_one(shared):
    with pytest.raises(InputError, match="no ImagePositionPatient"):
        read_image(shared / "data/dicom/enhanced_mr.dcm")


def test_other_objects_are_not_taken_for_images(tmp_path, grid, stored):
    with pytest.raises(InputError, match="It is RTDOSE, not a grey-scale image"):
        read_image(save_dose(tmp_path / "dose", stored, grid))
    with pytest.raises(InputError, match="folder with no DICOM image"):
        read_image(tmp_path)


def test_a_folder_lists_all_that_can_be_read_from_it_without_numba(tmp_path, grid, stored):
    save_series(tmp_path, stored[:2], grid, SeriesNumber=1, FrameOfReferenceUID="1.9")
    save_series(tmp_path / "ct", stored, grid, SeriesNumber=2, SeriesDescription="Plan")
    triangle = grid.to_mm([(1, 1, 1), (9, 1, 1), (1, 9, 1)])
    save_structures(tmp_path / "rs", {(1, "Liver"): [triangle]}, StructureSetLabel="Final")
    for beam in (1, 2):
        save_dose(tmp_path / f"beam{beam}", stored, grid, beam=beam)
    save_dose(tmp_path / "other", stored, grid, plan="1.2.4")
    entries = list_contents(tmp_path)
    assert [(entry.kind, entry.label, entry.frame) for entry in entries] == [
        ("image", 'CT 2 "Plan", 16 images', FRAME),
        ("image", "CT 1, 2 images", "1.9"),
        ("segmentation", 'RTSTRUCT "Final"', FRAME),
        ("dose", "RTDOSE", FRAME),
        ("dose", "RTDOSE, sum of 2 beams", FRAME),
    ]
    assert entries[0].patient == "Hidden Name ID-770412"
    assert read_segmentation(entries[2].paths[0], read_image(entries[0].paths[0]).grid).names == ["Liver"]
    assert np.allclose(read_dose(entries[4].paths).array, stored / 500)
    imports = "import organmotion.io.dicom.contents, organmotion.exchange.origin, organmotion.api.inputs"
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['numba'] = None; {imports}"], check=True)


@needs("plastimatch")
@pytest.mark.parametrize("case", ["rt_phantom", "breast"])
def test_real_ct_agrees_with_plastimatch(shared, tmp_path, case):
    folder = shared / "data/dicom" / case
    for path in folder.glob("[Cc][Tt]*"):
        shutil.copy(path, tmp_path)
    given = tmp_path if case == "rt_phantom" else folder / "ct.0.dcm"  # it takes no folder of one slice
    run("plastimatch", "convert", "--input", given, "--output-img", tmp_path / "theirs.nrrd")
    ours, theirs = read_image(folder), sitk.ReadImage(tmp_path / "theirs.nrrd")
    assert ours.grid.matches(Grid.of(theirs)) and np.array_equal(ours.array, sitk.GetArrayFromImage(theirs))
