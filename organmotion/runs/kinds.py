"""The kinds of run. Each one's code is imported only when it is needed, so that opening a run is quick."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from organmotion.core.errors import InputError

KINDS = {
    # Digital twins
    "twin": ("twin.result:Twin", "report.twin:twin_report"),
    "twin-fit": ("twin.fitting.result:WaveFit", "report.twin_fit:wave_fit_report"),
    # Commissioning and learned registration
    "twin-evaluation": ("commissioning.result:Evaluation", "report.commissioning.evaluation:evaluation_report"),
    "twin-suite": ("commissioning.suite:Suite", "report.commissioning.suite:suite_report"),
    "commissioning": ("commissioning.suite:Commissioning", "report.commissioning.suite:commissioning_report"),
    "weights": ("learning.weights:Weights", "report.training:weights_report"),
    # The patient's own scans
    "propagation": ("propagation.result:Propagation", "report.propagation.page:propagation_report"),
    # Surrogate models
    "surrogate": ("surrogate.result:SurrogateModel", "report.surrogate:surrogate_report"),
    "surrogate-tracking": ("surrogate.tracking_result:Tracking", "report.surrogate_tracking:tracking_report"),
    # Scans for prediction
    "simulated-scan": ("phantom.results:SimulatedScan", "report.prediction.scans:simulation_report"),
    "clinic-sample": ("phantom.results:ClinicSample", "report.prediction.scans:clinic_report"),
    "reconstruction": ("prediction.scans:Reconstruction", "report.prediction.scans:reconstruction_report"),
    "carried-contours": ("prediction.scans:CarriedContours", "report.prediction.scans:contours_report"),
    # Predictors and their forecasts
    "prediction-model": ("prediction.trained:RadialPredictorModel", "report.prediction.model:predictor_report"),
    "cine-model": ("prediction.trained:CinePredictorModel", "report.prediction.model:predictor_report"),
    "contour-model": ("prediction.trained:ContourPredictorModel", "report.prediction.contour:contour_model_report"),
    "prediction": ("prediction.result:Prediction", "report.prediction.forecasts:prediction_report"),
    "cine-prediction": ("prediction.result:Prediction", "report.prediction.forecasts:prediction_report"),
    "trace-prediction": ("prediction.trace_result:TraceForecast", "report.prediction.trace:trace_report"),
    "drift-prediction": ("prediction.result:Prediction", "report.prediction.forecasts:prediction_report"),
}
"""The result's class, and the function that gives its report as HTML, by the name that run.json holds."""


def result_class(kind: str, folder: Path) -> Any:
    if kind not in KINDS:
        raise InputError(f"{folder} holds a run of the unknown kind {kind!r}. Update OrganMotion to open it.")
    return resolve_name(f"organmotion.{KINDS[kind][0]}")


def report_writer(kind: str) -> Callable[[Any], str]:
    return resolve_name(f"organmotion.{KINDS[kind][1]}")
