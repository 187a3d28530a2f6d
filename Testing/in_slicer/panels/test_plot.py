import numpy as np
import pytest
import qt
from host.pythonqt.proxy import unwrap
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from organmotion.panels.plot import RED, Curve, Plot, Span, indices_to_draw, spans_where, ticks

TIMES_S = np.linspace(10, 70, 200)


@pytest.fixture
def shown(host):
    place, picked = qt.QWidget(), []
    plot = Plot(place, picked.append)
    plot.draw([Curve("Ramp", TIMES_S, np.where(abs(TIMES_S - 55) < 4, np.nan, TIMES_S), RED)], [Span("Test", 40, 70)])
    place.resize(420, 140)
    host.app.processEvents()
    yield plot, picked
    place.hide()


def red_rows(plot, time_s):
    picture, x = unwrap(plot).grab().toImage(), round(plot.x_of(time_s))
    colours = {y: picture.pixelColor(x, y) for y in range(20, plot.height)}
    return [y for y, colour in colours.items() if colour.red() > colour.blue() + 60]


def test_a_rising_signal_is_drawn_upward_and_breaks_where_it_has_no_value(shown):
    plot, _ = shown
    assert np.mean(red_rows(plot, 20)) > np.mean(red_rows(plot, 45)) + 20
    assert not red_rows(plot, 55)


def test_a_click_picks_the_time_under_the_mouse(shown):
    plot, picked = shown
    QTest.mouseClick(unwrap(plot), Qt.MouseButton.LeftButton, pos=QPoint(round(plot.x_of(33)), 50))
    assert picked == [pytest.approx(33, abs=0.2)]


def test_thinning_a_long_curve_keeps_its_peaks():
    values = np.zeros(50_000)
    values[[12_345, 40_001]] = 5, -3
    assert len(indices_to_draw(values)) <= 1500
    assert {12_345, 40_001} <= set(indices_to_draw(values))


def test_ticks_are_round_and_spans_cover_their_samples():
    assert ticks(-7.3, 12.1, 4) == [-5, 0, 5, 10]
    spans = spans_where("", np.arange(6.0), np.array([1, 0, 0, 1, 1, 0], bool))
    assert [(span.start_s, span.stop_s) for span in spans] == [(0, 0.5), (2.5, 4.5)]
