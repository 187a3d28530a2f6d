"""Random files from other writers are read as those writers, or other readers, mean them."""

import gzip

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from support.storage import pick, random_grid

import organmotion as om
from organmotion.io.cine.read import read_series_file

TO_RAS = np.diag([-1, -1, 1, 1])
NIFTI_KINDS = (
    (nibabel.Nifti1Image, ".nii"),
    (nibabel.Nifti1Image, ".nii.gz"),
    (nibabel.Nifti2Image, ".nii"),
    (nibabel.Nifti2Image, ".nii.gz"),
    (nibabel.Nifti1Pair, ".hdr"),
    (nibabel.Nifti2Pair, ".img.gz"),
)


@pytest.fixture(params=range(24))
def rng(request):
    return np.random.default_rng(request.param)


def assert_placed(grid, affine):
    np.testing.assert_allclose(grid.affine, affine, atol=2e-3)


def test_a_nifti_header_places_images_labels_fields_series_and_cines_where_nibabel_does(rng, tmp_path):
    (kind, ending), order, grid = pick(rng, NIFTI_KINDS), pick(rng, "<>"), random_grid(rng)
    unit, mm = pick(rng, [("unknown", 1), ("mm", 1), ("meter", 1e3), ("micron", 1e-3)])
    qform, sform = (np.diag([1 / mm] * 3 + [1]) @ TO_RAS @ own.affine for own in (grid, random_grid(rng)))
    qform_code, sform_code = pick(rng, [(1, 0), (2, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 1), (1, 4), (2, 3)])
    for shape, read in (
        (grid.size, om.read_image),
        ((*grid.size, 1), om.read_segmentation),
        ((*grid.size, 1, 3), lambda path: om.read_field(path, format="itk")),
        ((*grid.size, 3), lambda path: om.read_field(path, format="itk")),
        ((*grid.size, 5), lambda path: om.read_phases(path)[2]),
        ((*grid.size[:2], 1, 5), lambda path: om.read_cine(path, 0.2)),
    ):
        image = kind(np.ones(shape, np.int16), None, kind.header_class(endianness=order))
        image.set_qform(qform, qform_code)
        image.set_sform(sform, sform_code)
        image.header.set_xyzt_units(unit)
        image.header.set_intent(pick(rng, [0, 1006, 1007]) if len(shape) == 5 else 0)
        image.to_filename(path := tmp_path / f"a{ending}")
        assert_placed(read(path).grid, np.diag([mm] * 3 + [1]) @ TO_RAS @ nibabel.load(path).affine)


def test_nifti_values_of_any_type_and_scaling_are_those_of_nibabel(rng, tmp_path):
    (kind, ending), grid = pick(rng, NIFTI_KINDS), random_grid(rng)
    for dtype in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "c8", "c16"):
        values = rng.uniform(0, 120, (*grid.size, 2)) @ ((1, 1j) if dtype[0] == "c" else (1, 0))
        values.flat[3] = np.nan if dtype[0] in "fc" else 0
        image = kind(values.astype(dtype), grid.affine, kind.header_class(endianness=pick(rng, "<>")), dtype=dtype)
        image.header.set_slope_inter(*pick(rng, [(1, 0), (0.37, 0), (2, -1024)][: 2 if dtype[0] == "c" else 3]))
        image.header.extensions += [nibabel.nifti1.Nifti1Extension(6, b"note" * 9)] * rng.integers(3)
        image.to_filename(path := tmp_path / f"{dtype}{ending}")
        expected = np.asarray(nibabel.load(path).dataobj).T
        for found in (om.read_image(path).array, read_series_file(path)[0][0]):
            np.testing.assert_allclose(found, abs(expected) if dtype[0] == "c" else expected, rtol=1e-5)


