"""Limited-memory BFGS in float32, with a preconditioner and a bound on each step."""

from collections import deque
from collections.abc import Callable

import numpy as np

from organmotion.core.arrays import Array

_BACKTRACKS = 4
_MEMORY = 5
_RECENT = 3


def minimise(
    cost_and_gradient: Callable[[Array], tuple[float, Array]],
    start: Array,
    *,
    iterations: int,
    longest_step: float,
    shortest_step: float,
    least_gain: float = 0,
    precondition: Callable[[Array], Array] = lambda gradient: gradient,
    on_iteration: Callable[[float], None] = lambda share_done: None,
) -> Array:
    """The best point found. Steps are measured by their largest element.

    It stops early at a step under `shortest_step`, or once steps lower the cost by under `least_gain` of its fall.
    """
    point = start
    cost, gradient = cost_and_gradient(point)
    conditioned, costs = precondition(gradient), [cost]
    history: deque[tuple[Array, Array, Array, float]] = deque(maxlen=_MEMORY)
    for iteration in range(iterations):
        on_iteration(iteration / iterations)
        step = _direction(gradient, conditioned, history)
        length = float(np.abs(step).max())
        if not length > 0:
            break
        if length > longest_step or not history:
            scale = (longest_step if history else longest_step / 4) / length
            step, length = step * scale, length * scale
        for _ in range(_BACKTRACKS):
            slope = float(np.vdot(gradient, step))
            new_point = point + step
            new_cost, new_gradient = cost_and_gradient(new_point)
            if new_cost <= cost + 1e-4 * slope and slope < 0:
                break
            scale = min(max(-slope / max(2 * (new_cost - cost - slope), 1e-30), 0.1), 0.5)
            step, length = step * scale, length * scale
        else:
            break
        new_conditioned, change = precondition(new_gradient), new_gradient - gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            history.append((step, change, new_conditioned - conditioned, curvature))
        point, cost, gradient, conditioned = new_point, new_cost, new_gradient, new_conditioned
        costs.append(cost)
        if len(costs) > _RECENT:
            recent_gain = (costs[-1 - _RECENT] - cost) / _RECENT
            if length < shortest_step or recent_gain < least_gain * (costs[0] - cost):
                break
    on_iteration(1)
    return point


def _direction(gradient: Array, conditioned: Array, history: deque[tuple[Array, Array, Array, float]]) -> Array:
    """The two-loop recursion. Carrying the preconditioned gradient along saves preconditioning twice."""
    if not history:
        return -conditioned
    rest, direction, shares = -gradient, -conditioned, []
    for step, change, conditioned_change, curvature in reversed(history):
        shares.append(float(np.vdot(step, rest)) / curvature)
        rest -= shares[-1] * change
        direction -= shares[-1] * conditioned_change
    _, change, conditioned_change, curvature = history[-1]
    direction *= curvature / max(float(np.vdot(change, conditioned_change)), 1e-30)
    for (step, change, _, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - float(np.vdot(change, direction)) / curvature) * step
    return direction
