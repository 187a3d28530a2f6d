"""A mask's file may be named after the patient. Its segment never is."""

from pathlib import Path

import numpy as np
import pytest

import organmotion as om
from organmotion.io.mask_names import mask_names


def named(stems, folder="masks"):
    notes = []
    return mask_names([Path("/", folder, f"{stem}.nii.gz") for stem in stems], notes.append), notes


@pytest.mark.parametrize(
    "stems",
    [
        ["lung_upper_lobe_left", "lung_upper_lobe_right"],
        ["vertebrae_T12", "rib_left_10", "portal_vein_and_splenic_vein", "costal_cartilages", "gluteus_medius_left"],
        ["Stomach", "Stomach_PRV05", "SpinalCord", "Kidney_L", "R Kidney", "PTV_5040", "GTVp", "Liver-GTV", "GTV (2)"],
        ["Magen", "Leber", "Côlon", "胃"],
        ["6", "20", "L1"],
        ["stomach"],
    ],
)
def test_ordinary_names_are_kept(stems):
    assert named(stems) == (stems, [])


@pytest.mark.parametrize(
    "pattern",
    [
        "Doe_Jane_7654321_{}",
        "{}_DoeJane",
        "0042-{}",
        "{} 1956-03-14",
        "14_03_56_{}",
        "J_L_Doe_{}_final",
        "Small_Jane_{}",
        "{}_Maria_Colon",
        "M\udcfcller.{}",
        "王_{}",
    ],
    ids=ascii,
)
def test_what_every_file_has_besides_its_structure_is_left_out(pattern):
    organs = ["stomach", "Kidney_L", "PTV_5040"]
    assert named([pattern.format(organ) for organ in organs]) == (organs, [])


@pytest.mark.parametrize(
    ("stems", "folder", "names"),
    [
        (["DoeJaneStomach"], "masks", ["Stomach"]),
        (["Doe"], "masks", ["mask (1)"]),
        (["7654321", "liver"], "masks", ["mask (1)", "liver"]),
        (["Jane Doe", "liver"], "masks", ["mask (1)", "liver"]),
        (["doe", "liver"], "Jane Doe/masks", ["mask (1)", "liver"]),
        (["Doe", "Doe_liver"], "masks", ["mask (1)", "liver (2)"]),
        (["Doe_Magen", "Doe_Leber"], "masks", ["mask (1)", "mask (2)"]),
        (["Doe_Stomach", "Doe_Stomach_Wand"], "masks", ["Stomach (1)", "Stomach (2)"]),
    ],
)
def test_a_name_that_lost_words_of_its_own_is_numbered_so_that_it_passes_for_no_organ(stems, folder, names):
    found, notes = named(stems, folder)
    assert found == names and bool(notes) == ("(" in names[0])
    assert not any("Doe" in note for note in notes)


def test_a_segment_is_found_by_its_files_name_too(grid, tmp_path):
    for number, stem in enumerate(("Doe_Leber", "Doe_Magen")):
        om.write_image(
            om.Image((np.indices(grid.shape)[0] == number).astype(np.uint8), grid), tmp_path / f"{stem}.nrrd"
        )
    structures = om.read_segmentation(tmp_path, warn=lambda note: None)
    assert structures.mask("doe magen").array[1].all() and structures.storable("doe magen") == "mask (2)"
    assert "Doe" not in repr(structures.segments)
