import csv
import re
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import organmotion
from organmotion import Field, Image
from organmotion.anatomy.body import body_mask
from organmotion.cli.main import main
from organmotion.commissioning.returned import check_reading
from organmotion.commissioning.scoring import Truth
from organmotion.core.errors import InputError, SettingError
from organmotion.core.image import Dose
from organmotion.evaluation.dose import mapped_dose


@pytest.fixture(scope="module")
def truth(twin):
    return Truth(twin.motion, twin.worst_phase)


@pytest.fixture
def evaluate(twin, tmp_path, no_reports):
    return lambda **options: organmotion.evaluate_twin(twin, tmp_path / "scores", overwrite=True, **options)


def warped_by_itk(image, field, grid):
    transform = sitk.DisplacementFieldTransform(sitk.Cast(field.to_sitk(), sitk.sitkVectorFloat64))
    return sitk.Resample(image.to_sitk(), Field.zero(grid).to_sitk(), transform, useNearestNeighborExtrapolator=True)


def rough(field):
    """As a mediocre registration: 60% of the motion, blurred, with errors of its own."""
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=field.vectors_mm.shape), (3, 3, 3, 0))
    return Field(0.6 * ndimage.gaussian_filter(field.vectors_mm, (1, 1, 1, 0)) + 0.8 * noise / noise.std(), field.grid)


def test_the_true_field_has_no_error_and_a_shifted_one_has_the_analytic_dose_error(twin, truth, linear_dose, evaluate):
    shift_mm, gradient = np.array([2.0, -3.0, 1.0]), linear_dose[1]
    shifted = Field(truth.forward.vectors_mm + shift_mm, truth.forward.grid)
    run = evaluate(fields={"true": truth.forward, "shifted": shifted}, inverse_fields={"true": truth.backward})
    for structure in ("stomach", "surroundings", "high dose"):
        for metric in ("tre_max_mm", "dwe_mean_percent", "dose_error_max_gy", "d0.5cc_change_gy"):
            assert run.metrics["true", structure, metric] == 0
    assert run.metrics["true", "stomach", "inverse_consistency_max_mm"] < 0.01

    inside = twin.structures.mask("stomach").array
    true_gy = 40 + (truth.forward.grid.points_mm(inside) + truth.forward.vectors_mm[inside]) @ gradient
    error_gy = shift_mm @ gradient
    expected = dict.fromkeys(("dose_error_mean_gy", "dmax_change_gy", "d0.5cc_change_gy", "dmean_change_gy"), error_gy)
    expected |= {"dwe_mean_percent": np.mean(100 * error_gy / true_gy), "tre_mean_mm": np.sqrt(14)}
    assert {metric: run.metrics["shifted", "stomach", metric] for metric in expected} == pytest.approx(
        expected, rel=1e-4
    )
    np.testing.assert_allclose(run.true_dose.array[inside], true_gy, atol=1e-4)
    np.testing.assert_allclose(run.dose_error("shifted").array, error_gy, atol=1e-4)
    np.testing.assert_allclose(run.rmse("shifted").array, np.sqrt(14), atol=1e-4)
    assert [run.verdict(method) for method in run.methods] == ["fail", "pass", "fail"]


@pytest.mark.parametrize(
    "tolerances",
    [{}, dict.fromkeys(("tre_mean_mm", "tre_p95_mm", "tre_max_mm", "mean_distance_mm"), 50) | {"dice": 0.1}],
)
def test_doing_nothing_never_earns_a_pass(twin, evaluate, tolerances):
    still = Field.zero(twin.reference.grid)
    run = evaluate(
        fields={"field": still},
        inverse_fields={"field": still},
        contours={"contours": twin.structures},
        warped_doses={"dose": twin.dose},
        tolerances=tolerances,
    )
    assert {row.method for row in run.verdicts} == {"none", "field", "contours", "dose"}
    verdicts = {row.verdict for row in run.verdicts} - {"not judged"}
    assert verdicts == {"not discriminating", *([] if tolerances else ["fail"])}
    assert sum("no better than no registration" in warning for warning in run.warnings) == 3


