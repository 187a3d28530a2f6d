"""Random traces, times, points and transforms, written as other programs write them, come back as they were meant."""

import csv
import json

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation
from support.storage import pick, random_grid

import organmotion as om
from organmotion.core.errors import InputError
from organmotion.io.markups import read_points
from organmotion.io.traces import read_times

TIME_HEADINGS = (
    ("Time (s)", 1),
    ("time", 1),
    ("Seconds", 1),
    ("Timestamp", 1e-3),
    ("time_ms", 1e-3),
    ("TimeMs", 1e-3),
    ("Zeit [ms]", 1e-3),
    ("t / µs", 1e-6),
    ("Elapsed (us)", 1e-6),
    ("Durée (min)", 60),
    ("Time in minutes", 60),
)
# The delimiter, the decimal mark and the thousands separator.
DIALECTS = (
    ",.",
    ",.,",
    ";,",
    ";,.",
    ";, ",
    ";,\N{NO-BREAK SPACE}",
    ";.'",
    "\t.",
    "\t.,",
    "\t,",
    "|.",
    " .",
    " ,",
    ",,",
)


@pytest.fixture(params=range(30))
def rng(request):
    return np.random.default_rng(request.param)


def save(path, text, rng):
    text = text.replace("\n", pick(rng, ["\n", "\r\n", "\r"]))
    path.write_bytes(text.encode(pick(rng, ["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return path


def save_table(path, rows, delimiter, rng):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, quoting=pick(rng, [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])).writerows(rows)
    return save(path, path.read_text(encoding="utf-8"), rng)


def spelt(value, digits, dialect):
    return f"{value:,.{digits}f}".translate({ord("."): dialect[1], ord(","): dialect[2:]})


def test_a_trace_is_the_same_in_any_dialect_unit_and_order_of_columns(rng, tmp_path):
    dialect, (heading, unit_s), digits = pick(rng, DIALECTS), pick(rng, TIME_HEADINGS), pick(rng, [0, 1, 3, 4])
    times_s = pick(rng, [0.04, 0.1, 0.2]) * np.arange(200)
    values = np.round(pick(rng, [-1000, 0, 1000]) + 600 * np.sin(1.5 * times_s + 1), digits)
    columns = {heading: [spelt(time / unit_s, 8 if unit_s > 1 else 2, dialect) for time in times_s]}
    columns["Höhe"] = [spelt(value, digits, dialect) for value in values]
    extras = {"Sample": range(200), "Date": ["2024-01-02"] * 200, "Note": ["ok; fine"] * 200, "Gain": [2] * 200}
    extras["Time since trigger"] = np.arange(200) % 3
    columns |= {name: cells for name, cells in extras.items() if rng.random() < 0.4}
    names = rng.permutation(list(columns)).tolist()
    titles = [["Belt export"], ["Rate", 25, "Gain", 2], []][: rng.integers(4)]
    rows = [*titles, names, *zip(*(columns[name] for name in names), strict=True)]
    trace = om.read_trace(save_table(tmp_path / "a.csv", rows, dialect[0], rng), "höhe")
    np.testing.assert_allclose(trace.times_s, times_s, atol=1e-5)
    np.testing.assert_allclose(trace.values, values)


def test_a_clock_in_any_style_gives_the_same_steps(rng, tmp_path):
    start = np.datetime64("2024-03-01T00:00") + np.timedelta64(pick(rng, [12, 13, 24]) * 3600 - 5, "s")
    moments = (start + np.timedelta64(200, "ms") * np.arange(60)).tolist()
    style = pick(
        rng, ["%M:%S.%f", "%M:%S,%f", "%H:%M:%S.%f", "%I:%M:%S.%f %p", "%Y-%m-%dT%H:%M:%S.%fZ", "%d.%m.%Y %T,%f"]
    )
    rows = [(moment.strftime(style), f"{np.sin(n / 3):.2f}") for n, moment in enumerate(moments)]
    trace = om.read_trace(save_table(tmp_path / "a.csv", [("Time", "belt"), *rows], pick(rng, ",;\t"), rng))
    times_s = read_times(save_table(tmp_path / "b.csv", [row[:1] for row in rows], ";", rng))
    for found_s in (trace.times_s, times_s):
        np.testing.assert_allclose(found_s - found_s[0], 0.2 * np.arange(60), atol=1e-6)


def test_frame_times_are_the_same_in_any_dialect_and_stated_unit(rng, tmp_path):
    dialect, times_s = pick(rng, DIALECTS), np.round(np.cumsum(rng.uniform(0.1, 0.4, 40)), 3)
    heading, unit_s = pick(rng, [pair for pair in TIME_HEADINGS if pair[0] != "Timestamp"])
    rows = [("Frame", heading), *((n, spelt(time / unit_s, 8, dialect)) for n, time in enumerate(times_s))]
    first = rng.integers(2)
    path = save_table(tmp_path / "a.csv", [row[first:] for row in rows], dialect[0], rng)
    np.testing.assert_allclose(read_times(path), times_s, atol=1e-5)


def test_a_vxp_in_any_layout_keeps_every_row_with_a_marker(rng, tmp_path):
    phases, flags = np.arange(300) / 16 % (2 * np.pi), rng.choice([0, -1, -2], 300, p=[0.6, 0.1, 0.3])
    columns = {"amplitude": np.cos(phases).round(4), "phase": phases.round(4), "validflag": flags}
    columns |= {
        "timestamp": 185_666 + 40 * np.arange(300),
        "mark": rng.choice(["", "P", "Z"], 300, p=[0.9, 0.05, 0.05]),
    }
    layout = rng.permutation(list(columns)).tolist()
    rows = (",".join(str(columns[name][row]) for name in layout) for row in range(300))
    text = "\n".join(["[Header]", f"Data_layout={','.join(layout)}", "Scale_factor=10.0", "[Data]", *rows])
    trace = om.read_trace(save(tmp_path / "a.vxp", text, rng))
    np.testing.assert_allclose(trace.times_s, 0.04 * np.flatnonzero(flags != -1))
    np.testing.assert_allclose(trace.values, 10 * columns["amplitude"][flags != -1])


def test_points_are_the_same_in_any_system_and_unit(rng, tmp_path):
    points_mm, markups = rng.uniform(-300, 300, (6, 3)), []
    for own_mm in np.split(points_mm, [rng.integers(7)]):
        system, signs = pick(rng, [("LPS", 1), ("RAS", (-1, -1, 1))])
        unit, scale = pick(rng, [("mm", 1), ("um", 1000), (["mm", "UCUM", "millimeter"], 1)])
        points = [{"label": "Pförtner", "position": point} for point in (own_mm * signs * scale).tolist()]
        points.insert(rng.integers(len(points) + 1), {"position": [0, 0, 0], "positionStatus": "undefined"})
        markups.append({"coordinateSystem": system, "coordinateUnits": unit, "controlPoints": points})
    text = json.dumps({"markups": markups}, indent=pick(rng, [None, 1]), ensure_ascii=False)
    np.testing.assert_allclose(read_points(save(tmp_path / "a.mrk.json", text, rng)), points_mm)


def elastix_text(entries, ending):
    def spelling(value):
        return json.dumps(str(value).lower() if isinstance(value, bool) and ending == ".txt" else value)

    if ending == ".toml":
        return "".join(f"{name} = {json.dumps(value)}  # é\n" for name, value in entries.items())
    lists = {name: value if isinstance(value, list) else [value] for name, value in entries.items()}
    return "".join(f"({name} {' '.join(map(spelling, own))}) // (é)\n" for name, own in lists.items())


def test_a_chain_of_elastix_transforms_moves_points_by_their_formulas(rng, tmp_path):
    grid, start = random_grid(rng), "NoInitialTransform"
    moved_mm, ending = grid.points_mm(), pick(rng, [".txt", ".toml"])
    for stage in range(rng.integers(1, 4)):
        angles, shift_mm, centre_mm = rng.normal(0, 0.2, 3), rng.normal(0, 5, 3), rng.normal(0, 50, 3)
        is_zyx, affine = bool(rng.integers(2)), np.eye(3) + rng.normal(0, 0.1, (3, 3))
        turn = Rotation.from_euler(*(("xyz", angles) if is_zyx else ("yxz", angles[[1, 0, 2]]))).as_matrix()
        kind, matrix, numbers = pick(
            rng, [("Translation", np.eye(3), []), ("Euler", turn, angles), ("Affine", affine, affine.ravel())]
        )
        moved_mm = (moved_mm - centre_mm) @ matrix.T + centre_mm + shift_mm
        entries = {
            "Transform": f"{kind}Transform",
            "NumberOfParameters": len(numbers) + 3,
            "TransformParameters": [*numbers, *shift_mm],
            "CenterOfRotationPoint": [*centre_mm],
            "ComputeZYX": is_zyx,
            "InitialTransformParameterFileName": start,
            "Size": [*grid.size],
            "Spacing": [*grid.spacing_mm],
            "Origin": [*grid.origin_mm],
            "Direction": [*grid.axes.T.ravel()],
        }
        start = save(tmp_path / f"TransformParameters.{stage}{ending}", elastix_text(entries, ending), rng).name
    found = om.read_field(tmp_path / start)
    assert found.grid.matches(grid)
    np.testing.assert_allclose(grid.points_mm() + found.vectors_mm, moved_mm, atol=1e-3)


def test_an_itk_transform_saved_again_moves_points_as_itk_does_and_one_cut_short_is_refused(rng, tmp_path):
    grid = random_grid(rng)
    spline = sitk.BSplineTransformInitializer(om.Field.zero(grid).magnitude().to_sitk(), (1, 2, 1))
    spline.SetParameters(rng.normal(0, 2, spline.GetNumberOfParameters()).tolist())
    rigid = sitk.Euler3DTransform(grid.centre_mm.tolist(), *rng.normal(0, 0.1, 3), rng.normal(0, 3, 3).tolist())
    transform = pick(rng, [spline, rigid, sitk.CompositeTransform([rigid, spline])])
    sitk.WriteTransform(transform, path := tmp_path / "a.tfm")
    text, point_mm = path.read_text(), grid.to_mm(rng.integers(1, 4, 3))
    found_mm = point_mm + om.read_field(save(path, text, rng), grid=grid).at(point_mm)
    np.testing.assert_allclose(found_mm, transform.TransformPoint(point_mm.tolist()), atol=1e-3)
    with pytest.raises(InputError, match="damaged"):
        om.read_field(save(path, text[: text.rindex("FixedParameters")], rng), grid=grid)
