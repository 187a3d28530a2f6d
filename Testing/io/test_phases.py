import nibabel
import nrrd
import numpy as np
import pytest
from support import dicom_files
from support.clinic_scans import GRID, save_dicom

from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.io.images import write_image
from organmotion.io.phases import choose_reference, list_phases, read_phases

SMALL = GRID.crop((slice(3), slice(4), slice(5)))
RAMP = np.arange(SMALL.n_voxels, dtype=np.int16).reshape(SMALL.shape)


def phase(number):
    return RAMP + 100 * number


def assert_read_in_order(path, count):
    phases = read_phases(path, warn=lambda note: None)
    assert all(each.grid.matches(SMALL) for each in phases)
    np.testing.assert_array_equal([each.array for each in phases], [phase(n) for n in range(count)])


def save_files(folder, numbers):
    for number in numbers:
        write_image(Image(phase(number), SMALL), folder / f"ct4d_{number}.nrrd")


def save_series(folder, number, **tags):
    dicom_files.save_series(folder, phase(number) + 1024, SMALL, **tags)


def test_files_go_by_their_numbers_and_others_beside_them_are_left_out(tmp_path):
    save_files(tmp_path, range(12))
    for name in ("ct4d_average.nrrd", "labels.nrrd"):
        write_image(Image(RAMP, SMALL), tmp_path / name)
    assert_read_in_order(tmp_path, 12)


def test_files_numbered_from_one_bring_a_note_about_the_reference_phase(tmp_path):
    save_files(tmp_path, range(1, 6))
    read_phases(tmp_path, warn=(notes := []).append)
    assert "phase 0 is the file numbered 1" in notes[0]


def test_one_nrrd_or_nifti_file_holds_all_the_phases(tmp_path):
    volumes = np.array([phase(n) for n in range(4)]).T
    nibabel.save(nibabel.Nifti1Image(volumes, np.diag([-1, -1, 1, 1]) @ SMALL.affine), tmp_path / "4d.nii.gz")
    header = {"space": "left-posterior-superior", "space origin": SMALL.origin_mm}
    header["space directions"] = np.vstack([np.full(3, np.nan), SMALL.affine[:3, :3].T])
    nrrd.write(str(tmp_path / "4d.seq.nrrd"), np.moveaxis(volumes, -1, 0), header)
    for name in ("4d.nii.gz", "4d.seq.nrrd"):
        assert_read_in_order(tmp_path / name, 4)


@pytest.mark.parametrize(
    "descriptions",
    [("Gated, 0.0%", "Gated, 25.0%", "Gated, 50.0%", "Gated, 75.0%"), ("0% In", "50% In", "100% Ex", "50% Ex")],
)
def test_dicom_series_go_by_their_percentages_without_the_average_and_the_projection(tmp_path, descriptions):
    for number, description in enumerate(descriptions):
        save_series(tmp_path, number, SeriesDescription=description, SeriesNumber=9 - number)
    for description in ("Ave-IP(4) 0%_75%", "T-MIP 0-75%", "Free breathing"):
        save_series(tmp_path, 7, SeriesDescription=description)
    assert_read_in_order(tmp_path, 4)


@pytest.mark.parametrize("tag", ["TemporalPositionIdentifier", "NominalPercentageOfRespiratoryPhase", "TriggerTime"])
def test_one_dicom_series_is_split_into_phases(tmp_path, tag):
    for number in range(4):
        save_series(tmp_path / f"{9 - number}", number, SeriesInstanceUID="1.2.3.456789", **{tag: 25 * number})
    assert_read_in_order(tmp_path, 4)


def test_a_missing_file_is_named(tmp_path):
    save_files(tmp_path, (0, 1, 2, 4, 5))
    with pytest.raises(InputError, match="missing between 2 and 4"):
        read_phases(tmp_path)


@pytest.mark.parametrize(("percents", "message"), [((0, 20, 40, 60), "60 and 100"), ((0, 20, 60, 80), "20 and 60")])
def test_a_missing_series_is_named_even_if_it_is_the_last(tmp_path, percents, message):
    for percent in percents:
        save_series(tmp_path, 0, SeriesDescription=f"{percent}%")
    with pytest.raises(InputError, match=f"missing between {message}"):
        read_phases(tmp_path)


