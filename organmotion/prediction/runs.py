"""The run folders of prediction. Opening them needs no numba; `PredictionRun.motion` and `ModelRun.stream` do."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from organmotion.anatomy.body import body_mask
from organmotion.anatomy.masks import dilated
from organmotion.core.arrays import Array
from organmotion.core.checks import check_choice
from organmotion.core.image import Image
from organmotion.core.motion import Motion
from organmotion.core.structures import Structures
from organmotion.io.fields import read_field
from organmotion.io.images import read_image
from organmotion.io.kspace.scan import Encoding
from organmotion.io.segmentations import read_segmentation
from organmotion.prediction import model_files
from organmotion.prediction.model import MotionModel
from organmotion.prediction.motion import CombinedMotion, PreviewMotion, read_parts
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.settings import ForecastSettings, TrainingSettings
from organmotion.runs.motion_run import MotionRun
from organmotion.runs.record import Run
from organmotion.runs.tables import read_table

if TYPE_CHECKING:
    from organmotion.prediction.stream import RadialModel, SpokePredictor

METHODS = {"forecast": "Forecast", "hold-last": "Hold last", "none": "No prediction"}
REFERENCE, SEGMENTATION = "reference.nrrd", "segmentation.seg.nrrd"


class ReferenceRun(Run):
    @cached_property
    def reference(self) -> Image:
        return read_image(self.folder / REFERENCE)


class ContouredRun(ReferenceRun):
    """Contours on the reference, and the registration that they rest on."""

    @cached_property
    def structures(self) -> Structures:
        return read_segmentation(self.folder / SEGMENTATION, self.reference.grid)

    @cached_property
    def check(self) -> RegistrationCheck:
        return RegistrationCheck(
            read_image(self.folder / "check_moving.nrrd"), read_field(self.folder / "check_field.nrrd")
        )

    @cached_property
    def check_jacobian(self) -> Image:
        return read_image(self.folder / "check_jacobian.nrrd")


class ModelRun(ContouredRun):
    @cached_property
    def settings(self) -> TrainingSettings:
        return TrainingSettings(**self.record.settings["training"])

    @property
    def trained_until_s(self) -> float:
        return self.record.results["trained_until_s"]

    @property
    def encoding(self) -> Encoding:
        return model_files.recorded_encoding(self.record.results["encoding"])

    @cached_property
    def model(self) -> MotionModel:
        return model_files.read_motion_model(self.folder, self.settings, self.reference, self.structures)

    @cached_property
    def radial_model(self) -> RadialModel:
        return model_files.read_radial_model(self.folder, self.model, self.encoding)

    def stream(self, **settings: float) -> SpokePredictor:
        """A live predictor, with any of `ForecastSettings`."""
        from organmotion.prediction.stream import SpokePredictor

        return SpokePredictor(self.radial_model, ForecastSettings(**settings))


class PredictionRun(MotionRun):
    """A state is a forecast, and `times_s` are the moments forecast. Arrays have a row for each.

    What is called measured is the retrospective reconstruction of that moment, not known truth.
    """

    @cached_property
    def settings(self) -> ForecastSettings:
        return ForecastSettings(**self.record.settings["forecast"])

    @cached_property
    def training(self) -> TrainingSettings:
        return TrainingSettings(**self.record.settings["training"])

    @property
    def names(self) -> list[str]:
        return self.record.results["structures"]

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return model_files.read_arrays(self.folder / "forecasts.npz")

    @property
    def times_s(self) -> Array:
        return self.arrays["times_s"]

    @property
    def issued_s(self) -> Array:
        return self.arrays["issued_s"]

    @property
    def gate_open(self) -> Array:
        return self.arrays["gate_open"]

    @property
    def flags(self) -> list[list[str]]:
        """The keys of `flags.FLAGS` that each forecast carries."""
        return [text.split() for text in self.arrays["flags"].tolist()]

    def centroids_mm(self, structure: str, of: str = "forecast") -> Array:
        """[state, 3], `of` the forecast, hold-last or measured."""
        check_choice("structure", structure, self.names)
        check_choice("kind of centroid", of, ("forecast", "hold-last", "measured"))
        return self.arrays[f"{of}_centroids_mm"][:, self.names.index(structure)]

    def intervals_mm(self, structure: str) -> Array:
        check_choice("structure", structure, self.names)
        return self.arrays["intervals_mm"][:, self.names.index(structure)]

    @cached_property
    def metrics(self) -> dict[tuple[str, str, str, str], float]:
        """By (method, motion, structure, metric). The motion is all, breathing, drift or gating."""
        rows = read_table(self.folder / "metrics.csv")
        return {(r["method"], r["motion"], r["structure"], r["metric"]): float(r["value"] or "nan") for r in rows}

    @cached_property
    def body(self) -> Image:
        """All inside the skin, and every structure. It is a voxel wider, since a heatmap's 0 would read as no error."""
        body = dilated(body_mask(self.reference), 1)
        return Image(body | np.any(self.structures.layers, axis=0), self.reference.grid)

    def rmse(self, method: str = "forecast") -> Image:
        """The heatmap of one of `METHODS`, in mm on the reference. It is 0 in air, where registration says nothing."""
        check_choice("method", method, METHODS)
        return Image(read_image(rmse_path(self.folder, method)).array * self.body.array, self.reference.grid)

    @property
    def rmse_legend(self) -> str:
        return self.record.results["rmse_legend"]

    @cached_property
    def motion(self) -> Motion:
        return CombinedMotion(
            self.reference, self.structures, self.times_s, read_parts(self.folder, "forecast", "forward")
        )

    @cached_property
    def preview(self) -> Motion:
        return self._preview("forecast")

    @cached_property
    def measured_preview(self) -> Motion:
        return self._preview("measured")

    def _preview(self, name: str) -> Motion:
        forward, backward = (read_parts(self.folder, name, direction) for direction in ("forward", "backward"))
        return PreviewMotion(self.reference, self.structures, self.times_s, forward, backward)


def rmse_path(folder: Path, method: str) -> Path:
    return folder / f"rmse_{method}.nrrd"
