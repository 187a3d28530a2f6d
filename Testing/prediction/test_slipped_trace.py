import numpy as np
import pytest

from organmotion.core.cine import Trace
from organmotion.core.errors import SettingError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.prediction.breathing import BreathingModel, LaggedDepth, with_lag
from organmotion.prediction.model import MotionModel
from organmotion.prediction.predictor import Predictor
from organmotion.prediction.settings import ForecastSettings, PredictorSettings
from organmotion.prediction.sources.trace import SlipWatch, TraceSource, calibration_by_range, with_known_inhale

TIMES_S = np.arange(0, 120, 0.1)
TRUE_MM = (12 + np.sin(TIMES_S / 7)) * np.sin(np.pi * TIMES_S / 4) ** 4
AFTER_S = (TIMES_S - 80).clip(0)


def watched(depths_mm):
    """The doubt from 70 s on, infinite where the trace is not followed."""
    watch = SlipWatch(TIMES_S[:600], TRUE_MM[:600])
    doubts_mm, followed = np.transpose([watch.update(*one) for one in zip(TIMES_S[600:], depths_mm[600:], strict=True)])
    return np.where(followed, doubts_mm, np.inf)[100:]


def test_usual_breaths_and_a_hold_with_a_heartbeat_leave_no_doubt():
    held = (TIMES_S >= 80) & (TIMES_S < 112)
    assert watched(np.where(held, 0.3 + 0.4 * np.sin(7 * TIMES_S), TRUE_MM)).max() < 0.3


@pytest.mark.parametrize(
    ("depths_mm", "from_s"),
    [
        (TRUE_MM - 0.3 * AFTER_S.clip(max=20), 80),
        (TRUE_MM + 0.1 * AFTER_S, 80),
        (TRUE_MM - 7 * (TIMES_S > 81.5), 80),
        (np.where(TIMES_S > 82, 0, TRUE_MM), 80),
        (TRUE_MM / 10, 70),
        (np.where(AFTER_S, TRUE_MM / 8, TRUE_MM), 92),
        (np.where(AFTER_S, TRUE_MM / 2, TRUE_MM), 92),
    ],
    ids=["creeps down", "creeps up", "jumps", "falls off", "another unit", "comes loose", "half the gain"],
)
def test_the_doubt_holds_what_a_slipped_device_hides(depths_mm, from_s):
    """But for what creeps in within two breaths, or lies within the usual range of breaths."""
    hidden_mm = np.abs(depths_mm - TRUE_MM)[700:] - watched(depths_mm) - 0.27 * TRUE_MM[700:]
    assert hidden_mm[TIMES_S[700:] >= from_s].max() < 1.6


def test_a_trace_that_falls_at_inhale_is_turned_and_one_that_does_not_show_it_is_refused():
    trace = with_known_inhale(Trace(TIMES_S, 5 - TRUE_MM / 12), None, Progress())
    line, _ = calibration_by_range(trace, np.array([0, 12]))
    assert np.polyval(line, trace.values) == pytest.approx(TRUE_MM, abs=0.3)
    with pytest.raises(SettingError, match="`inhale=up` or `inhale=down`"):
        with_known_inhale(Trace(TIMES_S, np.sin(TIMES_S)), None, Progress())


def gate_open(grid, depths_mm, error_mm=0.5):
    """From 60 s on, for a ball that moves down by the depth."""
    ball, modes = np.linalg.norm(grid.points_mm() - grid.centre_mm, axis=-1) < 12, np.zeros((2, *grid.shape, 3))
    modes[0, ..., 2] = -1
    scan, structures = Image(ball.astype(np.float32), grid), Structures.from_masks([("ball", ball)], grid)
    trained = TIMES_S[:600:2], with_lag(TIMES_S[:600:2], TRUE_MM[:600:2], 0.3), np.array([0.3])
    model = MotionModel(PredictorSettings(target="ball"), scan, structures, BreathingModel(grid, modes), *trained)
    source = TraceSource(model, np.array([1, 0]), LaggedDepth(0.3), np.array([0, 12]), error_mm)
    predictor = Predictor(model, ForecastSettings(horizon_s=0.4), source)
    return np.array([predictor.push(*one).gate_open for one in zip(depths_mm[600::2], TIMES_S[600::2], strict=True)])


def test_a_slipping_belt_never_opens_the_gate_in_mid_breath(grid):
    is_open, then_mm = gate_open(grid, TRUE_MM - 0.3 * AFTER_S.clip(max=20))[:-2], TRUE_MM[604::2]
    assert is_open[30:100].mean() > 0.4 and not is_open[200:].any()
    assert then_mm[is_open].max() < 5.5


def test_the_gate_stays_open_through_a_hold_at_exhale(grid):
    held = (TIMES_S >= 80) & (TIMES_S < 104)
    assert gate_open(grid, np.where(held, 0.06 * np.sin(7 * TIMES_S), TRUE_MM))[100:218].mean() > 0.9


@pytest.mark.parametrize("noise_mm", [0, 0.003])
def test_a_device_that_stops_at_exhale_closes_the_gate_until_it_shows_a_breath_again(grid, noise_mm):
    stopped = (TIMES_S >= 80) & (TIMES_S < 104)
    is_open = gate_open(grid, np.where(stopped, noise_mm * np.sin(7 * TIMES_S), TRUE_MM))
    assert not is_open[111:230].any()  # from 82.2 s to the next inhale
    assert is_open[250:].mean() > 0.4


def test_an_error_that_is_not_a_number_closes_the_gate(grid):
    assert not gate_open(grid, TRUE_MM, error_mm=np.nan).any()
