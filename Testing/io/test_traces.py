import numpy as np
import pytest

from organmotion.core.errors import InputError
from organmotion.io.traces import read_times, read_trace

TIMES_S = 0.1 * np.arange(40)
VALUES = np.round(5 * np.sin(1.5 * TIMES_S) - 20, 2)
ROWS = list(zip(TIMES_S.tolist(), VALUES.tolist(), strict=True))


def saved(tmp_path, lines, name="trace.csv"):
    (tmp_path / name).write_text("\r\n".join(lines), encoding="utf-8-sig")
    return tmp_path / name


@pytest.mark.parametrize(
    "lines",
    [
        ["time_s,belt", *(f"{t:.1f},{v}" for t, v in ROWS)],
        [f"  {t:.1f}   {v}" for t, v in ROWS],
        ["Belt export", "", "Time (ms)\tBelt", *(f"{1000 * t:.0f}\t{v}" for t, v in ROWS)],
        ['"Frame";"Timestamp";"z"', *(f"{i};{1000 * t:.0f};{v}".replace(".", ",") for i, (t, v) in enumerate(ROWS))],
    ],
)
def test_tables_are_read_however_they_are_separated(tmp_path, lines):
    trace = read_trace(saved(tmp_path, lines))
    assert trace.times_s == pytest.approx(TIMES_S)
    assert trace.values == pytest.approx(VALUES)
    assert trace.n_dropped == 0


def test_rows_of_zeros_wild_times_and_gaps_are_dropped_and_counted(tmp_path):
    lines = [f"{t:.1f};{v}" for t, v in ROWS]
    lines[5], lines[9], lines[20], lines[0] = "0;0", "300;1", "0.05;1", "0.0;n/a"
    notes = []
    trace = read_trace(saved(tmp_path, lines), warn=notes.append)
    assert trace.n_dropped == 4 and notes[0].endswith("1 with only zeros, 1 with no value, 2 with a time out of order.")
    assert trace.values == pytest.approx(np.delete(VALUES, [0, 5, 9, 20]))


@pytest.mark.parametrize("first", ["n/a,1", ",1", "#REF!,1", "about 0.0,1", "0.0,"])
def test_a_bad_first_row_is_counted_and_a_title_is_not(tmp_path, first):
    lines = ["Rate,10", "time,belt", "s,mm", first, *(f"{t:.1f},{v}" for t, v in ROWS[1:])]
    trace = read_trace(saved(tmp_path, lines), "belt")
    assert (trace.n_dropped, trace.times_s[0]) == (1, 0.1)


def test_a_row_of_units_gives_that_of_the_times(tmp_path):
    lines = ["time,belt", "[min],[mm]", *(f"{t / 60},{v}" for t, v in ROWS)]
    assert read_trace(saved(tmp_path, lines), "belt").times_s == pytest.approx(TIMES_S)


def test_among_several_signals_one_must_be_named(tmp_path):
    path = saved(tmp_path, ["t,x,Z", *(f"{t:.1f},{-v},{v}" for t, v in ROWS)])
    with pytest.raises(InputError, match="Name one of: x, Z"):
        read_trace(path)
    assert read_trace(path, "z").values == pytest.approx(VALUES)
    assert read_trace(path, 1).values == pytest.approx(-VALUES)


def test_decimal_commas_between_commas_are_refused(tmp_path):
    with pytest.raises(InputError, match="semicolons"):
        read_trace(saved(tmp_path, ["t,belt", *(f"{t:.1f},{v}".replace(".", ",") for t, v in ROWS)]))


def test_negatives_in_brackets_are_refused_and_not_dropped(tmp_path):
    lines = [f"{t:.1f},{v + 20:.2f}" if v > -22 else f"{t:.1f},({-20 - v:.2f})" for t, v in ROWS]
    with pytest.raises(InputError, match=r"such as '\(2\.\d+\)', are not plain numbers"):
        read_trace(saved(tmp_path, lines))


def test_a_clock_goes_on_past_midnight(tmp_path):
    lines = [f"23:59:{58 + t:04.1f},{v}" if t < 2 else f"00:00:{t - 2:04.1f},{v}" for t, v in ROWS]
    assert read_trace(saved(tmp_path, ["time,belt", *lines])).times_s - 86_398 == pytest.approx(TIMES_S)


def test_a_vxp_is_scaled_to_millimetres_and_loses_its_invalid_rows(tmp_path):
    header = ["[Header]", "Data_layout=amplitude,phase,timestamp,validflag,ttlin,mark,ttlout", "Scale_factor=10.0"]
    rows = (f"{v / 10},1.2,{8000 + 1000 * t:.0f},{-(i == 7)},0,,0" for i, (t, v) in enumerate(ROWS))
    trace = read_trace(saved(tmp_path, [*header, "[Data]", *rows], "trace.vxp"))
    assert trace.times_s == pytest.approx(np.delete(TIMES_S, 7))
    assert trace.values == pytest.approx(np.delete(VALUES, 7))
    assert trace.n_dropped == 1


def test_a_vxp_keeps_irregular_breathing_and_says_what_it_drops(tmp_path):
    header = ["[Header]", "Data_layout=amplitude,phase,timestamp,validflag,ttlin,mark,ttlout", "[Data]"]
    rows = [f"{v},1.2,{1000 * t:.0f},{-1 if i < 2 else -2 * (i > 9)},0,,0" for i, (t, v) in enumerate(ROWS)]
    notes = []
    trace = read_trace(saved(tmp_path, [*header, *rows, rows[-1]], "trace.vxp"), warn=notes.append)
    assert trace.values == pytest.approx(VALUES[2:])
    assert notes == ["3 of 41 rows of the trace were dropped: 2 with the marker lost, 1 with another row's time."]


