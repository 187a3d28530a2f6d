"""The dose that each structure gathers as it moves through a dose cloud that stands still."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.evaluation.dose import dose_volume_histogram
from organmotion.prediction.model import MotionModel
from organmotion.prediction.motion import Parts, read_parts
from organmotion.prediction.predictor import Forecast
from organmotion.prediction.scoring import evenly
from organmotion.runs.tables import write_table

_MOST_STATES = 300


def write_dvhs(
    folder: Path, model: MotionModel, dose: Image, forecasts: Sequence[Forecast], progress: Progress
) -> list[tuple[str, str, float, float, float]]:
    """Writes dvh.csv, and returns rows of structure, delivery, and the mean dose, D95 and D2 in Gy.

    The motion is the one measured at these first `forecasts` of the run in `folder`.
    """
    markers, measured = model.markers, read_parts(folder, "measured", "forward")
    gate_open = np.array([forecast.gate_open for forecast in forecasts])
    doses_gy = {"planned": dose.at(markers.points_mm, outside=np.nan)}
    for delivery, states in (("ungated", np.arange(len(gate_open))), ("gated", np.flatnonzero(gate_open))):
        if len(states):
            places_mm = _places_mm(model, measured, evenly(states, _MOST_STATES))
            doses_gy[delivery] = np.mean([dose.at(points_mm, outside=np.nan) for points_mm in places_mm], axis=0)
    if "gated" not in doses_gy and model.settings.target:
        progress.warn("The gate never opened, so there is no gated dose.")
    curves, rows, top_gy = [], [], float(dose.array.max())
    for name in markers.names:
        known = np.isfinite([gy[markers.span(name)] for gy in doses_gy.values()]).all(axis=0)
        if not known.all():
            progress.warn(f"{100 * np.mean(~known):.0f}% of {name!r} leaves the dose grid, and is not in its DVHs.")
        for delivery, gy in doses_gy.items() if known.any() else ():
            own_gy = gy[markers.span(name)][known]
            curves += [(name, delivery, *point) for point in dose_volume_histogram(own_gy, top_gy)]
            d95_gy, d2_gy = np.percentile(own_gy, (5, 98)).tolist()
            rows.append((name, delivery, float(own_gy.mean()), d95_gy, d2_gy))
    write_table(folder / "dvh.csv", ("structure", "delivery", "dose_gy", "volume_percent"), curves)
    return rows


def _places_mm(model: MotionModel, measured: Parts, states: Array) -> Iterator[Array]:
    points_mm = model.markers.points_mm
    modes_mm = model.breathing.at(points_mm)
    drifts_mm = np.array(
        [measured.drift_field(n).at(points_mm, outside=0) for n in range(measured.drift_weights.shape[1])]
    )
    for state in states:
        drift_mm = np.tensordot(measured.drift_weights[state], drifts_mm, 1)
        yield points_mm + drift_mm + np.tensordot(measured.breathing.weights[state], modes_mm, 1)
