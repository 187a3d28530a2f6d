from types import SimpleNamespace

import numpy as np
import pytest

from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.prediction.beam import Beam
from organmotion.prediction.gating import FlagMonitor, Gatekeeper, TargetForecast
from organmotion.prediction.settings import ForecastSettings
from organmotion.signals.flags import FORECAST_FLAGS

RADIUS_MM, DOWN = 14, np.array([0, 0, -1.0])
MODEL = {"depths_mm": np.linspace(0, 10, 100), "breath_mm": 9, "interval_s": 0.2}


def decisions(grid, shifts_mm, radius_mm=1.0, depths_mm=None, unknown=(), **settings):
    """For a ball, after a second at rest."""
    mask = Image(np.linalg.norm(grid.points_mm() - grid.centre_mm, axis=-1) < RADIUS_MM, grid)
    roles, structures = SimpleNamespace(target="ball"), SimpleNamespace(mask=lambda name: mask)
    model = SimpleNamespace(settings=roles, structures=structures, **MODEL)
    keeper, points_mm = (
        Gatekeeper(model, ForecastSettings(**settings), FORECAST_FLAGS, None),
        grid.points_mm(mask.array),
    )
    depths_mm = np.dot(shifts_mm, DOWN) if depths_mm is None else depths_mm
    samples = [(np.zeros(3), 2.0 * (n % 2)) for n in range(6)] + list(zip(shifts_mm, depths_mm, strict=True))
    return [
        keeper.decide(0.2 * n, depth, unknown, 0, TargetForecast(points_mm + shift, shift, radius_mm))
        for n, (shift, depth) in enumerate(samples)
    ][6:]


@pytest.mark.parametrize(("shift_mm", "radius_mm"), [(8, np.nan), (5, 3)])
def test_the_share_outside_is_that_of_two_spheres_at_the_far_edge_of_the_interval(grid, shift_mm, radius_mm):
    radius, boundary, apart = RADIUS_MM, RADIUS_MM + 3, 8
    lens = (boundary + radius - apart) ** 2 * (apart**2 + 2 * apart * (boundary + radius) - 3 * 3**2)
    near, far = decisions(grid, [0 * DOWN, shift_mm * np.array([2, -1, 2]) / 3], radius_mm)
    assert near.is_open and not far.is_open
    assert far.outside_percent == pytest.approx(100 - 100 * lens / (16 * apart * radius**3), abs=3)


def test_the_least_margin_is_the_one_at_which_it_opens(grid):
    least_mm = decisions(grid, [6 * DOWN])[0].least_margin_mm
    assert [decisions(grid, [6 * DOWN], margin_mm=least_mm + mm)[0].is_open for mm in (-0.01, 0.01)] == [False, True]


def test_a_wide_interval_or_an_unknown_position_closes_it_with_the_target_in_place(grid):
    for doubt in ({"radius_mm": 7}, {"radius_mm": np.inf}, {"unknown": ("lost",)}):
        assert not decisions(grid, [0 * DOWN], **doubt)[0].is_open


def test_in_one_slice_the_interval_lies_in_the_plane():
    assert decisions(Grid((40, 36, 1), (1.5, 1.8, 1)), [np.array([1.0, 0, 0])], radius_mm=2)[0].is_open


def test_a_held_breath_beyond_the_trained_range_is_noted_and_leaves_it_open(grid):
    found = decisions(grid, np.zeros((30, 3)), depths_mm=np.full(30, -4))
    assert all(each.is_open for each in found)
    assert found[-1].flags == ("range", "held")


def test_breath_hold_gating_opens_for_a_hold_in_the_right_place_alone(grid):
    free_mm = 5 - 5 * np.cos(2 * np.pi * np.arange(10, 40) / 20)
    depths_mm = np.r_[free_mm, 0.4 * np.sin(np.arange(100)), np.full(20, 8)]
    is_open = np.array([each.is_open for each in decisions(grid, np.outer(depths_mm, DOWN), breath_hold_s=1)])
    assert not is_open[:30].any() and not is_open[130:].any()
    assert is_open[30:130].mean() >= 0.95


def test_it_waits_if_the_beam_comes_on_before_the_moment_forecast(grid):
    found = decisions(grid, np.outer([9, 0, 0, 0], DOWN), horizon_s=0.5, beam_on_latency_s=0.1)
    assert [each.is_open for each in found] == [False, False, False, True]


def test_a_flag_stays_up_for_a_second():
    monitor = FlagMonitor(SimpleNamespace(**MODEL))
    depths_mm = np.where(np.arange(20) == 10, 13, np.arange(20) % 9)
    flags = [monitor.update(0.21 * i, depth, unknown=(), miss_ratio=0) for i, depth in enumerate(depths_mm)]
    assert flags == [("starting",)] * 5 + [()] * 5 + [("range",)] * 5 + [()] * 5


def test_the_beam_goes_off_when_a_forecast_grows_stale():
    beam = Beam(np.array([0.0, 1, 2, 9]), 1, ForecastSettings())
    assert beam.scores(np.array([1, 0, 1, 1], bool), np.array([1, 1, 0, 1], bool)) == pytest.approx(
        {"duty_cycle_percent": 40, "used_percent": 200 / 3, "wrongly_on_s": 2, "wrongly_on_percent": 50}
    )


@pytest.mark.parametrize(
    ("on_s", "off_s", "wanted_s"),
    [(1.75, 0.75, [0, 0, 0.75, 1, 0.25, 0, 0, 0]), (0.5, 2, [0, 1, 1, 1, 1, 1, 1, 0.5])],
)
def test_the_beam_follows_the_gate_by_its_two_latencies(on_s, off_s, wanted_s):
    settings = ForecastSettings(horizon_s=0.5, beam_on_latency_s=on_s, beam_off_latency_s=off_s)
    assert Beam(np.arange(8.0), 1, settings).on_s(np.array([0, 1, 1, 1, 0, 1, 0, 0], bool)) == pytest.approx(wanted_s)


def test_each_margin_gives_its_duty_cycle_and_coverage():
    least_mm = {"forecast": [1, 2, 4, np.inf], "hold-last": [1, 1, 1, 9], "measured": [0, 3, 3, 3]}
    points = Beam(np.arange(4.0), 1, ForecastSettings()).by_margin({k: np.array(mm) for k, mm in least_mm.items()})
    found = {point[:2]: point[2:] for point in points}
    assert [found["forecast", 2], found["forecast", 10], found["none", 2]] == [(50, 50), (75, 100), (100, 25)]
