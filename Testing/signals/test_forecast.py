import numpy as np
import pytest

from organmotion.core.errors import InputError, SettingError
from organmotion.signals.forecast import Forecaster

TIMES_S = 0.2 * np.arange(700)


def breath(times_s, period_s=4.1):
    return 10 * np.sin(np.pi * times_s / period_s + 0.4 * np.sin(0.21 * times_s)) ** 4


def test_it_beats_holding_the_last_value_between_samples_and_states_an_honest_spread():
    seen = breath(TIMES_S) + np.random.default_rng(0).normal(0, 0.05, len(TIMES_S))
    forecaster = Forecaster(0.34, 0.2)
    forecaster.train(TIMES_S[:300], seen[:300])
    forecasts = [forecaster.update(*sample) for sample in zip(TIMES_S[280:], seen[280:], strict=True)][20:]
    truth = breath(np.array([forecast.time_s for forecast in forecasts]))
    misses = np.abs([forecast.values[0] for forecast in forecasts] - truth)
    assert misses.mean() < 0.15 * np.abs(seen[300:] - truth).mean()
    assert 0.9 <= np.mean(misses <= [forecast.spread for forecast in forecasts]) <= 0.99


def test_it_learns_another_rhythm_and_a_second_signal_as_it_goes():
    forecaster = Forecaster(0.4, 0.2, n_signals=2)
    forecaster.train(TIMES_S[:200], np.c_[breath(TIMES_S[:200], 6), breath(TIMES_S[:200] - 0.5, 6)])
    signals = 1.6 * np.c_[breath(TIMES_S[:300], 2.5), breath(TIMES_S[:300] - 0.5, 2.5)]
    values = np.array([forecaster.update(*sample).values for sample in zip(TIMES_S, signals, strict=False)])
    misses = np.abs(values[:-2] - signals[2:])
    assert (misses[-50:].mean(axis=0) < 0.4 * misses[5:30].mean(axis=0)).all()


def test_it_goes_on_by_the_clock_after_lost_samples():
    forecaster = Forecaster(0.4, 0.2)
    forecaster.train(TIMES_S[:300], breath(TIMES_S[:300]))
    kept_s = np.delete(TIMES_S[300:400], [30, 31, 60])
    forecasts = [forecaster.update(time_s, breath(time_s)) for time_s in kept_s][20:]
    assert np.mean([abs(each.values[0] - breath(each.time_s)) for each in forecasts]) < 0.3


def test_untrained_it_holds_the_last_value_and_promises_nothing():
    forecast = Forecaster(0.34, 0.2).update(5, 3)
    assert (forecast.time_s, forecast.values.tolist(), forecast.spread) == (5.34, [3], np.inf)


def test_a_constant_signal_is_forecast_as_itself():
    forecaster = Forecaster(0.34, 0.2)
    assert [forecaster.update(time_s, 7) for time_s in TIMES_S[:120]][-1].values == pytest.approx([7])


def test_bad_samples_and_horizons_are_refused():
    forecaster = Forecaster(0.34, 0.2)
    forecaster.update(1, 0)
    for sample in ((1, 0), (2, np.nan)):
        with pytest.raises(InputError):
            forecaster.update(*sample)
    with pytest.raises(SettingError, match="horizon_s"):
        Forecaster(340, 0.2)


def test_a_whole_recording_gives_the_forecasts_of_its_samples_one_by_one():
    """So no forecast reads a later sample, even with uneven times and a gap."""
    rng = np.random.default_rng(1)
    times_s = np.delete(np.cumsum(rng.uniform(0.07, 0.13, 420)), range(300, 330))
    signals = np.c_[breath(times_s), rng.normal(size=len(times_s))]
    single = Forecaster(0.34, 0.1, n_signals=2)
    forecasts = [single.update(*sample) for sample in zip(times_s, signals, strict=True)]
    values, spreads = Forecaster(0.34, 0.1, n_signals=2).follow(times_s, signals)
    assert values == pytest.approx(np.array([each.values for each in forecasts]))
    assert spreads == pytest.approx([each.spread for each in forecasts])
    assert np.isfinite(spreads[-100:]).all()


def test_a_drifting_baseline_and_another_unit_leave_its_error_as_it_was():
    def miss(values):
        return np.abs(Forecaster(0.4, 0.2).follow(TIMES_S, values)[0][400:-2, 0] - values[402:]).mean()

    seen = breath(TIMES_S) + np.random.default_rng(0).normal(0, 0.1, len(TIMES_S))
    assert 1e4 * miss(1e-4 * seen + 7) == pytest.approx(miss(seen), rel=0.01)
    assert miss(seen + 0.1 * (TIMES_S - 70).clip(0)) < 1.4 * miss(seen)


@pytest.mark.parametrize("start", [300, 306, 311])
def test_in_a_first_breath_hold_it_soon_stops_expecting_the_next_breath(start):
    seen = breath(TIMES_S[:400])
    seen[start:] = seen[start]
    values, spreads = Forecaster(0.4, 0.2).follow(TIMES_S[:400], seen + np.random.default_rng(0).normal(0, 0.03, 400))
    assert np.abs(values[start + 15 :] - seen[start]).max() < 0.35
    assert spreads[start + 20 :].max() < 0.7


def test_the_radius_holds_the_misses_of_every_signal():
    signals = np.c_[breath(TIMES_S), np.random.default_rng(0).normal(0, 1, len(TIMES_S))]
    forecaster = Forecaster(0.4, 0.2, n_signals=2)
    forecaster.train(TIMES_S[:400], signals[:400])
    vectors = np.array([[[0, 0, 1]], [[1.0, 0, 0]]])
    forecasts = [forecaster.update(*sample) for sample in zip(TIMES_S[400:-2], signals[400:-2], strict=True)]
    misses = np.linalg.norm([each.values for each in forecasts] - signals[402:], axis=1)
    assert 0.9 <= np.mean(misses <= [each.radii(vectors)[0] for each in forecasts]) <= 0.99


def test_it_recovers_from_a_wild_sample():
    seen = breath(TIMES_S[:560])
    values, _ = Forecaster(0.4, 0.2).follow(TIMES_S[:560], np.where(np.arange(560) == 300, 1e6, seen))
    assert np.abs(values[460:-2, 0] - seen[462:]).mean() < 0.2