@pytest.fixture
def with_cord(twin):
    """The twin with a second segment, in a corner where nothing moves."""
    cord = np.zeros(twin.reference.grid.shape, bool)
    cord[3:-3, 2:6, 2:6] = True
    masks = [("Stomach", twin.structures.mask("stomach").array), ("Spinal cord", cord)]
    return replace(twin, dose=None, structures=organmotion.Structures.from_masks(masks, twin.reference.grid))


def test_every_segment_is_judged_and_a_fold_outside_them_fails_too(with_cord, truth):
    grid, names = truth.forward.grid, ("shifted", "folded")
    fields = {name: Field(truth.forward.vectors_mm.copy(), grid) for name in names}
    fields["shifted"].vectors_mm[:, :8, :8] += 6 * grid.axes[:, 2]
    inside = np.argwhere(
        body_mask(with_cord.reference) & ~ndimage.binary_dilation(with_cord.structures.layers[0], None, 3)
    )
    fields["folded"].vectors_mm[tuple(inside[len(inside) // 2])] += 8
    fields["short"] = truth.forward.crop(np.s_[0 : grid.shape[0], 4 : grid.shape[1], 0 : grid.shape[2]])
    run = organmotion.evaluate_twin(with_cord, fields=fields, as_given=True)
    assert run.metrics["shifted", "Spinal cord", "tre_p95_mm"] == pytest.approx(6, abs=0.2)
    assert run.metrics["shifted", "Spinal cord", "tg132_level"] == 3
    assert re.search(r"shifted: fail\..*he mean TRE is above 2 mm in Spinal cord \(6\.0\d mm\)", run.summary())
    assert (run.verdict("folded"), run.reasons("folded")) == (
        "fail",
        "Its DVF folds in the body, outside the segments.",
    )
    assert (run.verdict("short"), run.reasons("short")) == ("incomplete", "Its DVF does not cover all of Spinal cord.")
    run = organmotion.evaluate_twin(with_cord, fields=fields, as_given=True, structures=["stomach"])
    assert run.segments == ["stomach"] and run.verdict("short") == "pass"
    assert re.search(r"covers only \d\d% of the body", run.reasons("short"))


def test_a_smooth_error_outside_the_segments_fails_if_it_is_wide_and_is_noted_if_not(with_cord, truth):
    grid = truth.forward.grid
    fields = {name: Field(truth.forward.vectors_mm.copy(), grid) for name in ("wide", "narrow")}
    columns = body_mask(with_cord.reference).any(axis=0) & ~ndimage.binary_dilation(
        with_cord.structures.layers[0].any(axis=0) | truth.forward.vectors_mm.any(axis=(0, 3)), None, 2
    )
    fields["wide"].vectors_mm[:, columns] += 15 * grid.axes[:, 2]  # whole columns slide, so nothing folds
    fields["narrow"].vectors_mm[:, *np.argwhere(columns)[0]] += 15 * grid.axes[:, 2]
    run = organmotion.evaluate_twin(with_cord, fields=fields, as_given=True)
    assert run.reasons("wide") == "The 95th percentile of TRE is above 3 mm in whole body (15 mm)."
    assert run.verdict("narrow") == "pass" and "Outside the segments, its error reaches 15.0" in run.reasons("narrow")


def test_a_dose_that_is_wrong_only_in_an_organ_at_risk_fails(with_cord, truth):
    grid, cord = truth.forward.grid, with_cord.structures.mask("Spinal cord").array
    planned_gy = np.where(ndimage.binary_dilation(cord, None, 2), 20, 50).astype(np.float32)
    planned = Dose(planned_gy, grid)
    wrong = Dose(mapped_dose(planned, truth.forward).array - np.float32(6) * cord, grid)
    given = {"fields": {"x": truth.forward}, "warped_doses": {"x": wrong}}
    run = organmotion.evaluate_twin(with_cord, dose=planned, as_given=True, **given)
    assert run.reasons("x") == "The global dose error is above 3% in Spinal cord (12%)."


def test_dose_limits_are_judged_as_the_user_states_them(twin, truth, linear_dose):
    inside, gradient = twin.structures.mask("stomach").array, linear_dose[1]
    true_gy = np.sort(40 + (truth.forward.grid.points_mm(inside) + truth.forward.vectors_mm[inside]) @ gradient)
    voxel_cm3 = twin.reference.grid.voxel_volume_mm3 / 1000
    hot_gy, true_cm3 = true_gy[-round(0.5 / voxel_cm3)], (true_gy >= 42).sum() * voxel_cm3
    fields = {
        f"{gy:+} Gy": Field(truth.forward.vectors_mm + gy * gradient / (gradient @ gradient), truth.forward.grid)
        for gy in (0.2, -0.2, 2)
    }
    limits = ["STOMACH V42Gy < 50cc", f"stomach D0.5cc < {hot_gy - 0.1:.2f}Gy"]
    run = organmotion.evaluate_twin(twin, fields=fields, limits=limits)
    volume, dose = (row for row in run.dose_limits if row.method == "+2 Gy")
    assert (volume.true_value, volume.value) == pytest.approx((true_cm3, (true_gy >= 40).sum() * voxel_cm3), rel=0.01)
    assert (dose.true_value, dose.value) == pytest.approx((hot_gy, hot_gy + 2), abs=0.03)
    assert volume.error_percent == pytest.approx(100 * 2 / 42, abs=0.01)
    failed = {(row.method, row.metric[0]) for row in run.verdicts if row.verdict == "fail" and row.metric[0] in "DV"}
    assert failed - {("none", "D"), ("none", "V")} == {("+2 Gy", "V"), ("+2 Gy", "D"), ("-0.2 Gy", "D")}
    assert "hides that it is broken" in run.reasons("-0.2 Gy")
    assert next(one for one in run.dvh_cm3 if one.method == "known truth").volume_cm3 == pytest.approx(
        len(true_gy) * voxel_cm3
    )
    with pytest.raises(InputError, match="no segment 'Liver'"):
        organmotion.evaluate_twin(twin, methods=["none"], limits=["Liver Dmean < 9Gy"])


def test_dose_is_accumulated_over_the_phases_and_the_worst_phase_stands_beside_it(twin, linear_dose, evaluate):
    run = evaluate(methods=["none"], all_phases=True, tolerances={"dwe_mean_percent": 0.3})
    inside, grid = twin.structures.mask("stomach").array, twin.reference.grid
    moves_mm = np.array([twin.motion.forward(i).on(grid).vectors_mm[inside] for i in range(6)])
    doses_gy, planned_gy = (40 + (grid.points_mm(inside) + moves) @ linear_dose[1] for moves in (moves_mm, 0))
    np.testing.assert_allclose(run.true_dose.array[inside], doses_gy.mean(axis=0), atol=1e-3)
    worst = (100 * np.abs(planned_gy - doses_gy) / doses_gy).mean(axis=1).max()
    assert run.metrics["none", "stomach", "dwe_worst_phase_percent"] == pytest.approx(worst, rel=1e-3)
    assert run.metrics["none", "stomach", "dwe_mean_percent"] < 0.3 < worst  # a sine cancels over its cycle
    assert {row.verdict for row in run.verdicts if row[1:3] == ("stomach", "dwe_mean_percent")} == {"fail"}
    np.testing.assert_allclose(run.rmse("none").array[inside], np.sqrt((moves_mm**2).sum(-1).mean(0)), atol=1e-3)


@pytest.mark.parametrize("quality", [lambda field: field, rough], ids=["exact", "rough"])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda u: u * (-1, 1, 1), "with x flipped,"),
        (lambda u: u * (1, -1, 1), "with y flipped,"),
        (lambda u: u * (-1, -1, 1), r"with x and y flipped \(RAS\)"),
        (lambda u: u[..., ::-1], "in the order z, y, x"),
        (lambda u: u[:, :, ::-1], "in reverse order along i"),
    ],
)
def test_a_flipped_axis_is_caught_and_named(twin, truth, quality, change, named):
    field = quality(truth.forward)
    check_reading("mine", field, "forward", twin, truth, try_phases=True)
    with pytest.raises(InputError, match=named):
        check_reading("mine", Field(change(field.vectors_mm), field.grid), "forward", twin, truth, try_phases=False)


