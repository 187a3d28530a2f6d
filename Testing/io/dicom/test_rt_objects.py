import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from support.dicom_files import FRAME, item, needs, numbers, run, save_dose, save_series, save_structures

from organmotion import Grid, Image, read_dose, read_image, read_segmentation, write_image
from organmotion.core.errors import InputError
from organmotion.core.planar_contours import filled, outlines

SAGITTAL = [[0, 0, -1], [1, 0, 0], [0, -1, 0]]


def square(grid, low, high, z):
    return grid.to_mm([(low, low, z), (high, low, z), (high, high, z), (low, high, z)])


@pytest.fixture
def stored(grid):
    return np.random.default_rng(1).integers(0, 60_000, grid.shape)


@pytest.mark.parametrize("axes", [None, SAGITTAL])
def test_contours_are_filled_with_holes_and_degenerate_ones_are_noted(tmp_path, grid, axes):
    grid, notes = replace(grid, direction=axes or grid.direction), []
    ring = [square(grid, *side, z) for z in (4, 5, 6) for side in ((2.5, 12.5), (5.5, 8.5))]
    rois = {
        (7, "Ring"): [*ring, grid.to_mm([(1, 1, 1), (2, 1, 1)])],
        (3, "Clips"): [square(grid, 3.5, 5.5, z) for z in (2, 6, 10, 14)],
        (4, "Isocentre"): [grid.to_mm([(5, 5, 5)])],
    }
    structures = read_segmentation(save_structures(tmp_path / "rs", rois), grid, warn=notes.append)
    expected = np.zeros((2, *grid.shape), bool)
    expected[0, 4:7, 3:13, 3:13] = expected[1, 2::4, 4:6, 4:6] = True
    expected[0, :, 6:9, 6:9] = False
    assert structures.names == ["Ring", "Clips"] and structures.find("ring").colour == (1, 0, 0.2)
    assert np.array_equal([structures.mask(number).array for number in (7, 3)], expected)
    assert notes == [
        "Ring: 1 of its 7 contours enclose nothing and are skipped.",
        "These structures enclose nothing and are left out: Isocentre.",
    ]


def test_contours_of_thick_slices_leave_no_stripes_on_a_finer_grid(tmp_path, grid):
    path = save_structures(tmp_path / "rs", {(1, "Box"): [square(grid, 2.5, 9.5, z) for z in (3, 6, 9)]})
    assert np.flatnonzero(read_segmentation(path, grid).mask(1).array[:, 5, 5]).tolist() == list(range(2, 11))


def test_outlines_fill_back_to_any_mask(grid):
    mask = np.random.default_rng(2).random(grid.shape) < 0.7  # full of holes, islands and touching corners
    assert np.array_equal(filled([points.round(4) for _, points in outlines(Image(mask, grid))], grid), mask)


def test_a_hole_is_joined_to_the_outline_around_it_so_that_each_contour_can_be_filled_alone(grid):
    mask = np.zeros(grid.shape, bool)
    mask[3, 1:4, 1:4] = mask[3, 6:15, 8:20] = True
    mask[3, 9:12, 12:16] = False
    assert np.array_equal(np.any([filled([points], grid) for _, points in outlines(Image(mask, grid))], axis=0), mask)


def test_structures_of_another_scan_are_refused(tmp_path, grid, stored):
    save_series(tmp_path, stored, grid)
    scan, rois = read_image(tmp_path).grid, {(1, "Box"): [square(grid, 2.5, 9.5, 3)]}
    with pytest.raises(InputError, match=r"other: .*another frame of reference than the image"):
        read_segmentation(save_structures(tmp_path / "other", rois, frame="1.9"), scan)
    with pytest.raises(InputError, match="None of its contours lies in the image"):
        read_segmentation(save_structures(tmp_path / "far", {(1, "Box"): [square(grid, 2.5, 9.5, 90)]}), scan)
    with pytest.raises(InputError, match=r"holds 2 RTSTRUCT files\. Give one of them: far, other"):
        read_segmentation(tmp_path, scan)


@pytest.mark.parametrize("case", ["rt_phantom", "breast"])
def test_a_structure_set_cut_short_is_refused(shared, tmp_path, case):
    folder = shared / "data/dicom" / case
    content = next(folder.glob("[Rr][St]*")).read_bytes()
    (tmp_path / "rs").write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(InputError, match="damaged or incomplete"):
        read_segmentation(tmp_path / "rs", read_image(folder).grid)


def test_a_structure_set_finds_its_series_beside_it(tmp_path, grid, stored):
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID="1.2.3")])
    cited = {"ReferencedFrameOfReferenceSequence": [item(RTReferencedStudySequence=[study])]}
    path = save_structures(tmp_path / "rs", {(1, "Box"): [square(grid, 2.5, 9.5, 3)]}, **cited)
    save_series(tmp_path, stored[:4], grid)
    with pytest.raises(InputError, match="Give its image too"):
        read_segmentation(path)
    save_series(tmp_path, stored, grid, SeriesInstanceUID="1.2.3")
    assert read_segmentation(tmp_path).grid.matches(grid)


def test_a_dose_is_scaled_once_and_lies_where_its_header_says(tmp_path, grid, stored):
    dose = read_dose(save_dose(tmp_path / "rd", stored, grid, RescaleSlope="0.001", SliceThickness=7))
    assert dose.grid.matches(grid) and dose.array.dtype == np.float32 and np.allclose(dose.array, stored / 1000)