def test_what_itk_writes_is_read_as_itk_reads_it(rng, tmp_path):
    grid = random_grid(rng)
    volume = om.Image(rng.integers(-900, 900, grid.shape, np.int16), grid).to_sitk()
    for name in ("a.nii", "a.nii.gz", "a.hdr", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"):
        sitk.WriteImage(volume, tmp_path / name, useCompression=bool(rng.integers(2)))
        theirs, (items, own_grid, _) = sitk.ReadImage(tmp_path / name), read_series_file(tmp_path / name)
        for found in (om.read_image(tmp_path / name), om.Image(items[0], own_grid)):
            assert_placed(found.grid, om.Grid.of(theirs).affine)
            np.testing.assert_array_equal(found.array, sitk.GetArrayFromImage(theirs), strict=True)


def test_a_nrrd_in_any_space_and_unit_has_one_position_alone_and_in_a_series(rng, tmp_path):
    grid, axis = random_grid(rng), int(rng.integers(4))
    space, signs = pick(rng, [("LPS", 1), ("right-anterior-superior", [-1, -1, 1]), ("LAS", [1, -1, 1])])
    unit, mm = pick(rng, [("mm", 1), ("cm", 10), ("m", 1e3), ("microns", 1e-3)])
    steps, origin = grid.affine[:3, :3].T * signs / mm, grid.affine[:3, 3] * signs / mm
    header = {"space": space, "space units": [unit] * 3, "space origin": origin, "encoding": pick(rng, ["raw", "gzip"])}
    values = rng.integers(0, 99, (*grid.size, 4)).astype(pick(rng, ["<i2", ">i2", "<f4", ">f8"]))
    nrrd.write(str(tmp_path / "one.nrrd"), values[..., 2], header | {"space directions": steps})
    header["space directions"] = np.insert(steps, axis, np.nan, axis=0)
    header["kinds"] = np.insert(["domain"] * 3, axis, pick(rng, ["list", "time"])).tolist()
    nrrd.write(str(tmp_path / "all.nrrd"), np.moveaxis(values, 3, axis), header)
    for found in (om.read_image(tmp_path / "one.nrrd"), om.read_phases(tmp_path / "all.nrrd")[2]):
        assert_placed(found.grid, grid.affine)
        np.testing.assert_array_equal(found.array, values[..., 2].T)


def test_a_metaimage_in_any_unit_and_byte_order_is_placed_by_its_header(rng, tmp_path):
    grid, is_big, (unit, mm) = random_grid(rng), bool(rng.integers(2)), pick(rng, [("mm", 1), ("cm", 10), ("um", 1e-3)])
    values = rng.integers(-900, 900, grid.shape).astype(">i2" if is_big else "<i2")
    fields = {
        "NDims": [3],
        "DimSize": grid.size,
        "DistanceUnits": [unit],
        "ElementSpacing": np.divide(grid.spacing_mm, mm),
        pick(rng, ["Offset", "Position", "Origin"]): np.divide(grid.origin_mm, mm),
        "TransformMatrix": grid.axes.T.ravel(),
        "BinaryData": [True],
        "BinaryDataByteOrderMSB": [is_big],
        "ElementType": ["MET_SHORT"],
        "ElementDataFile": ["LOCAL"],
    }
    header = "".join(f"{key} = {' '.join(map(str, parts))}\n" for key, parts in fields.items())
    (tmp_path / "a.mha").write_bytes(header.encode() + values.tobytes())
    found = om.read_image(tmp_path / "a.mha")
    assert_placed(found.grid, grid.affine)
    np.testing.assert_array_equal(found.array, values)


@pytest.mark.parametrize("layout", ["earliest", "a layer each", "shared layers"])
def test_each_of_slicers_segmentation_layouts_gives_its_masks_in_place(rng, tmp_path, layout):
    """The earliest is in RAS, with the origin of the whole scan and the voxels of an extent within it."""
    grid, count, first = random_grid(rng), int(rng.integers(1, 5)), rng.integers(-5, 30, 3)
    places = [(1 + n % 2, n // 2) if layout == "shared layers" else (1, n) for n in range(count)]
    layers = rng.integers(0, 3 if layout == "shared layers" else 2, (places[-1][1] + 1, *grid.size), np.uint8)
    header = {f"Segment{n}_Name": f"organ {n}" for n in range(count)}
    if layout == "earliest":
        layers, steps = np.moveaxis(layers, 0, 3), np.eye(4)
        steps[:3, :3] = (TO_RAS @ grid.affine)[:3, :3].T
        header |= {"space dimension": 4, "space directions": steps, "kinds": ["domain"] * 4}
        header["space origin"] = TO_RAS @ np.r_[grid.to_mm(-first), 0]
        header["Segmentation_Extent"] = " ".join(map(str, np.c_[first, first + grid.size - 1].ravel()))
    else:
        header |= {"space": "LPS", "space origin": grid.origin_mm, "kinds": ["list"] + ["domain"] * 3}
        header["space directions"] = np.vstack([np.full(3, np.nan), grid.affine[:3, :3].T])
    if layout == "shared layers":
        for n, (label, layer) in enumerate(places):
            header |= {f"Segment{n}_LabelValue": label, f"Segment{n}_Layer": layer}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), layers, header)
    found = om.read_segmentation(tmp_path / "a.seg.nrrd")
    assert_placed(found.grid, grid.affine)
    for n, (label, layer) in enumerate(places):
        expected = layers.take(layer, axis=3 if layout == "earliest" else 0) == label
        np.testing.assert_array_equal(found.mask(f"organ {n}").array, expected.T)


def test_a_nifti_is_read_whether_or_not_its_name_says_that_it_is_packed(tmp_path):
    content = nibabel.Nifti1Image(np.arange(24, dtype=np.int16).reshape(2, 3, 4), np.eye(4)).to_bytes()
    for name, stored in (("a.nii.gz", content), ("b.nii", gzip.compress(content))):
        (tmp_path / name).write_bytes(stored)
        assert om.read_image(tmp_path / name).array[3, 2, 1] == 23
