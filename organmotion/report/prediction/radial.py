"""The report of a model that was trained on a radial scan."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from organmotion.prediction.model import MotionModel
from organmotion.prediction.runs import ModelRun
from organmotion.report.figures import report_style
from organmotion.report.page import Section, Table, write_report
from organmotion.report.prediction.forecasts import SIMULATED_ONLY, write_prediction_report
from organmotion.report.prediction.pictures import check_picture, signal_picture


@report_style()
def write_model_report(run: ModelRun) -> None:
    model, settings = run.model, run.settings
    markers, table = model.markers, travel_table(model)
    summary = f"Trained on {len(model.times_s)} spokes, until {run.trained_until_s:.1f} s. {SIMULATED_ONLY}"
    centre_mm = markers.centroids_mm[markers.names.index(settings.leading)]
    sections = [
        Section(
            "The model", summary, signal_picture(model.times_s, model.depths_mm, "The breathing in training."), table
        ),
        Section(
            "Check the registration", check_picture(run, centre_mm, "the deepest breath, carried back by the model")
        ),
    ]
    write_report(run, "Breathing model", f"{settings.preset.capitalize()} preset", sections)


WRITERS: Mapping[str, Callable[[Any], None]] = {
    "prediction-model": write_model_report,
    "prediction": write_prediction_report,
}


def travel_table(model: MotionModel) -> Table:
    markers, breath_mm = model.markers, float(np.ptp(np.percentile(model.depths_mm, (5, 95))))
    moves_mm = breath_mm * markers.means(model.breathing.at(markers.points_mm))[0]
    return Table(
        "Each centroid's travel from exhale to a typical inhale, and the RMS error to expect from the model itself.",
        ("Structure", "Left (mm)", "Posterior (mm)", "Superior (mm)", "Model error (mm)"),
        [(name, *move, error) for name, move, error in zip(markers.names, moves_mm, model.errors_mm, strict=True)],
    )
