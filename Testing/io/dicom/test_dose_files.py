"""A plan's dose however it is split over files."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.data import get_testdata_file
from support.dicom_files import item, save, save_dose
from support.storage import random_grid

from organmotion import Grid, read_dose
from organmotion.core.errors import InputError


@pytest.fixture
def stored(grid):
    return np.random.default_rng(1).integers(1, 9_000, grid.shape)


def citing(kind, group=1, beams=(), plan="1.2.3"):
    cited = item(
        ReferencedFractionGroupNumber=group, ReferencedBeamSequence=[item(ReferencedBeamNumber=n) for n in beams]
    )
    plans = [item(ReferencedSOPInstanceUID=plan, ReferencedFractionGroupSequence=[cited])]
    return {"DoseSummationType": kind, "ReferencedRTPlanSequence": plans}


def save_plan(path, *groups):
    """Each group is its number of fractions and its beams. Beam 9 is a set-up field."""
    items = [
        item(
            FractionGroupNumber=number,
            NumberOfFractionsPlanned=fractions,
            ReferencedBeamSequence=[item(ReferencedBeamNumber=n, BeamMeterset=100 * (n != 9)) for n in (*beams, 9)],
        )
        for number, (fractions, beams) in enumerate(groups, 1)
    ]
    save(path, uid.RTPlanStorage, "RTPLAN", SOPInstanceUID="1.2.3", FractionGroupSequence=items)


@pytest.mark.parametrize("seed", range(6))
def test_a_dose_split_at_random_by_beams_and_planes_agrees_with_gdcm_on_its_total(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng)
    grid = replace(grid, direction=grid.axes * np.linalg.det(grid.axes))
    beams = rng.integers(0, 9_000, (seed % 3 + 1, *grid.shape))
    total = save_dose(tmp_path / "total.dcm", beams.sum(axis=0), grid, FrameIncrementPointer=0x3004000C)
    names = iter(rng.permutation(99))
    for number, beam in enumerate(beams, 1):
        for part in np.array_split(np.arange(len(beam)), rng.choice([1, 3, len(beam)])):
            own = grid.crop(np.s_[part[0] : part[-1] + 1, :, :])
            save_dose(tmp_path / "parts" / str(next(names)), beam[part], own, beam=number if seed else None)
    theirs = sitk.Cast(sitk.ReadImage(total), sitk.sitkFloat32) / 1000  # it leaves the values as stored
    for ours in (read_dose(total), read_dose(tmp_path / "parts")):
        assert ours.grid.matches(Grid.of(theirs)) and np.allclose(ours.array, sitk.GetArrayFromImage(theirs), atol=1e-4)


def test_one_plane_chooses_the_whole_dose_and_a_lost_plane_is_refused(tmp_path, grid, stored):
    files = [save_dose(tmp_path / str(z), stored[[z]], grid.crop(np.s_[z : z + 1, :, :])) for z in range(16)]
    assert np.allclose(read_dose(files[7]).array, stored / 1000)
    files[4].unlink()
    with pytest.raises(InputError, match="A slice is missing"):
        read_dose(tmp_path)


@pytest.mark.parametrize(
    ("files", "times"),
    [
        ([(1, "FRACTION", 1), (2, "FRACTION", 2)], 3),
        ([(1, "FRACTION", 1), (1, "BEAM", 1, [1]), (2, "BEAM", 2, [3])], 3),
        ([(3, "BEAM", 1, [1, 2]), (1, "BEAM", 1, [1]), (2, "BEAM", 1, [2])], 3),
        ([(3, "BEAM", 1, [1, 2]), (1, "BEAM", 1, [1])], 3),
        ([(5, "PLAN"), (1, "FRACTION_SESSION"), (1, "CONTROL_POINT", 1, [1]), (2, "FRACTION")], 5),
        ([(4, "BEAM", 1, [1]), (1, "BEAM_SESSION", 1, [1])], 4),
    ],
)
def test_each_part_counts_once(tmp_path, grid, stored, files, times):
    for number, (factor, *cited) in enumerate(files):
        save_dose(tmp_path / str(number), stored * factor, grid, **citing(*cited))
    assert np.allclose(read_dose(tmp_path).array, times * stored / 1000)


@pytest.mark.parametrize("kind", ["FRACTION_SESSION", "BEAM_SESSION", "BRACHY_SESSION", "CONTROL_POINT", "RECORD"])
def test_one_sessions_dose_is_not_taken_for_the_plans(tmp_path, grid, stored, kind):
    with pytest.raises(InputError, match=r"one (recorded )?session.*Export the plan's total dose"):
        read_dose(save_dose(tmp_path / "rd", stored, grid, **citing(kind)))


def test_the_plan_beside_them_gives_the_sessions_fractions_and_the_beams_that_are_missing(tmp_path, grid, stored):
    save_plan(tmp_path / "rp", (25, [1, 2]), (3, [3]))
    files = [save_dose(tmp_path / str(n), stored, grid, **citing("BEAM_SESSION", 1 + n // 3, [n])) for n in (1, 2, 3)]
    assert np.allclose(read_dose(tmp_path, warn=(notes := []).append).array, 53 * stored / 1000)
    assert notes == ["The dose was exported for one session, and is multiplied by the plan's 3 or 25 fraction(s)."]
    files[1].unlink()
    with pytest.raises(InputError, match="lacks 1 of the plan's 3 beams"):
        read_dose(tmp_path)


def test_beams_on_different_grids_are_summed_where_all_are_known(tmp_path, grid):
    def ramp(on):
        return np.rint(1000 + 100 * grid.to_index(on.points_mm()).sum(axis=-1))

    coarse = grid.crop(np.s_[2:11:2, :21:2, 4:25:2])
    for number, own in enumerate((coarse, grid), 1):
        save_dose(tmp_path / str(number), ramp(own), own, beam=number)
    dose = read_dose(tmp_path, warn=(notes := []).append)
    assert grid.box_of(dose.grid) and dose.grid.size[2] <= 11 and "different grids" in notes[1]
    assert np.allclose(dose.at(coarse.points_mm()), ramp(coarse) / 500, atol=1e-3)


def test_a_compressed_dose_of_32_bits_is_read_and_histograms_beside_it_are_passed_over(tmp_path, grid, stored):
    dataset = pydicom.dcmread(get_testdata_file("rtdose_rle.dcm", download=False))
    dataset.DoseUnits = "GY"
    dataset.save_as(tmp_path / "rd")
    save_dose(tmp_path / "dvh", stored, grid, PixelData=None)
    assert np.allclose(read_dose(tmp_path).array, dataset.pixel_array * float(dataset.DoseGridScaling))
