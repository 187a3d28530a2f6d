import numpy as np
import pytest

import organmotion as om
from organmotion.cli.main import main
from organmotion.runs.tables import read_table
from organmotion.signals.baselines import linear_forecasts
from organmotion.signals.breaths import direction_of_inhale, find_breaths

START_S = 50_000
TIMES_S = START_S + 0.2 * np.arange(450)


def belt(times_s):
    """Inhale is down, by 6 units every 4.3 s, and the baseline rises by 1.2 a minute."""
    return 100 - 6 * np.sin(np.pi * (times_s - START_S) / 4.3) ** 4 + 0.02 * (times_s - START_S)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, noise = tmp_path_factory.mktemp("trace"), np.random.default_rng(0).normal(0, 0.02, len(TIMES_S))
    np.savetxt(
        folder / "belt.csv", np.c_[TIMES_S, belt(TIMES_S) + noise], "%.4f", ",", header="time_s,belt", comments=""
    )
    assert main(f"predict trace {folder}/belt.csv --until-s {START_S + 50} --out {folder}/run".split()) == 0
    return om.load_run(folder / "run")


def test_the_forecasts_are_in_the_traces_own_unit_sign_and_clock(run):
    rows = read_table(run.folder / "forecasts.csv")
    assert list(rows[0]) == ["issued_s", "time_s", "value"]
    issued_s, times_s, values = np.array([list(map(float, row.values())) for row in rows]).T
    assert issued_s == pytest.approx(TIMES_S[250:], abs=1e-6)
    assert times_s == pytest.approx(issued_s + 0.34, abs=1e-6)
    assert np.abs(values - belt(times_s)).mean() < 0.1 * np.abs(belt(issued_s) - belt(times_s)).mean()


def test_the_breaths_are_measured(run):
    found = {name: run.metrics["breathing", "", name] for name in ("period_s", "amplitude", "drift_per_min")}
    assert found == pytest.approx({"period_s": 4.3, "amplitude": 6, "drift_per_min": 1.2}, rel=0.04)
    assert (run.inhale, run.metrics["breathing", "", "regular_percent"], run.warnings) == ("down", 100, [])


def test_the_sweep_has_each_forecaster_and_hold_lasts_true_error(run):
    horizons_s, held = run.sweep("hold-last").T
    wanted = [np.sqrt(np.square(belt(TIMES_S[250:] + ahead_s) - belt(TIMES_S[250:])).mean()) for ahead_s in horizons_s]
    assert held == pytest.approx(wanted, rel=0.05)
    assert all((run.sweep(method)[3:, 1] < held[3:]).all() for method in ("forecast", "linear", "paper"))
    assert run.metrics["forecast", "0.34", "rmse"] == run.metrics["forecast", "", "rmse"]


def test_the_linear_filter_is_least_squares_on_the_past_alone():
    values = np.random.default_rng(0).normal(size=200).cumsum()
    rows = np.array([[1, *values[(n - np.arange(20)).clip(0)]] for n in range(151)])
    wanted = rows[150] @ np.linalg.lstsq(rows[:149], values[2:151])[0]
    assert linear_forecasts(0.2 * np.arange(200), values, 0.4)[150] == pytest.approx(wanted, abs=1e-4)


def test_a_deep_breath_is_irregular_and_a_gap_is_no_breath():
    times_s = np.delete(np.arange(0, 60, 0.04), range(1000, 1200))
    breaths = find_breaths(om.Trace(times_s, np.sin(np.pi * times_s / 4) ** 4 * np.where(times_s // 4 == 3, 2.5, 1)))
    assert breaths.starts_s[~breaths.is_regular] == pytest.approx([10, 14], abs=0.05)
    assert breaths.periods_s == pytest.approx(np.full(11, 4), abs=0.05)


def test_the_direction_is_known_only_if_it_is_stated_or_clear():
    wave, notes = om.Trace(TIMES_S, np.sin(1.5 * TIMES_S)), []
    assert not direction_of_inhale(wave, None, notes.append)[1]
    holds_at_inhale = om.Trace(TIMES_S, np.minimum(4 * np.sin(np.pi * TIMES_S / 18) ** 2, 1))
    assert not direction_of_inhale(holds_at_inhale, None, notes.append)[1]
    assert direction_of_inhale(wave, "down", notes.append) == ("down", True) and not notes
    assert direction_of_inhale(om.Trace(TIMES_S, belt(TIMES_S)), "up", notes.append) == ("up", True)
    assert "Check `inhale`" in notes[0]


@pytest.mark.parametrize(
    ("values", "until_s", "message"),
    [(0 * TIMES_S + 3, 40, "shows 0"), (belt(TIMES_S), 5, "needs 20 s"), (belt(TIMES_S), 500, "another `until_s`")],
)
def test_a_flat_trace_and_too_little_to_learn_or_forecast_are_refused(values, until_s, message):
    with pytest.raises(om.InputError, match=message):
        om.predict_trace(om.Trace(TIMES_S, values), until_s=START_S + until_s)