def test_phases_on_different_grids_are_refused(tmp_path):
    save_files(tmp_path, range(4))
    write_image(Image(RAMP, SMALL).crop((slice(2), slice(4), slice(5))), tmp_path / "ct4d_3.nrrd")
    with pytest.raises(InputError, match="Phase 3 lies on another grid"):
        read_phases(tmp_path)


def test_a_single_volume_is_not_a_4d_scan(tmp_path):
    save_files(tmp_path, [0])
    with pytest.raises(InputError, match="and 1 can be found"):
        read_phases(tmp_path / "ct4d_0.nrrd")


def test_an_rtstruct_names_its_phase_and_another_choice_brings_a_warning(tmp_path):
    structures, notes = Structures.from_masks([("tumour", RAMP > 30)], SMALL), []
    rtstruct = save_dicom(tmp_path, [Image(phase(number), SMALL) for number in range(4)], structures, drawn_on=3)
    phases = list_phases(tmp_path)
    assert (choose_reference(phases, None, rtstruct, notes.append), notes) == (3, [])
    assert choose_reference(phases, 0, rtstruct, notes.append) == 0
    assert "drawn on phase 3, and the reference is phase 0" in notes[0]


@pytest.mark.parametrize(
    "spelling",
    [
        "4DCT 0 - 90 % TRIGGER_DELAY {p}%",
        "Gated {p},0%",
        "Thorax  3.0  B30f,{p}%",
        "T={p}%,PR={low}% -> {high}%,AR(cm)=-1.25 -> 0.{p}",
        "Resp {p}-{high} %",
        "4D 80% dose, iDose (3), Gated, {p}.0%A",
        "CT_T{p:02}",
        "Phase {n}",
    ],
)
def test_vendors_descriptions_give_the_order_whatever_lies_beside_them(tmp_path, spelling):
    for n, p in enumerate(range(0, 100, 20)):
        text = spelling.format(n=n, p=p, low=(p - 5) % 100, high=p + 19)
        save_series(tmp_path, n, SeriesDescription=text, SeriesNumber=3 * n % 5)
    for text in ("tMIP 0%-90%", "AvgIP 0%-90%", "t-MinIP", "Sum 0-100%", "Thorax 2.0 B31"):
        save_series(tmp_path, 7, SeriesDescription=text)
    for n in range(6):
        save_series(tmp_path / f"cine{n}", 8, SeriesInstanceUID="1.2.3.456789", TriggerTime=450 * n)
    assert_read_in_order(tmp_path, 5)
    list_phases(tmp_path, warn=(notes := []).append)
    assert "24 other images beside them are left out" in notes[-1]


@pytest.mark.parametrize(
    "tags",
    [
        lambda n: {"ImageComments": f"{25 * n} %"},
        lambda n: {"ImageComments": ["In 0%", "In 50%", "Ex 100%", "Ex 50%"][n]},
        lambda n: {"NominalPercentageOfCardiacPhase": 25 * n},
    ],
)
def test_one_series_is_split_by_its_comments_or_the_cardiac_tag(tmp_path, tags):
    for n in range(4):
        save_series(tmp_path / f"{9 - n}", n, SeriesInstanceUID="1.2.3.456789", AcquisitionNumber=9 - n, **tags(n))
    assert_read_in_order(tmp_path, 4)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (lambda n: {"SeriesNumber": n, "AcquisitionTime": f"120{n}00"}, "over 180 s, so they are a dynamic series"),
        (lambda n: {"SeriesInstanceUID": "1.2.345678", "TriggerTime": 15_000 * n}, "over 45 s"),
        (lambda n: {"SeriesInstanceUID": "1.2.345678", "TriggerTime": 450 * n, "ScanOptions": "CINE MODE"}, "unsorted"),
    ],
)
def test_a_contrast_study_or_an_unsorted_cine_is_no_4d_scan(tmp_path, tags, message):
    for n in range(4):
        save_series(tmp_path / f"{n}", n, **tags(n))
    with pytest.raises(InputError, match=message):
        read_phases(tmp_path)


def test_of_two_reconstructions_a_file_chooses_one(tmp_path):
    for n in range(4):
        save_series(tmp_path, n, SeriesDescription=f"Soft {25 * n}%", SeriesInstanceUID=f"1.2.10000{n}")
        save_series(tmp_path, 9, SeriesDescription=f"Lung {25 * n}%")
    with pytest.raises(InputError, match="there twice"):
        read_phases(tmp_path)
    assert_read_in_order(tmp_path / "100002_0", 4)
