"""A trained model in its run folder. The `MotionModel` needs no numba; the part that reads spokes does."""

from __future__ import annotations

from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from organmotion.io.kspace.scan import Encoding
from organmotion.prediction.breathing import BreathingModel
from organmotion.prediction.model import MotionModel
from organmotion.prediction.settings import TrainingSettings
from organmotion.runs.modes import read_modes, write_modes

if TYPE_CHECKING:
    from organmotion.prediction.stream import RadialModel


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or run the job again.") from error


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(path, **arrays)


def write_motion_model(folder: Path, model: MotionModel) -> None:
    """All but the reference, the structures and the settings, which every run keeps."""
    write_modes(model.breathing.as_modes(model.breathing.weights(model.times_s, model.depths_mm)), folder / "modes")
    write_arrays(folder / "training.npz", {"times_s": model.times_s, "errors_mm": model.errors_mm})


def read_motion_model(
    folder: Path, settings: TrainingSettings, reference: Image, structures: Structures
) -> MotionModel:
    modes, arrays = read_modes(folder / "modes"), read_arrays(folder / "training.npz")
    breathing = BreathingModel(modes.grid, modes.vectors_mm[0], hysteresis=not settings.is_paper)
    return MotionModel(settings, reference, structures, breathing, depths_mm=modes.weights[:, 0], **arrays)


def write_radial_model(folder: Path, model: RadialModel) -> dict[str, Any]:
    """Returns the encoding, for the run's record."""
    calibration, navigators = model.calibration, model.navigators
    arrays = {"mixing": calibration.mixing, "delay_samples": calibration.delay_samples, **vars(model.centre)}
    arrays |= {"coil_spectra": model.coil_spectra, "readout": model.readout}
    if navigators:
        arrays |= {
            "navigators": navigators.navigators,
            "scores": navigators.scores,
            "width": np.array(navigators.width),
        }
    write_arrays(folder / "radial.npz", arrays)
    return asdict(calibration.encoding)


def recorded_encoding(record: dict[str, Any]) -> Encoding:
    converted: dict[str, Any] = {"grid": Grid(**record["grid"]), "acquired": tuple(record["acquired"])}
    return Encoding(**record | converted)


def read_radial_model(folder: Path, motion: MotionModel, encoding: Encoding) -> RadialModel:
    from organmotion.prediction.paper import NavigatorRegression
    from organmotion.prediction.stream import RadialModel
    from organmotion.radial.calibration import Calibration
    from organmotion.radial.respiration import CentreModel

    arrays, navigators = read_arrays(folder / "radial.npz"), None
    if motion.settings.is_paper:
        navigators = NavigatorRegression(arrays["navigators"], arrays["scores"], float(arrays["width"]))
    calibration = Calibration(encoding, arrays["mixing"], arrays["delay_samples"])
    centre = CentreModel(*(arrays[field.name] for field in fields(CentreModel)))
    return RadialModel(motion, calibration, arrays["coil_spectra"], centre, arrays["readout"], navigators)
