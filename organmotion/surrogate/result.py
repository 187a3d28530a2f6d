"""The run folders of surrogate models. Opening them, and their `preview`, need no numba."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.io.images import read_image
from organmotion.runs.motion_run import MotionRun
from organmotion.runs.tables import has_table, read_table, write_table
from organmotion.surrogate.models import NO_MODEL, title_of
from organmotion.surrogate.motion import SplineMotion, is_3d
from organmotion.surrogate.settings import SurrogateSettings
from organmotion.surrogate.storage import Fitted, read_fitted

if TYPE_CHECKING:
    from organmotion.surrogate.tracker import Tracker

KIND = "surrogate"
TRACKING_KIND = "surrogate-tracking"
PLANNING_FILES = ("planning_cut.nrrd", "planning_registered.nrrd")
CINE_SIGNALS = "cine_signals.csv"
FRAME_COLUMNS = ("frame", "time_s", "set", "flags")


class Score(NamedTuple):
    """Errors against our own registration: cross-validated in the building set, then in the test frames."""

    model: str
    building_mm: float
    mean_mm: float
    p95_mm: float
    deepest_inhale_mm: float
    target_mean_mm: float
    target_p95_mm: float
    target_deepest_inhale_mm: float


class SweepRow(NamedTuple):
    model: str
    training_frames: int
    mean_mm: float
    p95_mm: float
    target_mean_mm: float
    target_p95_mm: float


class ModelRun(MotionRun):
    """Fitted models, and the signals of each frame of one cine."""

    @cached_property
    def fitted(self) -> Fitted:
        return read_fitted(self.folder)

    @property
    def model(self) -> str:
        """The name of the model that `motion` follows."""
        return self.record.results["model"]

    def following(self, model: str) -> Self:
        """The same run, with another of its models as `model`."""
        results = self.record.results | {"model": self.fitted.model(model).name}
        return replace(self, record=replace(self.record, results=results))

    @property
    def is_3d(self) -> bool:
        return is_3d(self.fitted.space)

    def title(self, model: str | None = None) -> str:
        return title_of(self.fitted.model(model or self.model).signals)

    @cached_property
    def signals(self) -> dict[str, Array]:
        """For each state. Inhale is positive."""
        return _read_columns(self.folder / "signals.csv")[1]

    @cached_property
    def cine_signals(self) -> tuple[Array, dict[str, Array]]:
        """The times of the surrogate cine's own frames, and the signals in them."""
        path = self.folder / CINE_SIGNALS
        return _read_columns(path) if has_table(path) else (self.times_s, self.signals)

    @cached_property
    def frames(self) -> list[dict[str, str]]:
        """For each state: its number, time, set, and what was amiss with it."""
        return read_table(self.folder / "frames.csv")

    def motion_of(self, model: str | None = None) -> SplineMotion:
        """As any model of the ranking estimates it."""
        chosen, signals = self.fitted.model(model or self.model), self.signals
        return SplineMotion(
            self.reference,
            self.structures,
            self.times_s,
            self.fitted.space,
            lambda state: chosen.control_points_mm({name: signals[name][state] for name in chosen.signals}),
        )

    @cached_property
    def motion(self) -> SplineMotion:
        return self.motion_of()

    @cached_property
    def preview(self) -> SplineMotion:
        return self.motion.coarse()

    def tracker(self, model: str | None = None, horizon_s: float = 0) -> Tracker:
        """For frames as they come, or for `horizon_s` past them, having learnt from this run. It needs numba."""
        from organmotion.surrogate.tracker import Tracker

        tracker = Tracker(self.fitted, self.structures, model or self.model, horizon_s)
        for name, forecaster in tracker.forecasters.items():
            forecaster.train(self.cine_signals[0], self.cine_signals[1][name])
        return tracker


class TrackingRun(ModelRun):
    """A saved model, applied to a later cine."""

    @cached_property
    def centroids(self) -> list[dict[str, str]]:
        return read_table(self.folder / "centroids.csv")


