"""What is written comes back, in every format, on any grid, under any name."""

from dataclasses import replace

import numpy as np
import pytest
from support.storage import random_field, random_grid, values_on

import organmotion as om
from organmotion.core.modes import Modes
from organmotion.exchange.dicom import DicomWriter
from organmotion.exchange.settings import ExportSettings
from organmotion.exchange.uids import new_uid, state_of
from organmotion.io.images import VOLUME_SUFFIXES
from organmotion.io.markups import read_points, write_points
from organmotion.runs.formats import read_modes, write_modes
from organmotion.runs.tables import read_table, write_table

PIECES = [*"aZ1 _-=+@'\",;:#%$&<>/\\.|{}\t\n", "é", "胃", "😀", ":=", "\\n", "../"]


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Müller 胃 #1").mkdir()
    return tmp_path / "Müller 胃 #1"


def random_names(rng, count):
    return [f"{''.join(rng.choice(PIECES, 5))}{n}" for n in range(count)]


def random_structures(rng, grid, names):
    """They overlap, and have holes and lone voxels."""
    return om.Structures.from_masks([(name, rng.random(grid.shape) < 0.4) for name in names], grid)


def test_images_and_fields_come_back_from_every_volume_format(rng, folder):
    grid = random_grid(rng)
    dtype = rng.choice(["u1", "i2", "u2", "i4", "f4", "f8"])
    image, field = om.Image((200 * rng.random(grid.shape)).astype(dtype), grid), random_field(rng, grid)
    for n, ending in enumerate(VOLUME_SUFFIXES):
        om.write_image(image, folder / f"coupe é {n}{ending}", compress=bool(rng.integers(2)))
        om.write_field(field, folder / f"champ é {n}{ending}")
        found = om.read_image(folder / f"coupe é {n}{ending}"), om.read_field(folder / f"champ é {n}{ending}")
        assert all(each.grid.matches(grid) for each in found)
        np.testing.assert_array_equal(found[0].array, image.array, strict=True)
        np.testing.assert_array_equal(found[1].vectors_mm, field.vectors_mm)


def test_segments_come_back_with_their_names(rng, folder):
    structures = random_structures(rng, random_grid(rng), random_names(rng, 6))
    om.write_segmentation(structures, folder / "organs.seg.nrrd")
    found = om.read_segmentation(folder / "organs.seg.nrrd")
    assert found.grid.matches(structures.grid)
    assert found.segments == structures.segments
    np.testing.assert_array_equal(found.layers, structures.layers)


def test_a_cine_comes_back_with_its_times(rng, folder):
    grid = replace(random_grid(rng), size=rng.permutation([1, 5, 8]))
    cine = om.Cine(rng.integers(0, 900, (7, *grid.shape), np.int16), grid, np.cumsum(rng.uniform(0.1, 0.5, 7)))
    om.write_cine(cine, folder / "ciné.seq.nrrd")
    found = om.read_cine(folder / "ciné.seq.nrrd")
    assert found.grid.matches(grid)
    np.testing.assert_array_equal(found.frames, cine.frames, strict=True)
    np.testing.assert_allclose(found.times_s, cine.times_s, atol=1e-6)


def test_points_tables_modes_and_uids_come_back(rng, folder):
    write_points(points_mm := rng.normal(0, 100, (5, 3)), folder / "p.mrk.json")
    np.testing.assert_array_equal(read_points(folder / "p.mrk.json"), points_mm)

    names, values = random_names(rng, 30), rng.normal(size=30) * 10.0 ** rng.integers(-8, 8, 30)
    write_table(folder / "t.csv", ("name", "value"), zip(names, values, strict=True))
    assert [row["name"] for row in read_table(folder / "t.csv")] == names
    np.testing.assert_allclose([float(row["value"]) for row in read_table(folder / "t.csv")], values, rtol=1e-5)

    vectors = rng.normal(size=(2, 3, 4, 2, 3)).astype(np.float32)
    modes = Modes(random_grid(rng), (np.s_[1:4, 0:4, 2:4],), (vectors,), rng.normal(size=(3, 2)))
    write_modes(modes, folder / "modes")
    np.testing.assert_array_equal(read_modes(folder / "modes").field(2).vectors_mm, modes.field(2).vectors_mm)

    key, state = rng.bytes(32), int(rng.integers(10**6))
    assert (state_of(new_uid(key, state), key), state_of(new_uid(key, state), rng.bytes(32))) == (state, None)


def test_an_image_its_structures_dose_and_field_come_back_from_dicom(rng, folder):
    grid, dose_grid = random_grid(rng, 4, 8), random_grid(rng, 4, 8)
    dose = om.Image(60 * rng.random(dose_grid.shape), replace(dose_grid, origin_mm=grid.centre_mm))
    image, field = om.Image(rng.integers(-1000, 2000, grid.shape, np.int16), grid), random_field(rng, grid)
    structures = random_structures(rng, grid, ["Côlon", "=1+1", "../胃"])
    writer = DicomWriter(image, b"run", ExportSettings(modality=rng.choice(["CT", "MR"]).item()))
    writer.reference(folder, structures, dose)
    writer.field(folder, 0, "forward", field.on(writer.field_grid))

    found = om.read_image(folder / "reference")
    np.testing.assert_array_equal(values_on(found, grid), image.array)
    contours = om.read_segmentation(folder / "reference", found.grid)
    for name in structures.names:
        np.testing.assert_array_equal(values_on(contours.mask(name), grid), structures.mask(name).array)
    np.testing.assert_allclose(values_on(om.read_dose(folder / "reference"), dose.grid), dose.array, atol=1e-3)
    np.testing.assert_array_equal(values_on(om.read_field(folder / "forward_000.dcm"), grid), field.vectors_mm)
