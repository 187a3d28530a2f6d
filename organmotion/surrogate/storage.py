"""The fitted models and their sensors in a run folder: model.json, with its arrays in model.npz."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.checks import check_choice
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.registration.bspline.settings import BSplineSettings
from organmotion.registration.bspline.space import SplineSpace
from organmotion.signals.depth import DepthEstimator
from organmotion.signals.edges import Edge
from organmotion.signals.guided import GuidedRegistration
from organmotion.signals.pca import PCA
from organmotion.signals.sensors import Sensors
from organmotion.surrogate.models import Model


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that it takes to go from a new surrogate frame to a field."""

    sensors: Sensors
    interval_s: float
    space: SplineSpace
    models: tuple[Model, ...]
    """Best first."""

    def model(self, name: str | None = None) -> Model:
        by_name = {model.name: model for model in self.models}
        check_choice("model", name or self.models[0].name, by_name)
        return by_name[name or self.models[0].name]


_TYPES = (
    BSplineSettings,
    PCA,
    DepthEstimator,
    Edge,
    Fitted,
    Grid,
    GuidedRegistration,
    Image,
    Model,
    Sensors,
    SplineSpace,
)
_OLD = {PCA: "Components", DepthEstimator: "DepthGauge"}


def write_fitted(fitted: Fitted, folder: Path) -> None:
    arrays: dict[str, Any] = {}
    (folder / "model.json").write_text(json.dumps(_packed(fitted, arrays), indent=1), encoding="utf-8")
    np.savez(folder / "model.npz", **arrays)


def read_fitted(folder: Path) -> Fitted:
    try:
        with (folder / "model.npz").open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return _unpacked(json.loads((folder / "model.json").read_bytes()), arrays)
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"The model in {folder} is damaged ({error}). Restore it, or fit it again.") from error


def _packed(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key := f"array_{len(arrays)}"] = value
        return {"array": key}
    if is_dataclass(value):
        # A frame of reference could identify the patient.
        parts = {field.name: getattr(value, field.name) for field in fields(value) if field.name != "frame"}
        return {"type": _OLD.get(type(value), type(value).__name__), **_packed(parts, arrays)}
    if isinstance(value, dict):
        return {"parts": {name: _packed(part, arrays) for name, part in value.items()}}
    if isinstance(value, tuple):
        return [_packed(part, arrays) for part in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(value: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(value, list):
        return tuple(_unpacked(part, arrays) for part in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    parts = {name: _unpacked(part, arrays) for name, part in value["parts"].items()}
    return (
        {_OLD.get(kind, kind.__name__): kind for kind in _TYPES}[value["type"]](**parts) if "type" in value else parts
    )