class SurrogateRun(ModelRun):
    @cached_property
    def settings(self) -> SurrogateSettings:
        return SurrogateSettings(**self.record.settings)

    @property
    def reference_frame(self) -> int:
        return self.record.results["reference_frame"]

    @property
    def building_frames(self) -> list[int]:
        return self.record.results["building_frames"]

    @property
    def test_frames(self) -> list[int]:
        return self.record.results["test_frames"]

    @property
    def points_mm(self) -> dict[str, Array]:
        """Where the diaphragm and the skin were followed."""
        return {kind: edge.point_mm for kind, edge in self.fitted.sensors.edges.items()}

    @property
    def left_out(self) -> dict[str, str]:
        """Signals that could not be measured, and why."""
        return self.record.results["left_out"]

    @cached_property
    def ranking(self) -> list[Score]:
        """Best first, and no model last."""
        rows = read_table(self.folder / "ranking.csv")
        return [Score(row["model"], *(_number(row[name]) for name in Score._fields[1:])) for row in rows]

    @cached_property
    def sweep(self) -> list[SweepRow]:
        """Empty for volumes."""
        return [
            SweepRow(row["model"], int(row["training_frames"]), *(_number(row[name]) for name in SweepRow._fields[2:]))
            for row in read_table(self.folder / "training_sizes.csv")
        ]

    @cached_property
    def errors_mm(self) -> dict[str, Array]:
        """Each model's mean error in each of the `test_frames`."""
        return _read_columns(self.folder / "errors.csv")[1]

    @property
    def sliding_region(self) -> Image | None:
        return self.fitted.space.sliding_region

    @cached_property
    def evaluation_mask(self) -> Image:
        return read_image(self.folder / "evaluation_mask.nrrd")

    @property
    def planning_shifts_mm(self) -> dict[str, list[float]]:
        """How far each structure moved from the planning scan to the reference frame, if one was given."""
        return self.record.results.get("planning_shifts_mm", {})

    @cached_property
    def planning_images(self) -> list[Image]:
        """The planning scan on the reference's grid, before and after its registration, if one was given."""
        return [read_image(self.folder / name) for name in PLANNING_FILES if (self.folder / name).exists()]

    @cached_property
    def focus_mm(self) -> Array:
        """Where to cut a volume: at the target's centre, or else amid what moves most."""
        if target := self.record.results["target"]:
            return self.reference.grid.points_mm(self.structures.mask(target).array).mean(axis=0)
        motion = self.heatmap(NO_MODEL)
        return np.median(motion.grid.points_mm(motion.array >= np.percentile(motion.array, 98)), axis=0)

    def heatmap(self, model: str | None = None) -> Image:
        """The RMSE over the test frames against our own registration, in mm on the reference; 0 outside the masks."""
        return read_image(heatmap_path(self.folder, self.fitted.models.index(self.fitted.model(model or self.model))))

    @cached_property
    def measured(self) -> SplineMotion:
        """As the registration finds it in each frame."""
        try:
            points_mm = np.load(self.folder / "measured.npy", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{self.folder} is damaged ({error}). Restore it, or fit it again.") from error
        return SplineMotion(self.reference, self.structures, self.times_s, self.fitted.space, points_mm.__getitem__)

    def jacobian(self, frame: int) -> Image:
        """That of the registration, for display. It lies on that frame, and is NaN outside the evaluation mask."""
        measured = self.measured.coarse()
        jacobian = measured.jacobian(frame)
        counts = self.evaluation_mask.at(jacobian.grid.points_mm() + measured.backward(frame).vectors_mm) > 0.5
        return Image(np.where(counts, jacobian.array, np.nan).astype(np.float32), jacobian.grid)


def heatmap_path(folder: Path, rank: int) -> Path:
    return folder / "heatmaps" / f"rmse_{rank:02}.nrrd"


def write_columns(path: Path, frames: Sequence[int] | Array, times_s: Array, columns: Mapping[str, Array]) -> None:
    rows = zip(map(int, frames), times_s, *columns.values(), strict=True)
    write_table(path, ("frame", "time_s", *columns), rows)


def _read_columns(path: Path) -> tuple[Array, dict[str, Array]]:
    """The times, and the columns after them."""
    rows = read_table(path)
    columns = {name: np.array([_number(row[name]) for row in rows]) for name in list(rows[0])[1:]}
    return columns.pop("time_s"), columns


def _number(cell: str) -> float:
    return float(cell) if cell else math.nan
