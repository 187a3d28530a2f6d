"""DICOM Segmentations, as highdicom writes them."""

from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes
from support.dicom_files import save_series
from support.storage import random_grid

from organmotion import Grid, read_image, read_segmentation
from organmotion.core.errors import InputError

STUDY = dict.fromkeys(("AccessionNumber", "PatientSex", "StudyID", "StudyDate", "StudyTime"), "")


def save_segments(folder, labels, grid, kind="BINARY", kept=slice(None), **tags):
    tags = STUDY | {"StudyInstanceUID": "1.2.5", "SliceThickness": f"{grid.spacing_mm[2]:.6f}"} | tags
    files = save_series(folder / "ct", np.zeros(grid.shape), grid, **tags)
    for file in set(files) - set(np.array(files)[kept]):
        file.unlink()
    described = [
        highdicom.seg.SegmentDescription(n, name, codes.SCT.Organ, codes.SCT.Organ, "MANUAL")
        for n, name in enumerate(("Liver", "Stomach", "Colon"), 1)
    ]
    sources, labels = list(map(pydicom.dcmread, np.array(files)[kept])), labels[kept].astype(np.uint8)
    segments = highdicom.seg.Segmentation(sources, labels, kind, described, "1.2.6", 1, "1.2.7", 1, *"abcd")
    segments.save_as(folder / "seg.dcm")
    return folder / "seg.dcm"


@pytest.mark.parametrize("seed", range(6))
def test_random_segments_come_back_on_their_scan_and_on_their_own_planes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, 8, 13)
    grid = replace(grid, direction=grid.axes * np.linalg.det(grid.axes))
    labels = rng.integers(0, 4, grid.shape)
    labels[[0, 3, 4, 6]] = 0  # such frames are not stored
    path = save_segments(tmp_path, labels, grid, ["BINARY", "FRACTIONAL", "LABELMAP"][seed % 3])
    for structures in (read_segmentation(path, read_image(tmp_path / "ct").grid), read_segmentation(path).on(grid)):
        assert structures.names == ["Liver", "Stomach", "Colon"]
        assert all(np.array_equal(structures.mask(n).array, labels == n) for n in (1, 2, 3))


def test_segments_on_uneven_slices_have_no_stripes(tmp_path):
    grid, labels = Grid((6, 5, 15), (2, 2, 2.5)), np.zeros((15, 5, 6), int)
    labels[:, 1:4, 2:5] = 2
    path = save_segments(tmp_path, labels, grid, kept=[0, 2, 4, 6, 7, 8, 9, 10, 12, 14])
    assert np.array_equal(read_segmentation(path, grid).mask("stomach").array, labels == 2)


def test_segments_of_another_scan_are_refused(tmp_path, grid):
    path = save_segments(tmp_path, np.ones(grid.shape, int), grid)
    for name, tags in {"series": {}, "frame of reference": {"FrameOfReferenceUID": "1.9"}}.items():
        save_series(tmp_path / name, np.zeros(grid.shape), grid, **tags)
        with pytest.raises(InputError, match=f"another {name}"):
            read_segmentation(path, read_image(tmp_path / name).grid)