def test_a_flip_is_caught_even_along_the_tube_where_little_moves(twin, truth):
    with pytest.raises(InputError, match="with z flipped"):
        field = Field(truth.forward.vectors_mm * (1, 1, -1), truth.forward.grid)
        check_reading("mine", field, "forward", twin, truth, try_phases=False)


def test_a_field_of_another_phase_is_caught(twin, truth):
    other = (truth.phase + 1) % 6
    with pytest.raises(InputError, match=f"as a field of phase {other}"):
        check_reading("mine", rough(twin.motion.forward(other)), "forward", twin, truth, try_phases=True)


def test_a_reversed_field_stops_the_job_until_it_is_declared_or_insisted_on(truth, evaluate, tmp_path):
    with pytest.raises(InputError, match="read as a backward field"):
        evaluate(fields={"mine": rough(truth.backward)})
    with pytest.raises(InputError, match="read as a forward field"):
        evaluate(fields={"mine": truth.forward}, field_direction="backward")
    assert not any(tmp_path.iterdir())
    run = evaluate(fields={"mine": truth.backward}, field_direction="backward")
    assert run.metrics["mine", "stomach", "tre_max_mm"] < 0.01
    run = evaluate(fields={"mine": truth.backward}, as_given=True)
    assert run.verdict("mine") == "fail"
    assert "scored as given" in run.warnings[0]


