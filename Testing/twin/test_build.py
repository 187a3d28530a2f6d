import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from support import twin_checks
from support.twin_shapes import J_SHAPE, grid_around, line, textured, tube_mask

import organmotion
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.twin.build import build
from organmotion.twin.settings import twin_settings

EVERYTHING = ("image", "segmentation", "forward", "backward")


def build_in_memory(masks, scan=None, changes=None, **options):
    first = next(iter(masks.values()))
    structures = Structures.from_masks(((name, mask.array) for name, mask in masks.items()), first.grid)
    organs = {kind: kind for kind in masks if kind in ("stomach", "duodenum", "colon")}
    return build(scan or textured(first), structures, twin_settings(organs, changes, **options), Progress())


def on_wall(z_mm, radius_mm=20):
    angles, z_mm = np.meshgrid(np.linspace(0, 2 * np.pi, 17)[:-1], z_mm)
    outward = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=-1)
    return radius_mm * outward + z_mm[..., None] * (0, 0, 1), outward


def straight_tube(spacing_mm):
    grid = grid_around(np.array([(-56, -56, -30), (56, 56, 250)]), 0, spacing_mm)
    x, y, z = np.moveaxis(grid.points_mm(), -1, 0)
    return Image((np.hypot(x, y) <= 20) & (z >= 0) & (z <= 220), grid)


def test_the_wall_of_a_straight_tube_follows_the_papers_wave():
    points = {"stomach": [(0, 0, 0), (0, 0, 220)]}
    twin = build_in_memory({"stomach": straight_tube((1, 1, 2))}, preset="paper", points=points, phases=5)
    wall_mm, outward = on_wall(np.arange(25, 195, 1.3))
    for phase, time_s in enumerate(twin.motion.times_s):
        expected_mm = 9.24 * np.sin(2 * np.pi * (wall_mm[..., 2:] - 5 * time_s) / 55) * outward
        assert np.linalg.norm(twin.motion.forward(phase).at(wall_mm) - expected_mm, axis=-1).max() < 0.4
    np.testing.assert_allclose(twin.motion.times_s, 2.2 * np.arange(5))
    assert not any(row.limited_by for row in twin.amplitudes if 15 < row.arc_mm < 205)


@pytest.mark.parametrize("pattern", ["peristalsis", "segmentation", "propagating", "tonic"])
def test_the_field_at_the_wall_is_the_wave_from_the_first_point(pattern):
    changes = {"colon.pattern": pattern, "colon.decay_per_mm": 0.002, "colon.decay_per_s": 0.003, "hold_skin": False}
    points = {"colon": [(0, 0, 220), (0, 0, 0)]}
    twin = build_in_memory({"colon": straight_tube((2, 2, 2))}, points=points, phases=7, changes=changes)
    wave, (wall_mm, outward) = twin.settings.organs[0].wave, on_wall(np.arange(25, 195, 2.0))
    heights = wave.at(220 - wall_mm[:, 0, 2], 220, twin.motion.times_s[3])
    assert heights.min() < -0.6
    expected_mm = wave.amplitude_mm * heights[:, None, None] * outward
    assert np.linalg.norm(twin.motion.forward(3).at(wall_mm) - expected_mm, axis=-1).max() < 0.4


def assert_is_ground_truth(run, folder, states):
    organmotion.export(run, folder, states=states, what=EVERYTHING)
    organs = np.any([run.structures.mask(segment).array for segment in run.organ_segments.values()], axis=0)
    beyond = twin_checks.distance_from_mm(organs, run.reference.grid) > run.settings.reach_mm
    assert beyond.any()
    sizes_mm = []
    for state in states:
        found = twin_checks.measure_state(folder, state)
        assert found["image_error"] < (0.55 if run.reference.array.dtype.kind == "i" else 0.05)
        assert found["least_jacobian"] > 0
        assert found["inverse_p99_mm"] < 0.1
        assert not found["touched"][beyond].any()
        sizes_mm.append(found["size_mm"])
    return np.array(sizes_mm)


