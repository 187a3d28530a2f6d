"""The route from a trace alone."""

from pathlib import Path

from slicer.i18n import tr as _

from MotionPredictionLib.Route import Route
from organmotion.prediction.settings import TraceSettings


class TraceRoute(Route):
    @property
    def reference(self) -> None:
        return None

    def referenceProblem(self) -> str:
        return _("A trace alone has no image.")

    def trainProblem(self) -> str:
        return _("A trace alone needs no model. Press Predict.")

    @property
    def recording(self) -> Path | None:
        return self.path("trace")

    def replayProblem(self) -> str:
        return "" if self.recording else _("Choose a trace, or load the sample.")

    def replayOptions(self) -> list[str]:
        untilS = self.state["trainUntilS"] or None
        return [str(self.recording), *self.options(TraceSettings, "inhale", "horizon_s", until_s=untilS)]
