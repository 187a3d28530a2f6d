"""Whatever has happened to a file, it is read, or refused in the library's own words."""

import warnings
import zlib

import numpy as np
import pytest
from support.sample_files import GRID, damaged, write_samples

import organmotion as om
from organmotion.core.errors import InputError


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("données 1"))


def read_changed(samples, name, change):
    path = next(path for path in samples if path.name == name)
    content = path.read_bytes()
    assert change(content) != content
    path.write_bytes(change(content))
    try:
        return samples[path](path)
    finally:
        path.write_bytes(content)


def test_random_damage_never_ends_in_a_traceback(samples):
    for path, read in samples.items():
        read(path)
        if path.suffix in (".mha", ".h5"):  # the parsers are ITK's and HDF5's own, and may crash the process
            continue
        content, rng, n_refused = path.read_bytes(), np.random.default_rng(zlib.crc32(path.suffix.encode())), 0
        for _ in range(25):
            path.write_bytes(damaged(content, rng))
            try:
                with warnings.catch_warnings(action="ignore"):
                    read(path)
            except om.OrganMotionError:
                n_refused += 1
        path.write_bytes(content)
        assert n_refused, path.name


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("organs.seg.nrrd", b"Segment0_LabelValue:=1", b"Segment0_LabelValue:=0"),
        ("organs.seg.nrrd", b"Segment0_Layer:=0", b"Segment0_Layer:=x"),
        ("image.mha", b"NDims = 3", b"NDims = -1"),
        ("image.mha", b"NDims = 3", b"NDims = 2147483647"),
        ("labels.nii", b"n+1", b"n+x"),
        ("field.npy", b"), }", b"(, }"),
        ("field.npz", b"PK\x01\x02-\x03-", b"PK\x01\x02-\x03\x80"),
        ("spline.tfm", b"FixedParameters: 4 4 4", b"FixedParameters: 4 4 9999999999999"),
        ("elastix.txt", b"GridSize 4", b"GridSize inf"),
        ("elastix.txt", b"SplineOrder 3", b"SplineOrder -1"),
        ("plastimatch.txt", b"img_dim = 6", b"img_dim = inf"),
        ("dose.dcm", b"\x0c\x30\x02\x00SQ", b"\x0c\x30\x02\x00S\x00"),
        ("points.mrk.json", b"4.5", b"9" * 400),
        ("points.mrk.json", b"4.5", b"[" * 5000),
    ],
    ids=lambda value: value[:30],
)
def test_damage_that_a_parser_would_miss_is_named(samples, name, old, new):
    with pytest.raises(InputError, match=name):
        read_changed(samples, name, lambda content: content.replace(old, new))


def test_a_segments_name_in_an_old_encoding_and_an_impossible_colour_cost_nothing_else(samples, tmp_path):
    new = "Name:=Côlon\nSegment0_Color:=255 0".encode("latin-1")
    structures = read_changed(samples, "organs.seg.nrrd", lambda content: content.replace(b"Name:=a", new))
    om.write_segmentation(structures, tmp_path / "again.seg.nrrd")
    first = om.read_segmentation(tmp_path / "again.seg.nrrd", GRID).segments[0]
    assert (first.name, first.colour) == ("C\ufffdlon", None)