def test_a_real_vxp_loses_only_the_rows_without_a_marker(shared):
    trace = read_trace(shared / "data/traces/varian_rpm.vxp")
    assert (len(trace.values), trace.n_dropped) == (3818, 5)


@pytest.mark.parametrize(
    ("heading", "step", "message"),
    [
        ("Sample", 1, "no known unit"),
        ("Frame no.", 6, "no known unit"),
        ("Time (ticks)", 16, "no known unit"),
        ("time", 1, "state no unit"),
        ("time", 0.04 / 60, "state no unit"),
        ("time", 40_000, "state no unit"),
    ],
)
def test_times_in_an_unknown_unit_are_refused(tmp_path, heading, step, message):
    lines = [f"{heading},belt", *(f"{row * step},{np.sin(row / 16):.4f}" for row in range(1500))]
    with pytest.raises(InputError, match=rf"{message}.*time \(ms\)"):
        read_trace(saved(tmp_path, lines))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{t:.0f},"{v:,.0f}"', "thousands separator"),
        ("{t:.0f},{v:,.0f}", "semicolons"),
        ("{t:.0f}\t{v:,.0f}", "not clear"),
    ],
)
def test_thousands_that_could_be_decimals_or_columns_are_refused(tmp_path, row, message):
    lines = [row.format(t=20 * n, v=1000 + 300 * np.sin(n / 8)) for n in range(49)]
    with pytest.raises(InputError, match=message):
        read_trace(saved(tmp_path, [row.split("}")[1][0].join(["time (ms)", "belt"]), *lines]))


def test_a_clock_too_coarse_for_its_rows_is_named(tmp_path):
    with pytest.raises(InputError, match="with another row's time"):
        read_trace(saved(tmp_path, [f"00:{n / 25:04.1f},{np.sin(n / 16):.4f}" for n in range(500)]))


@pytest.mark.parametrize("lines", [[], ["time,belt"], ["just", "words"], ["0,1", "1,2"]])
def test_a_file_without_a_trace_is_named(tmp_path, lines):
    with pytest.raises(InputError, match=r"trace\.csv"):
        read_trace(saved(tmp_path, lines))


def test_frame_times_are_one_to_a_line(tmp_path):
    assert read_times(saved(tmp_path, ["time_s", "0", "0,25", "0.5"])) == pytest.approx([0, 0.25, 0.5])
    for lines in (
        ["Time (ms)", "0", "250", "500"],
        ["frame,time", "0,0", "1,0.25", "2,0.5"],
        ["00:00.0", "00:00.25", "00:00.5"],
    ):
        assert read_times(saved(tmp_path, lines)) == pytest.approx([0, 0.25, 0.5])
    with pytest.raises(InputError, match="one time"):
        read_times(saved(tmp_path, ["0", "oops", "0.5"]))


def test_real_marker_files_lose_only_their_bad_rows(shared):
    trace = read_trace(shared / "data/traces/skin_markers/201205181211-UCC-1-N-320-6.csv", "z")
    assert (trace.n_dropped, trace.times_s[-1]) == (2, pytest.approx(319.983))


@pytest.mark.parametrize("stored_sign", [1, -1])
def test_a_vxp_rises_at_inhale_whichever_way_it_is_stored(tmp_path, stored_sign):
    phases = 2 * np.pi * TIMES_S / 2 % (2 * np.pi)
    depths = np.cos(phases / 2) ** 4
    header = ["[Header]", "Data_layout=amplitude,phase,timestamp,validflag", "[Data]"]
    rows = (f"{stored_sign * d - 13},{p},{1000 * t:.0f},0" for d, p, t in zip(depths, phases, TIMES_S, strict=True))
    values = read_trace(saved(tmp_path, [*header, *rows], "trace.vxp")).values
    assert values - values.min() == pytest.approx(depths, abs=1e-6)


def test_a_column_may_follow_the_path(tmp_path):
    path = saved(tmp_path, ["time_s,x,z", *(f"{t:.1f},{-v},{v}" for t, v in ROWS)], "belt #2.csv")
    with pytest.raises(InputError, match=r"one of: x, z.*#"):
        read_trace(path)
    assert read_trace(f"{path}#z").values == pytest.approx(VALUES)


@pytest.mark.parametrize(
    "heading",
    ["# time x y", "Time (s) x y", "Frame time,x,y", "SampleTime;x;y", "Time (relative),x,y", "Time [UTC],x,y"],
)
def test_headings_as_numpy_and_loggers_write_them_name_their_own_columns(tmp_path, heading):
    times_s = 0.1 * np.arange(100)
    table, mark = np.c_[times_s, np.sin(times_s), np.cos(times_s)], heading[-2]
    np.savetxt(tmp_path / "trace.txt", table, "%.5f", mark, header=heading, comments="")
    trace = read_trace(tmp_path / "trace.txt", "x")
    assert np.allclose(trace.times_s, times_s) and np.allclose(trace.values, np.sin(times_s), atol=1e-5)


def test_names_that_spaces_split_are_not_given_to_the_wrong_column(tmp_path):
    times_s = 0.1 * np.arange(100)
    np.savetxt(tmp_path / "trace.txt", np.c_[times_s, np.sin(times_s), np.cos(times_s)], header="run time x y")
    with pytest.raises(InputError, match="Name one of: 1, 2"):
        read_trace(tmp_path / "trace.txt", "x")