@pytest.mark.parametrize("side", ["reference", "phase"])
def test_a_warped_dose_or_image_alone_is_scored_on_either_side(twin, truth, evaluate, side):
    grid, field = twin.reference.grid, truth.forward if side == "reference" else truth.backward
    dose = warped_by_itk(twin.dose, field, grid)
    image = warped_by_itk(truth.image if side == "reference" else twin.reference, field, grid) + 0.01
    run = evaluate(warped_doses={"dose": dose}, warped_images={"image": image}, lies_on=side)
    for method, metric, share in (("dose", "dose_error_mean_gy", 0.1), ("image", "image_rmse", 0.5)):
        assert run.metrics[method, "stomach", metric] < share * run.metrics["none", "stomach", metric]
        assert (method, "stomach", "tre_mean_mm") not in run.metrics
    assert (run.methods_with("rmse"), run.verdict("image")) == (["none"], "incomplete")
    with pytest.raises(InputError, match=f"`lies_on='{side}'`"):
        evaluate(warped_doses={"dose": dose}, lies_on="phase" if side == "reference" else "reference")


def test_returned_dicom_names_its_own_phase_and_direction(twin, evaluate, tmp_path):
    phase = (twin.worst_phase + 2) % 6
    out = organmotion.export(twin, tmp_path / "dicom", states=[phase], what=["image", "backward"], format="dicom")
    (registration,) = out.rglob("*backward*.dcm")
    run = evaluate(fields={"mine": registration})
    assert run.phases == [phase]
    assert run.metrics["mine", "stomach", "tre_mean_mm"] < 0.05
    for contradiction in ({"phase": twin.worst_phase}, {"field_direction": "forward"}):
        with pytest.raises(InputError, match="DICOM UIDs"):
            evaluate(fields={"mine": registration}, **contradiction)


def test_what_cannot_be_scored_is_refused_with_the_remedy(twin, truth, evaluate):
    liver = replace(twin.structures, segments=(replace(twin.structures.segments[0], name="Liver"),))
    for options, message in (
        ({"contours": {"a": liver}}, "hold Liver.*'Stomach'"),
        ({"contours": {"a": twin.structures}, "lies_on": "reference"}, "the reference's own"),
        ({"warped_images": {"a": twin.reference}}, "the reference itself"),
        ({"inverse_fields": {"a": truth.backward}}, "inverse field alone"),
        ({"fields": {"none": truth.forward}}, "is taken"),
        ({"fields": {"a": truth.forward}, "all_phases": True}, "{phase}"),
        ({"tolerances": {"tre": 1}}, "Choose from: tre_mean_mm"),
        ({"tolerances": {"dice": "80"}}, "from 0 to 1"),
        ({"settings": {"dose_threshold_gy": 30, "high_dose_gy": 20}}, "must lie below"),
    ):
        with pytest.raises((InputError, SettingError), match=message):
            evaluate(**options)