def test_touching_organs_at_the_edge_of_an_oblique_thick_sliced_scan_give_ground_truth(grid, tmp_path):
    scan_grid = grid_around(J_SHAPE, 45, (1.7, 2.2, 6.0), grid.axes * (1, -1, 1)).crop(np.s_[9:, :, :])
    stomach = tube_mask(scan_grid, J_SHAPE, 15)
    colon = tube_mask(scan_grid, line((-40, 15, 0), (10, 15, 0), (55, 25, 30)), 11).array & ~stomach.array
    structures = Structures.from_masks([("Stomach", stomach.array), ("Large Bowel", colon)], scan_grid)
    organs, strong = {"stomach": "stomach", "colon": "colon"}, {"stomach.amplitude_mm": 20, "colon.wavelength_mm": 20}
    run = organmotion.build_twin(
        textured(stomach), structures, organs, tmp_path / "twin", preset="paper", phases=7, settings=strong
    )
    sizes_mm = assert_is_ground_truth(run, tmp_path / "out", range(7))
    assert sizes_mm.max() > 6
    assert {"narrow lumen", "would fold"} <= {row.limited_by for row in run.amplitudes}

    for row in run.statistics:
        if row.structure == "stomach":
            assert row.mean_mm == pytest.approx(sizes_mm[row.phase][stomach.array].mean(), rel=0.15)
    for exact, coarse in ((run.motion.forward, run.preview.forward), (run.motion.backward, run.preview.backward)):
        points_mm = scan_grid.points_mm(stomach.array)
        assert np.linalg.norm(exact(2).at(points_mm) - coarse(2).at(points_mm), axis=-1).mean() < 0.6


def test_a_sagittal_copy_of_a_scan_gives_the_same_motion_in_the_patient():
    axial = tube_mask(grid_around(J_SHAPE, 40), J_SHAPE, 14)
    sagittal = Image.from_sitk(sitk.DICOMOrient(axial.to_sitk(), "PIR"))
    first, second = (
        build_in_memory({"stomach": Image(mask.array > 0, mask.grid)}, preset="paper", phases=3).motion.forward(1)
        for mask in (axial, sagittal)
    )
    assert first.magnitude().array.max() > 6
    np.testing.assert_allclose(second.at(first.grid.points_mm()), first.vectors_mm, atol=0.02)


def test_a_named_segment_is_held_still():
    grid = grid_around(J_SHAPE, 40)
    masks = {"stomach": tube_mask(grid, J_SHAPE, 14), "stent": tube_mask(grid, line((0, 12, -12), (-30, 12, -5)), 4)}
    free, held = (build_in_memory(masks, preset="paper", phases=3, still=still) for still in ((), ["stent"]))
    stent_mm = grid.points_mm(masks["stent"].array)
    assert np.abs(free.motion.forward(0).at(stent_mm)).max() > 2
    assert not held.motion.forward(0).at(stent_mm).round(4).any()


@pytest.mark.parametrize(
    ("scan", "organs", "message"),
    [
        (np.full((9, 9, 9), np.nan), {"stomach": 1}, "not real numbers"),
        (np.zeros((1, 9, 9)), {"stomach": 1}, "needs a 3D scan"),
        (np.zeros((9, 9, 9)), {"stomach": 1, "duodenum": 1}, "same segment"),
    ],
)
def test_a_scan_that_cannot_make_a_twin_is_refused(scan, organs, message):
    grid = Grid(scan.shape[::-1])
    structures = Structures.from_masks([("gut", np.ones(scan.shape, bool))], grid)
    with pytest.raises(InputError, match=message):
        build(Image(scan, grid), structures, twin_settings(organs), Progress())


def test_on_a_real_ct_the_default_twin_is_ground_truth_and_leaves_bone_and_skin_still(shared, tmp_path):
    folder = shared / "data/abdomen/ct"
    labels = sitk.ReadImage(folder / "labels.nii.gz")  # as numbers alone: the bones have no names to go by
    organs = {"stomach": 6, "duodenum": 19, "colon": 20}
    run = organmotion.build_twin(folder / "image.nii.gz", labels, organs, tmp_path / "twin", phases=4)
    peak_mm = assert_is_ground_truth(run, tmp_path / "out", [1, 3]).max(axis=0)
    numbers = sitk.GetArrayFromImage(labels)
    body = ndimage.binary_fill_holes(run.reference.array > -500, axes=(1, 2))
    assert peak_mm[np.isin(numbers, [*range(26, 34), *range(98, 116)])].max() < 0.05
    assert peak_mm[twin_checks.wall_of(body)].max() < 0.05
    assert all(peak_mm[numbers == label].max() > 3 for label in organs.values())
    assert all(organ["dice"] > 0.9 for organ in run.organs.values())
