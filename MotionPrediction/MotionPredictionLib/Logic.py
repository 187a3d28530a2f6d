"""All that the panel does, for the Python console too: slicer.util.getModuleLogic("MotionPrediction").

Training and predicting are here. `Preparation` has the steps before them, and `Display` what the views show.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from MotionPredictionLib.Anatomy import inScanSpace
from MotionPredictionLib.Display import Nodes, voxelHash
from MotionPredictionLib.Preparation import Preparation
from MotionPredictionLib.Route import PHASES, RADIAL
from MotionPredictionLib.TimedScans import refuse
from organmotion.api.job import as_result
from organmotion.core.checks import check_range
from organmotion.core.cine import DAY_S
from organmotion.core.grid import Grid
from organmotion.io.images import PathLike
from organmotion.panels.logic import Command
from organmotion.panels.settings import keep_settings
from organmotion.panels.worker import Job
from organmotion.prediction.settings import ForecastSettings
from organmotion.prediction.trained import CinePredictorModel, PredictorModel
from organmotion.scene import views
from organmotion.scene.space import Node
from organmotion.scene.waiting import in_background, waiting


class MotionPredictionLogic(Preparation):
    """An argument that is left out keeps the value that the panel shows; one that is given appears there."""

    def modelFingerprint(self, grid: Grid) -> list[Any]:
        return [*self.route.trainingFingerprint(), *self.contours.fingerprint(grid)]

    def train(self, *arguments: Any, wait: bool = True, **options: Any) -> Path | Job[Path]:
        """Train, after `configure` with the same arguments. It replaces the last model and its forecasts.

        Returns the model's folder.
        """
        self.configure(*arguments, **options)
        refuse(self.route.trainProblem())
        grid = self.route.grid()
        with waiting(_("Reading the contours")):
            fingerprint = self.modelFingerprint(grid)

        def prepare(inputs: Path) -> Command:
            return ["predict", "train", *self.route.trainingArguments(inputs), *self.contours.options(grid, inputs)]

        return self.run_job("prediction-model", prepare, lambda run: self._adoptModel(run, fingerprint), wait=wait)

    def openModel(self, folder: PathLike) -> Path:
        """Use a model that was trained earlier, here or by the command."""
        with waiting(_("Reading the model")):
            return self._adoptModel(Path(folder).absolute(), None)

    @property
    def trained(self) -> dict[str, Any] | None:
        """What is known of the model, if it is of the chosen source."""
        trained = self.state["trained"]
        return trained if trained and trained["source"] == self.state["source"] else None

    def predictProblem(self) -> str:
        if self.route is not self.drift:
            if not self.trained:
                return _("Train the model first.")
            if not self.folder_of("model"):
                return _("The model's folder has gone. Open it, or train again.")
        return self.route.replayProblem()

    def predict(
        self,
        later: PathLike | None = None,
        *,
        scans: Mapping[float, Node | PathLike] | None = None,
        fromS: float | None = None,
        untilS: float | None = None,
        wait: bool = True,
        **settings: Any,
    ) -> Nodes | Job[Nodes]:
        """Replay the rest of the recording or a `later` one, or forecast drift alone. Returns as `openPrediction`.

        `later=""` is the recording of step 1, `fromS=0` is where training ended, and `untilS=0` is the end. `scans`
        give drift to a model from a 4D scan: 3D volumes or files, by their time on the recording's clock. The
        `settings` are those of `ForecastSettings`, spelt as `marginMm`.
        """
        route = self.route
        for name, value in (("fromS", fromS), ("untilS", untilS)):
            check_range(name, value or 0, 0, DAY_S)
        if scans is not None and route is not self.phases:
            refuse(_("Only a model from a 4D scan takes scans here. See loadScans."))
        keep_settings(self.state, ForecastSettings, **settings)
        if scans is not None:
            route.scans.replace(scans)
        self._set(fromS=fromS, untilS=untilS, later=later)
        if route is self.drift:
            self.drift.followReference()
        refuse(self.predictProblem())
        if route is self.radial:
            self.radial.requireReplayReader()
        fingerprint = route.replayFingerprint()

        def prepare(inputs: Path) -> Command:
            start = ["drift"] if route is self.drift else ["run", str(self.folder_of("model"))]
            return ["predict", *start, *route.replayArguments(inputs)]

        return self.run_job("prediction", prepare, lambda run: self._play(run, fingerprint), wait=wait)

    def openPrediction(self, folder: PathLike) -> Nodes:
        """Show the forecasts of a run folder.

        Returns `image`, `contours`, `measured`, `gate`, `forward`, `backward`, `browser` and `table`, and an RMSE
        volume for each of "forecast", "hold-last" and "none".
        """
        with waiting(_("Reading the forecasts")):
            return self._play(Path(folder).absolute(), None)

    def _adoptModel(self, folder: Path, fingerprint: list[Any] | None) -> Path:
        run = as_result(folder, PredictorModel, _("the folder of a trained model"))
        reference, rawHash = inScanSpace(in_background(lambda: run.reference), run), run.input_hashes.get("raw")
        source, notes = RADIAL, [_("Trained on the first {0:.0f} s.").format(run.trained_until_s)]
        if isinstance(run, CinePredictorModel):
            source, notes = PHASES, [*notes, run.set_up]
        with views.one_render(), self.state.batch():
            self.setSource(source)
            self._forgetOtherScan(rawHash or voxelHash(reference))
            self._forgetForecasts()
            self.anatomy.setReference(reference)
            self.remember("model", folder)
            self.state["trained"] = {"source": source, "fingerprint": fingerprint, "notes": notes + run.warnings}
            self._showReference()
        return folder
