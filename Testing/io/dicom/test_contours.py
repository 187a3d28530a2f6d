"""One structure's shape, whatever its planes, its neighbours in the set and the grid."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation
from skimage.measure import points_in_poly
from support.dicom_files import item, needs, run, save_series, save_structures
from support.storage import random_grid, restored, values_on

from organmotion import Grid, Image, read_image, read_segmentation, write_image
from organmotion.core.errors import InputError
from organmotion.core.planar_contours import filled

AXIAL = Grid((32, 32, 40), (2, 2, 2.5))


def circle(radius_mm, z, centre=(30, 30), count=60):
    turn = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([centre[0] + radius_mm * np.cos(turn), centre[1] + radius_mm * np.sin(turn), [z] * count])


def ball(radius_mm, centre_z, heights):
    return [circle(np.sqrt(radius_mm**2 - (z - centre_z) ** 2), z) for z in heights if abs(z - centre_z) < radius_mm]


def star(rng, centre, least, most):
    turn = np.sort((np.arange(12) + rng.uniform(0, 0.9, 12)) * np.pi / 6)
    return centre + rng.uniform(least, most, (12, 1)) * np.column_stack([np.cos(turn), np.sin(turn)])


def heights_of(mask, grid=AXIAL):
    return (np.flatnonzero(mask.any(axis=(1, 2))) * grid.spacing_mm[2]).tolist()


def read(tmp_path, rois, edit=lambda dataset: None, grid=AXIAL):
    path = save_structures(tmp_path / "rs", dict(zip(enumerate(rois, 1), rois.values(), strict=True)))
    edit(dataset := pydicom.dcmread(path))
    dataset.save_as(path)
    return read_segmentation(path, grid, warn=(notes := []).append), notes


@pytest.mark.parametrize("seed", range(12))
def test_a_ball_is_a_ball_on_any_planes_and_any_grid(seed):
    rng = np.random.default_rng(seed)
    gaps = [rng.uniform(0.5, 7, 60), rng.choice([2.5, 2.5, 5, 7.5], 40), [1] * 30 + [6] * 9][seed % 3]
    turn = Rotation.random(random_state=rng).as_matrix()
    contours = [contour @ turn.T for contour in ball(30, 35, np.cumsum(gaps))]
    axes = turn if seed % 2 else Rotation.random(random_state=rng).as_matrix()
    grid = Grid((50, 50, 50), rng.uniform(1.5, 3.5, 3), direction=axes)
    grid = replace(grid, origin_mm=turn @ [30, 30, 35] - grid.centre_mm)
    mask, off_mm = filled(contours, grid), np.linalg.norm(grid.points_mm() - grid.centre_mm, axis=-1)
    assert mask[off_mm < 30 - 7.5].all() and not mask[off_mm > 34.5].any()  # the last plane may be a gap from the pole
    assert mask.sum() * grid.voxel_volume_mm3 == pytest.approx(4 / 3 * np.pi * 30**3, rel=0.04)
    stored_otherwise = restored(Image(mask, grid), rng)
    assert (
        values_on(Image(filled(contours, stored_otherwise.grid), stored_otherwise.grid), grid) != mask
    ).mean() < 1e-3


@pytest.mark.parametrize("seed", range(8))
def test_random_outlines_with_holes_agree_with_a_point_in_polygon_test(seed):
    rng = np.random.default_rng(seed)
    grid, across = random_grid(rng, 14, 20), seed % 3
    expected = np.zeros(grid.size, bool)
    planes, contours = np.moveaxis(expected, across, 0), []
    pixels = np.argwhere(np.ones(planes.shape[1:]))
    for height in range(3, 9):
        rings = [star(rng, rng.uniform(5, 9, 2), 6, 12), star(rng, (7, 7), 1, 2.5)]  # the image's edge cuts the first
        planes[height] = np.logical_xor(*(points_in_poly(pixels, ring) for ring in rings)).reshape(planes.shape[1:])
        contours += [grid.to_mm(np.insert(ring, across, height, axis=1)) for ring in rings]
    assert np.array_equal(filled([contours[i] for i in rng.permutation(12)], grid), expected.T)


@needs("plastimatch")
def test_random_structures_agree_with_plastimatch(tmp_path):
    rng = np.random.default_rng(0)
    rois = {
        f"roi{number}": [np.insert(star(rng, (30, 30), 8, 25), 2, z, axis=1) for z in 2.5 * np.arange(number, 20)]
        for number in range(1, 6)
    }
    ours, _ = read(tmp_path, rois, lambda dataset: [_count_points(roi) for roi in dataset.ROIContourSequence])
    write_image(Image(np.zeros(AXIAL.shape, np.uint8), AXIAL), tmp_path / "grid.nrrd")
    options = "--fixed", tmp_path / "grid.nrrd", "--prefix-format", "nrrd", "--output-prefix", tmp_path / "masks"
    run("plastimatch", "convert", "--input", tmp_path / "rs", *options)
    for name in rois:
        theirs = read_image(tmp_path / "masks" / f"{name}.nrrd").array > 0
        assert (ours.mask(name).array != theirs).sum() <= 0.001 * theirs.sum() > 0


def _count_points(roi):
    for contour in roi.ContourSequence:
        contour.NumberOfContourPoints = len(contour.ContourData) // 3


@pytest.mark.parametrize("other_planes", [np.arange(15.3, 75, 1.2), np.arange(0, 99, 0.5), [0, 50]])
def test_another_structure_changes_nothing(tmp_path, other_planes):
    stomach = [circle(15, z) for z in np.arange(10, 80, 5)]
    structures, _ = read(tmp_path, {"Stomach": stomach, "Other": [circle(5, z) for z in other_planes]})
    assert heights_of(structures.mask("Stomach").array) == np.arange(7.5, 77, 2.5).tolist()


def test_a_skipped_slice_is_filled_and_noted_but_separate_pieces_stay_apart(tmp_path):
    planes = np.arange(0, 100, 2.5)
    structures, notes = read(
        tmp_path,
        {
            "Skipped": [circle(15, z) for z in (10, 12.5, 15, 20, 22.5)],
            "Blocks": [circle(15, z) for z in (10, 12.5, 15, 35, 37.5)],
            "Nodes": ball(9, 20, planes) + ball(9, 40, planes),
            "Aside": [circle(5, z, (10 + 30 * (z > 15), 30)) for z in (10, 12.5, 15, 20, 22.5)],
        },
    )
    heights = {name: heights_of(structures.mask(name).array) for name in structures.names}
    assert heights["Skipped"] == [10, 12.5, 15, 17.5, 20, 22.5] and heights["Blocks"] == [10, 12.5, 15, 35, 37.5]
    assert 30 not in heights["Nodes"] and {27.5, 32.5} < set(heights["Nodes"]) and 17.5 not in heights["Aside"]
    assert len(notes) == 2 and "Skipped: " in notes[0] and "Blocks: It has no contour over 20 mm" in notes[1]


@pytest.mark.parametrize(
    "copy", [np.copy, np.flipud, lambda ring: np.roll(ring, 7, 0).round(2), lambda ring: np.vstack([ring, ring[:1]])]
)
def test_a_repeated_outline_or_hole_counts_once_and_a_thin_wall_is_no_repeat(copy):
    wall, grid = [circle(radius, z) for z in (10, 12.5) for radius in (20, 19.5)], Grid((200, 200, 8), (0.3, 0.3, 2.5))
    once = filled(wall, grid)
    assert once.sum() * 0.09 == pytest.approx(2 * np.pi * (20**2 - 19.5**2), rel=0.05)
    assert np.array_equal(filled([*wall, copy(wall[0]), copy(wall[3])], grid, (notes := []).append), once)
    assert notes == ["2 of its 6 contours repeat another, and count once."]


def test_all_items_of_one_roi_are_read(tmp_path):
    def merge(dataset):
        dataset.ROIContourSequence[0].ReferencedROINumber = 1
        del dataset.StructureSetROISequence[1]

    structures, _ = read(tmp_path, {"Stomach": [circle(9, 10), circle(9, 12.5)], "Rest": [circle(9, 15)]}, merge)
    assert structures.names == ["Stomach"] and heights_of(structures.mask(1).array) == [10, 12.5, 15]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda roi, contour: setattr(contour, "ContourData", [5, 5, 0, 5, 40, 0, 5, 40, 40]), "parallel planes"),
        (lambda roi, contour: setattr(contour, "ContourData", [1, 2, 3, 4]), "positions of points"),
        (lambda roi, contour: setattr(roi, "ReferencedFrameOfReferenceUID", "1.9"), "another frame of reference"),
    ],
)
def test_one_odd_roi_is_left_out_with_its_reason_and_alone_it_is_refused(tmp_path, spoil, reason):
    def edit(dataset):
        spoil(dataset.StructureSetROISequence[-1], dataset.ROIContourSequence[0].ContourSequence[0])

    tube, grid = [circle(9, z) for z in (10, 12.5, 15)], replace(AXIAL, frame="1.2.826.0.1.3680043.8.498.1")
    structures, (note,) = read(tmp_path, {"Stomach": tube, "Device": tube}, edit, grid)
    assert structures.names == ["Stomach"] and note.startswith("Device is left out") and reason in note
    assert grid.frame not in note and "1.9" not in note  # runs store it
    with pytest.raises(InputError, match=f"Device: .*{reason}"):
        read(tmp_path, {"Device": tube}, edit, grid)


def test_contours_of_another_series_in_the_same_frame_are_refused(tmp_path):
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID="1.2.3")])
    cited = {"ReferencedFrameOfReferenceSequence": [item(RTReferencedStudySequence=[study])]}
    path, grid = save_structures(tmp_path / "rs", {(1, "Box"): [circle(9, 5)]}, **cited), AXIAL.crop(np.s_[:4, :, :])
    own, other = (save_series(tmp_path, np.zeros(grid.shape), grid, SeriesInstanceUID=f"1.2.{n}")[0] for n in (3, 4))
    assert read_segmentation(path, read_image(own).grid).names == ["Box"]
    with pytest.raises(InputError, match="another series than the image"):
        read_segmentation(path, read_image(other).grid)


@pytest.mark.parametrize(
    "label",
    [{"SeriesDescription": "Thorax, Gated, 50.0%A"}, {"SeriesDescription": "Ave-IP"}, {"ImageComments": "T=30%"}],
)
def test_contours_serve_the_other_series_of_their_4d_scan_which_share_their_slices(tmp_path, label):
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID="1.2.3")])
    cited = {"ReferencedFrameOfReferenceSequence": [item(RTReferencedStudySequence=[study])]}
    grid, notes = AXIAL.crop(np.s_[:4, :, :]), []
    grid = read_image(save_series(tmp_path, np.zeros(grid.shape), grid, **label)[0]).grid
    sibling, cbct = (
        save_structures(tmp_path / f"rs{z}", {(1, "ITV"): [circle(9, grid.to_mm([0, 0, z])[2])]}, **cited)
        for z in (2, 2.3)
    )
    assert read_segmentation(sibling, grid, warn=notes.append).mask("ITV").array[2].any()
    assert "another series of this 4D scan" in notes[0]
    with pytest.raises(InputError, match="another series than the image"):
        read_segmentation(cbct, grid)
