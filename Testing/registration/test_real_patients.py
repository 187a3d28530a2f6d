"""Default settings against the experts' landmarks and contours. The benchmark runs all pairs, at their full size."""

import numpy as np
import pytest
from support import degraded_pairs

from organmotion.core.errors import RegistrationError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.io.cine.read import read_cine
from organmotion.io.segmentations import read_segmentation
from organmotion.registration.methods import register


def registered(case):
    field = register(case.fixed, case.moving, progress=(progress := Progress()))
    assert not progress.warnings
    return field


def test_the_liver_slides_and_the_body_wall_stays(shared):
    case = degraded_pairs.real_pair(shared / "data", "liver 1")
    in_liver = degraded_pairs.landmarks(shared / "data/pairs/liver_mr/subject_1/exhale.csv")[1]
    errors_mm = case.errors_mm(registered(case))
    assert errors_mm[in_liver].mean() < 2
    assert errors_mm[~in_liver].mean() < 2  # one smooth spline errs by 5 mm


def test_a_lung_in_coarse_voxels(shared):
    case = degraded_pairs.real_pair(shared / "data", "lung")
    assert case.errors_mm(registered(case)).mean() < 1.6


@pytest.mark.parametrize("water", [0, 1000], ids=["Hounsfield units", "the vendor's numbers"])
def test_the_stomach_is_carried_from_a_cbct_to_the_planning_ct(shared, water):
    case = degraded_pairs.real_pair(shared / "data", "cbct").swapped()
    case.moving = Image(case.moving.array + water, case.moving.grid)
    planned, daily = (
        read_segmentation(shared / f"data/pairs/pancreas/{name}_rtstruct.dcm", image.grid).mask(f"Stomach_duo_{own}")
        for name, own, image in (("planning", "planCT", case.fixed), ("cbct", "CBCT", case.moving))
    )
    places_mm = planned.grid.points_mm() + registered(case).vectors_mm
    carried = Image(daily.array.astype(np.float32), daily.grid).at(places_mm) > 0.5
    drawn = planned.array & (places_mm[..., 2] < daily.grid.points_mm(daily.array)[:, 2].max())  # the fundus was not
    assert 2 * (drawn & carried).sum() / (drawn.sum() + carried.sum()) > 0.72  # 0.58 unregistered


@pytest.mark.parametrize("number", [3, 7, 16, 24, 38, 42, 47, 54])
def test_degraded_pairs_are_registered_and_wrong_ones_refused(shared, number):
    case = degraded_pairs.make_case(shared / "data", number, seed=1)
    if case.fixed_mm is None:
        with pytest.raises(RegistrationError):
            registered(case)
    else:
        assert case.errors_mm(registered(case)).mean() < 2


def test_parts_of_one_scan_are_registered_if_they_overlap_a_little_and_refused_if_not(shared):
    ct = degraded_pairs.scan(shared / "data", "abdomen")
    upper, touching, apart = (
        ct.crop(np.s_[first:last, 0:101, 0:122]) for first, last in ((70, 112), (20, 78), (20, 60))
    )
    assert register(upper, touching).magnitude().array[:6].mean() < 0.5
    with pytest.raises(RegistrationError):
        register(upper, apart)


def test_a_mirrored_cine_frame_is_refused_though_its_skin_matches(shared):
    frame = read_cine(shared / "data/cine/liver_KS81/cine.nrrd", 0.2).frame(26)
    with pytest.raises(RegistrationError, match="mirrored from front to back"):
        register(frame, Image(frame.array[..., ::-1], frame.grid))
