"""A forecast and the gate's state, as the OpenIGTLink messages that a session sends."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from organmotion.core.cine import across_in_words
from organmotion.io import openigtlink
from organmotion.prediction.model import MotionModel
from organmotion.prediction.predictor import Forecast

_MOST_STRUCTURES = 200  # a STRING holds 64 kB


class SentState(NamedTuple):
    text: str
    """As JSON."""
    packed: bytes


def shut_state(flag: str, problem: str = "") -> SentState:
    """The messages that shut the gate when there is no forecast."""
    return _state({"gate_open": False, "flags": [flag]} | ({"problem": problem} if problem else {}))


def forecast_state(forecast: Forecast, model: MotionModel, stamp_s: float, stream_flags: Sequence[str]) -> SentState:
    """The main structure comes first. Any of the `stream_flags` shuts the gate."""
    main = model.points.names.index(model.settings.main_structure)
    order = [main, *(each for each in range(len(model.points.names)) if each != main)][:_MOST_STRUCTURES]
    names = [model.points.names[each] for each in order]
    centroids_mm, intervals_mm = forecast.centroids_mm[order], forecast.intervals_mm[order]
    content = {
        "stamp_s": stamp_s,
        "issued_s": forecast.issued_s,
        "time_s": round(forecast.time_s, 6),
        "gate_open": bool(forecast.gate_open and not stream_flags),
        "flags": [*forecast.flags, *stream_flags],
        "centroids_lps_mm": dict(zip(names, centroids_mm.round(4).tolist(), strict=True)),
        "intervals_mm": {
            name: round(mm, 4) if np.isfinite(mm) else None
            for name, mm in zip(names, intervals_mm.tolist(), strict=True)
        },
    }
    if 1 in model.reference.grid.size:
        content["not_measured"] = across_in_words(model.reference.grid)
    points = openigtlink.pack_points("Centroids", names, centroids_mm, 2 * np.nan_to_num(intervals_mm, posinf=0))
    return _state(
        content, points + openigtlink.pack_shift("TargetShift", centroids_mm[0] - model.points.centroids_mm[main])
    )


def _state(content: dict[str, Any], geometry: bytes = b"") -> SentState:
    text, gate = json.dumps(content), "open" if content["gate_open"] else "shut"
    return SentState(text, openigtlink.pack_text("Gate", gate) + geometry + openigtlink.pack_text("Forecast", text))
