"""The route from timed 3D scans to a forecast of drift alone."""

from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from MotionPredictionLib.Route import Route
from organmotion.prediction.settings import DriftSettings
from organmotion.scene.space import Node


class DriftRoute(Route):
    @property
    def reference(self) -> Node:
        return next(iter(self.scans.volumes.values()), None)

    def followReference(self) -> None:
        """The contours and the dose belong to the earliest scan, so they are cleared when another takes its place."""
        state, key = self.state, self.reference and self.reference.GetID()
        if state["driftReference"] != key:
            with state.batch():
                if state["driftReference"] and self.contours.segmentation:
                    self.forget()
                state["driftReference"] = key

    def referenceProblem(self) -> str:
        return "" if self.reference else _("Add the 3D scans, or load the sample.")

    def replayProblem(self) -> str:
        timesS = list(self.scans.volumes)
        if len(timesS) < 2:
            return self.referenceProblem() or _("Add another scan. Three or more give a line to extrapolate.")
        if self.state["untilS"] and self.state["untilS"] < timesS[-1]:
            return _("The forecasts must reach the last scan. Change “Replay”, under Advanced.")
        return self.contours.problem()

    def replayOptions(self) -> list[str]:
        return self.pathOptions("dose") + self.options(DriftSettings, "margin_mm", "allowed_outside_percent", "until_s")

    def replayArguments(self, inputs: Path) -> list[str]:
        return super().replayArguments(inputs) + self.contours.options(self.grid(), inputs)

    def replayFingerprint(self) -> list[Any]:
        return [*super().replayFingerprint(), self.contours.fingerprint(self.grid()) if self.reference else []]
