"""Every public function takes an image, a field or structures in each of their forms, and refuses anything else."""

import os

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import organmotion as om

GRID = om.Grid((20, 18, 16), (4, 5, 6), (-31, 17, 120), np.roll(np.eye(3), 1, axis=0))
LABELS = om.Image(np.pad(np.ones((8, 8, 8), np.uint8), [(4, 4), (5, 5), (6, 6)]), GRID)
STRUCTURES = om.Structures.from_label_map(LABELS)
FIELD = om.Field(np.broadcast_to(GRID.affine[:3, 0], (*GRID.shape, 3)), GRID)
MOVED = np.roll(LABELS.array, -1, axis=2)


class OtherPath(os.PathLike):
    def __init__(self, path):
        self._path = path

    def __fspath__(self):
        return str(self._path)


def written(write, read):
    def round_trip(given, folder):
        write(given, OtherPath(folder / "out.nrrd"))
        return read(OtherPath(folder / "out.nrrd"))

    return round_trip


def given_to_method(fixed, moving):
    """The images that a user's own registration method receives."""
    received = []
    om.register(fixed, moving, lambda *images: received.extend(images) or FIELD)
    return received


# What each function is given, how it is called, and the array that must come of it.
CALLS = {
    "write_image": (LABELS, written(om.write_image, lambda path: om.read_image(path).array), LABELS.array),
    "write_field": (FIELD, written(om.write_field, lambda path: om.read_field(path).vectors_mm), FIELD.vectors_mm),
    "write_segmentation": (
        LABELS,
        written(om.write_segmentation, lambda path: om.read_segmentation(path).layers[0]),
        LABELS.array,
    ),
    "warp_image": (LABELS, lambda given, _: om.warp_image(given, FIELD).array, MOVED),
    "warp_image's field": (FIELD, lambda given, _: om.warp_image(LABELS, given).array, MOVED),
    "warp_structures": (LABELS, lambda given, _: om.warp_structures(given, FIELD).layers[0], MOVED),
    "warp_structures' field": (FIELD, lambda given, _: om.warp_structures(STRUCTURES, given).layers[0], MOVED),
    "register": (LABELS, lambda given, _: given_to_method(given, LABELS)[0].array, LABELS.array),
}
JOBS = {
    "build_twin": lambda given, out: om.build_twin(given, STRUCTURES, {"stomach": "1"}, out / "run"),
    "build_twin's segmentation": lambda given, out: om.build_twin(LABELS, given, {"stomach": "1"}, out / "run"),
    "segment_organs": lambda given, out: om.segment_organs(given),
    "simulate_radial_scan": lambda given, out: om.simulate_radial_scan(
        out / "run", image=given if given is not None else [given], segmentation=LABELS
    ),
    "register's moving": lambda given, out: om.register(LABELS, given),
}


@pytest.mark.parametrize("form", ["own type", "text", "Path", "os.PathLike", "SimpleITK", "pair"])
@pytest.mark.parametrize("name", CALLS)
def test_each_form_of_an_input_gives_the_same_result(name, form, tmp_path):
    own, call, expected = CALLS[name]
    (om.write_field if own is FIELD else om.write_image)(own, path := tmp_path / "in.nrrd")
    forms = {"own type": own, "text": str(path), "Path": path, "os.PathLike": OtherPath(path)}
    forms |= {"SimpleITK": own.to_sitk(), "pair": (own.vectors_mm if own is FIELD else own.array, GRID)}
    np.testing.assert_array_equal(call(forms[form], tmp_path), expected)


@pytest.mark.parametrize(
    "given",
    [LABELS.array, None, nibabel.Nifti1Image(LABELS.array, np.eye(4)), [1, 2], (GRID, LABELS.array)],
    ids=lambda given: type(given).__name__,
)
@pytest.mark.parametrize("name", [*CALLS, *JOBS])
def test_anything_else_is_refused_with_what_to_pass(name, given, tmp_path):
    with pytest.raises(om.InputError, match=r"Give a path, a SimpleITK image, an om\.\w+, or a pair \(array, grid\)"):
        (JOBS.get(name) or CALLS[name][1])(given, tmp_path)


def test_a_slicer_segmentation_that_simpleitk_has_loaded_keeps_its_names(tmp_path):
    om.write_segmentation(om.Structures.from_masks([("liver", LABELS.array > 0)], GRID), tmp_path / "a.seg.nrrd")
    assert om.warp_structures(sitk.ReadImage(tmp_path / "a.seg.nrrd"), FIELD).names == ["liver"]


def test_a_cine_and_a_trace_are_found_by_any_path_like(tmp_path):
    om.write_cine(om.Cine(np.ones((3, 1, 3, 4)), om.Grid((4, 3, 1)), [0, 0.2, 0.4]), OtherPath(tmp_path / "a.seq.nrrd"))
    assert len(om.read_cine(OtherPath(tmp_path / "a.seq.nrrd"))) == 3
    (tmp_path / "a.csv").write_text("time (s),a,b\n" + "".join(f"{n},1,{n % 4}\n" for n in range(20)))
    assert om.read_trace(OtherPath(tmp_path / "a.csv#b")).values.max() == 3