@pytest.mark.parametrize(
    ("axes", "heights_mm", "absolute"),
    [
        (np.eye(3), [0, 3, 6, 9], True),
        (np.diag([-1, 1, -1]), [0, 3, 6, 9], True),
        (None, [0, -3, -6, -9], False),
        (None, [0, 2, 5, 11], False),
        (np.eye(3), [0, 2.5, 5.3, 11.1], True),
    ],
)
def test_dose_planes_come_from_the_frame_offsets(tmp_path, grid, axes, heights_mm, absolute):
    grid = replace(grid, direction=grid.direction if axes is None else axes)
    places_mm = grid.to_mm([4, 5, 0]) + np.outer(heights_mm, grid.axes[:, 2])
    stored = np.broadcast_to(20_000 + 1000 * np.array(heights_mm)[:, None, None], (4, *grid.shape[1:]))
    offsets = numbers(places_mm[:, 2] if absolute else heights_mm)
    dose = read_dose(save_dose(tmp_path / "rd", stored, grid, GridFrameOffsetVector=offsets))
    assert np.allclose(dose.at(places_mm), 20 + np.array(heights_mm), atol=2e-3)


def test_beams_are_summed_but_never_added_to_their_total(tmp_path, grid, stored):
    notes = []
    save_dose(tmp_path / "a", stored, grid, beam=1)
    save_dose(tmp_path / "b", stored, grid, beam=2, DoseGridScaling="0.0005")
    assert np.allclose(read_dose(tmp_path, warn=notes.append).array, stored * 0.0015)
    assert notes == ["The dose is the sum of 2 beam file(s). Check that the plan has no other beam."]
    save_dose(tmp_path / "total", stored, grid, DoseGridScaling="0.0016")
    assert np.allclose(read_dose(tmp_path).array, stored * 0.0016)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"beam": 1}, "one beam twice"),
        ({"beam": 2, "plan": "1.2.4"}, "2 separate doses"),
        ({"beam": 2, "ImagePositionPatient": [0, 0, 0]}, "another grid"),
    ],
)
def test_doses_that_do_not_add_up_are_refused(tmp_path, grid, stored, second, message):
    save_dose(tmp_path / "a", stored, grid, beam=1)
    save_dose(tmp_path / "b", stored, grid, **second)
    with pytest.raises(InputError, match=message):
        read_dose(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"DoseGridScaling": None}, "no DoseGridScaling"),
        ({"DoseUnits": "RELATIVE"}, "units are relative"),
        ({"DoseType": "ERROR"}, "dose difference"),
        ({"PixelData": None}, "no dose grid"),
        ({"GridFrameOffsetVector": [0, 3]}, "16 planes and 2 frame offsets"),
        ({"GridFrameOffsetVector": list(range(5, 21))}, "start neither at 0"),
        ({"GridFrameOffsetVector": [0, 2, 1, *range(3, 16)]}, "out of order"),
        ({"FrameOfReferenceUID": "1.9"}, "another frame of reference"),
        ({"ImagePositionPatient": [900, 0, 0]}, "wholly outside"),
    ],
)
def test_a_dose_that_cannot_be_trusted_is_refused(tmp_path, grid, stored, change, message):
    with pytest.raises(InputError, match=f"plan.dcm: .*{message}"):
        read_dose(save_dose(tmp_path / "plan.dcm", stored, grid, **change), replace(grid, frame=FRAME))


def test_a_dose_volume_is_checked_for_being_a_scan(tmp_path, grid, stored):
    write_image(Image(stored / 20 - 1000, grid), tmp_path / "ct.nrrd")
    with pytest.raises(InputError, match="Is it the scan itself"):
        read_dose(tmp_path / "ct.nrrd")


@needs("plastimatch")
def test_real_beam_doses_agree_with_plastimatch(shared, tmp_path):
    folder, total_gy = shared / "data/dicom/rt_phantom", 0
    for beam in folder.glob("RD*"):
        run("plastimatch", "convert", "--input", beam, "--output-dose-img", tmp_path / "beam.nrrd")
        theirs = sitk.ReadImage(tmp_path / "beam.nrrd")
        total_gy += sitk.GetArrayFromImage(theirs)
    ours = read_dose(folder, read_image(folder).grid)
    assert ours.grid.matches(Grid.of(theirs)) and total_gy.max() > 10 and np.allclose(ours.array, total_gy, atol=1e-4)


@needs("plastimatch")
@pytest.mark.parametrize("case", ["rt_phantom", "breast"])
def test_real_structures_agree_with_plastimatch(shared, tmp_path, case):
    folder = shared / "data/dicom" / case
    path = shutil.copy(next(folder.glob("[Rr][St]*")), tmp_path / "rs.dcm")
    grid = read_image(folder).grid
    if case == "breast":  # one slice of its CT is at hand, so the others are laid out below it
        grid = Grid((256, 256, 98), (2.148438, 2.148438, 3), np.subtract(grid.origin_mm, (0, 0, 291)))
    write_image(Image(np.zeros(grid.shape, np.uint8), grid), tmp_path / "grid.nrrd", compress=True)
    options = "--fixed", tmp_path / "grid.nrrd", "--xor-contours", "--prefix-format", "nrrd"
    run("plastimatch", "convert", "--input", path, *options, "--output-prefix", tmp_path / "masks")
    ours = read_segmentation(path, grid)
    drawn = [roi for roi in pydicom.dcmread(path).ROIContourSequence if len(roi.get("ContourSequence", ())) > 1]
    assert len(ours.names) == len(drawn) >= 7
    for name in ours.names:
        mask, theirs = ours.mask(name).array, read_image(tmp_path / "masks" / f"{name}.nrrd").array > 0
        assert (mask != theirs).sum() <= 0.001 * theirs.sum() > 0, name
