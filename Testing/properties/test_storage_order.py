"""Results belong to the patient: they do not depend on how a volume is oriented or stored."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.storage import random_field, random_grid, random_texture, restored, turned, values_on
from support.twin_shapes import grid_around, line, textured, tube_mask

import organmotion as om
from organmotion.evaluation.dose import mapped_dose
from organmotion.evaluation.errors import field_error
from organmotion.evaluation.surfaces import surface_distances, surface_of


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def copies(rng, *things):
    """Each stored in its own way, and all turned together; and the rotation that turns results back."""
    rotation = Rotation.random(random_state=rng).as_matrix()
    return [turned(restored(thing, rng), rotation) for thing in things], rotation.T


@pytest.mark.parametrize(
    "measure",
    [
        lambda image, field: om.warp_image(image, field),
        lambda image, field: mapped_dose(image, field),
        lambda image, field: field.jacobian(),
        lambda image, field: field.invert(1e-4, check=False),
        lambda image, field: field_error(field, om.Field.zero(image.grid), image.grid),
    ],
    ids=["warped image", "mapped dose", "Jacobian", "inverse", "field error"],
)
def test_a_map_is_the_same_in_the_patient(rng, measure):
    grid = random_grid(rng, 12, 18)
    given = random_texture(rng, grid), random_field(rng, grid)
    others, back = copies(rng, *given)
    expected, found = measure(*given), turned(measure(*others), back)
    assert np.ptp(values_on(expected, grid)) > 0.1
    np.testing.assert_allclose(values_on(found, grid), values_on(expected, grid), atol=1e-3)


def test_surface_distances_are_the_same(rng):
    grid = random_grid(rng, 20, 26)
    offsets_mm = grid.points_mm() - grid.centre_mm
    masks = [
        om.Image((np.linalg.norm(offsets_mm - rng.uniform(-2, 2, 3), axis=-1) < radius_mm).astype(np.float32), grid)
        for radius_mm in (9, 11)
    ]
    expected, found = (surface_distances(*map(surface_of, pair)) for pair in (masks, copies(rng, *masks)[0]))
    assert found == pytest.approx(expected, abs=0.15)  # marching cubes cuts a cube's faces along fixed diagonals


def test_an_inverse_undoes_its_field_from_both_sides(rng):
    field = random_field(rng, random_grid(rng, 20, 28))
    inverse = field.invert(check=False)
    assert field.magnitude().array.max() > 1
    assert inverse.compose(field.zero_padded()).magnitude().array.max() < 0.003
    # Between its voxels the inverse is linear, which misses a kink by a quarter of its second difference.
    bends_mm = (np.linalg.norm(np.diff(inverse.vectors_mm, 2, axis), axis=-1).max() for axis in range(3))
    assert field.compose(inverse.zero_padded()).magnitude().array.max() < 0.003 + sum(bends_mm) / 4


@pytest.mark.parametrize("method", ["bspline", "hsof", "evolution", "demons"])
def test_a_registration_is_the_same_in_the_patient(method):
    rng = np.random.default_rng(1)
    grid = random_grid(rng, 28, 36)
    moving, truth = random_texture(rng, grid), random_field(rng, grid, 4)
    fixed = om.warp_image(moving, truth)
    expected = om.register(fixed, moving, method)
    stored = om.register(restored(fixed, rng), restored(moving, rng), method)
    np.testing.assert_allclose(values_on(stored, grid), expected.vectors_mm, atol=1e-4)

    others, back = copies(rng, fixed, moving)
    found, moves = turned(om.register(*others, method), back), truth.magnitude().array > 1
    errors_mm, changes_mm = (
        np.linalg.norm(values_on(field, grid) - expected.vectors_mm, axis=-1)[moves].mean() for field in (truth, found)
    )
    assert errors_mm < 0.5 * truth.magnitude().array[moves].mean()
    assert changes_mm < errors_mm / 4  # in a patient who is turned, the coarse levels start from another corner


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float64, ">f4"])
def test_the_type_and_memory_layout_of_the_voxels_change_nothing(dtype):
    rng = np.random.default_rng(2)
    grid = random_grid(rng, 16, 20)
    moving = om.Image(np.rint(1000 + 900 * random_texture(rng, grid).array), grid)
    fixed = om.Image(np.rint(om.warp_image(moving, random_field(rng, grid)).array), grid)
    stored = [om.Image(np.asfortranarray(image.array.astype(dtype)), grid) for image in (fixed, moving)]
    np.testing.assert_allclose(om.register(*stored).vectors_mm, om.register(fixed, moving).vectors_mm, atol=1e-3)


def test_a_twin_and_its_scores_are_the_same_in_the_patient(tmp_path, monkeypatch):
    for writer in ("report.commissioning.evaluation.evaluation_report", "report.twin.twin_report"):
        monkeypatch.setattr(f"organmotion.{writer}", lambda *runs: "")
    rng, centerline = np.random.default_rng(3), line((-10, 0, 40), (5, 0, 0), (-5, 15, -35))
    axes = Rotation.from_euler("xyz", (10, -15, 100), degrees=True).as_matrix()
    mask = tube_mask(grid_around(centerline, 32, (2.4, 2.7, 3.2), axes), centerline, 14)
    dose_grid = grid_around(mask.grid.corners_mm, 10, (6, 7, 8))
    dose = om.Image(40 + 20 * random_texture(rng, dose_grid).array, dose_grid)
    given = textured(mask), om.Image(mask.array.astype(np.uint8), mask.grid), dose
    fields, scores = [], []
    for n, (scan, labels, dose) in enumerate((given, [restored(thing, rng) for thing in given])):
        twin = om.build_twin(scan, labels, {"stomach": 1}, tmp_path / f"twin {n}", preset="paper", phases=3, dose=dose)
        fields.append(twin.motion.forward(1))
        estimate = om.Field(0.6 * fields[0].at(mask.grid.points_mm()), mask.grid)
        estimates = {"weak": restored(estimate, rng) if n else estimate}
        run = om.evaluate_twin(twin, tmp_path / f"scores {n}", phase=1, fields=estimates)
        scores.append({key: value for key, value in run.metrics.items() if key[2] != "time_s"})
    assert fields[0].magnitude().array.max() > 5
    np.testing.assert_allclose(fields[1].at(fields[0].grid.points_mm()), fields[0].vectors_mm, atol=0.02)
    assert {key[2] for key in scores[0]} >= {"tre_mean_mm", "dice", "hd95_mm", "dwe_mean_percent", "jacobian_min"}
    assert scores[1] == pytest.approx(scores[0], rel=0.02, abs=0.02, nan_ok=True)