def test_dose_beyond_its_grid_is_unknown_and_not_zero(twin, evaluate):
    half = twin.dose.crop((slice(0, twin.dose.grid.shape[0] // 2), slice(None), slice(None)))
    run = evaluate(methods=["none"], dose=Image(np.full(half.grid.shape, 20.0), half.grid))
    assert 30 < run.metrics["none", "stomach", "dose_unknown_percent"] < 70
    assert run.metrics["none", "stomach", "dose_error_max_gy"] < 1e-4
    assert "outside the dose grid" in run.warnings[0]


def test_the_command_files_a_report_in_which_users_text_stays_text(twin, tmp_path, capsys):
    out = organmotion.export(twin, tmp_path / "files", states=[2], what=["forward", "segmentation"])
    script, formula = "<script>alert(1)</script>$x^$", "+1+1"
    arguments = ["twin", "evaluate", twin.folder, "--phase", 2, "--out", tmp_path / "run", "--tolerance", "dice=0.95"]
    arguments += ["--field", f"{script}={out / 'forward_002.nrrd'}", "--case", "<b>QA 7</b>", "--system", "Plan & Go"]
    assert main([*map(str, arguments), "--contours", f"{formula}={out / 'segmentation_002.seg.nrrd'}"]) == 0
    assert f"Verdict on {formula}: incomplete. Without a DVF" in capsys.readouterr().out
    run = organmotion.load_run(tmp_path / "run")
    assert run.methods == ["none", script, formula]
    assert run.metrics[formula, "stomach", "dice"] > 0.98
    page = re.sub(r"base64,[^\"]+", "", run.report.read_text(encoding="utf-8"))
    assert "<script>alert" not in page and "<b>" not in page and str(tmp_path) not in page
    for text in (
        "&lt;b&gt;QA 7",
        "Plan &amp; Go",
        "Set by the user",
        "Signature",
        "D0.5cc",
        *run.record.inputs.values(),
    ):
        assert text in page


def test_a_name_that_is_a_formula_stays_text_in_every_table(truth, evaluate):
    run = evaluate(fields={"=1+1": truth.forward})
    assert run.verdict("=1+1") == "pass"
    for table in run.folder.glob("*.csv"):
        cells = {cell for row in csv.reader(table.read_text(encoding="utf-8").splitlines()) for cell in row}
        assert "'=1+1" in cells and "=1+1" not in cells


def test_a_dose_of_nothing_is_refused_as_such(twin, tmp_path):
    nothing = organmotion.Image(np.zeros_like(twin.dose.array), twin.dose.grid)
    with pytest.raises(InputError, match="0 Gy everywhere"):
        organmotion.evaluate_twin(twin, tmp_path / "scores", methods=["none"], dose=nothing)


def test_a_dose_given_later_must_belong_to_the_twins_scan_or_its_export(twin, tmp_path, no_reports):
    own, other = (organmotion.export(twin, tmp_path / name, states=[0], format="dicom") / "reference" for name in "ab")
    later = organmotion.build_twin(own, own / "RTSTRUCT.dcm", {"stomach": "stomach"}, tmp_path / "twin", phases=2)
    frame = organmotion.read_image(own).grid.frame
    assert frame and frame not in (later.folder / "run.json").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="another frame of reference"):
        organmotion.evaluate_twin(later, tmp_path / "scores", methods=["none"], dose=other / "RTDOSE.dcm")
    out = organmotion.export(later, tmp_path / "c", states=[0], format="dicom", dose=own / "RTDOSE.dcm")
    scores = organmotion.evaluate_twin(later, tmp_path / "scores", methods=["none"], dose=out / "reference/RTDOSE.dcm")
    assert scores.dose_scale_gy
