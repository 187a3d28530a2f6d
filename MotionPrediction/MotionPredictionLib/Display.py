"""The part of the logic that keeps results in the scene, and chooses what the views show."""

from pathlib import Path
from typing import Any, ClassVar

import slicer
from slicer.i18n import tr as _

from MotionPredictionLib import Cine, Contours, Phases, Radial, Route
from MotionPredictionLib.Anatomy import BREATHING, CHECKS, PLANNING, REFERENCE, SLOW, ScanNodes
from MotionPredictionLib.Drift import DriftRoute
from MotionPredictionLib.Live import LIVE, LiveSession
from MotionPredictionLib.Playback import BACKDROPS, ForecastMotion, ForecastPlayer
from MotionPredictionLib.Route import CINE, DRIFT, PHASES, RADIAL, TRACE
from MotionPredictionLib.Scores import ERROR, METHODS, Scores
from MotionPredictionLib.TimedScans import refuse
from MotionPredictionLib.Trace import TraceRoute
from organmotion.api.job import as_result
from organmotion.core.checks import check_choice
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.panels.logic import ASIDE, MOTION, SEQUENCE, MotionLogic
from organmotion.panels.propagation import RUN, Carried
from organmotion.prediction.result import Prediction
from organmotion.runs.record import content_hash
from organmotion.runs.result import load_run
from organmotion.scene import meshes, views
from organmotion.scene.propagation import VIEWS
from organmotion.scene.space import Node
from organmotion.scene.volumes import image_of
from organmotion.scene.waiting import in_background, waiting

Nodes = dict[str, Node]

_CONTOURS_SHOWN = {
    **dict.fromkeys((REFERENCE, BREATHING, SLOW, "carriedOverlay"), "segmentation"),
    PLANNING: "planningSegmentation",
}


class Display(MotionLogic):
    title = _("Forecast")
    derived_runs = ("reconstruction", "carried", "model", RUN)
    defaults: ClassVar = {
        **Route.DEFAULTS,
        **Cine.DEFAULTS,
        **Radial.DEFAULTS,
        **Phases.DEFAULTS,
        **Contours.DEFAULTS,
        "view": REFERENCE,
        "showMeasured": True,
        "backdrop": "newest",
        "method": "forecast",
        "axis": "z",
        **dict.fromkeys(("headline", "gateSummary", "summary"), ""),
    }

    def __init__(self) -> None:
        super().__init__()
        self.player = ForecastPlayer(self.player.group, self._show_if_hidden)
        self.contours, self.anatomy = Contours.Contours(self.state), ScanNodes(self.state)
        self.scores, self.live, self.layout = Scores(self.state), LiveSession(self.state), views.CineLayout(self.state)
        parts = self.state, self.contours, self.anatomy
        self.radial, self.phases = Radial.RadialRoute(*parts), Phases.PhaseRoute(*parts, "laterScan")
        self.drift = DriftRoute(*parts, "driftScan")
        self.cine, self.trace = Cine.CineRoute(*parts), TraceRoute(*parts)
        self.analysis = Carried(self, _("4D scan"))
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.StartCloseEvent, self.layout.restore)

    def cleanup(self) -> None:
        self.analysis.cleanup()
        super().cleanup()

    @property
    def route(self) -> Route.Route:
        """The one that the panel shows."""
        routes = {CINE: self.cine, PHASES: self.phases, TRACE: self.trace, RADIAL: self.radial, DRIFT: self.drift}
        return routes[self.state["source"]]

    @property
    def replay(self) -> ForecastMotion | None:
        """The forecasts on show. Its `run` holds their centroids, intervals, flags and gate."""
        motion = self.motion
        return motion if isinstance(motion, ForecastMotion) else None

    def goToTime(self, timeS: float) -> None:
        """Show the forecast of the moment that is nearest."""
        self.require_run()
        self.player.go_to_time(timeS)

    def showError(self, method: str = "forecast") -> None:
        """Show the heatmap of "forecast", "hold-last" or "none"."""
        check_choice("method", method, METHODS)
        self.state["method"] = method
        self.show(ERROR)

    def showBackdrop(self, backdrop: str) -> None:
        """In the cine's plane, show the "forecast" image, the "newest" frame, or the "later" one that was forecast."""
        check_choice("backdrop", backdrop, BACKDROPS)
        self.state["backdrop"] = backdrop
        self.show(MOTION)
        if replay := self.replay:
            self.player.draw(replay, self.player.state)

    def viewProblem(self, view: str) -> str:
        """Why a view cannot be shown, or empty."""
        if view in CHECKS:
            gone = _("There is no registration to check: it has not been made, or its folder has gone.")
            key = CHECKS[view][0]
            return "" if self.folder_of(key) and (key != "run" or (self.replay and self.replay.hasScans)) else gone
        if view in (BREATHING, SLOW):
            return "" if self.anatomy.series[view]["browser"] else _("Reconstruct a free-breathing scan first.")
        if view in (MOTION, ERROR):
            return "" if self.player.group["browser"] else _("Predict first.")
        if view == LIVE:
            return "" if self.live.group["image"] else _("Start a live session first.")
        if view == PLANNING:
            return "" if self.state.node("planningVolume") else _("Choose a planning scan.")
        return "" if view != REFERENCE or self.route.reference else self.route.referenceProblem()

    def show(self, view: str) -> None:
        check_choice(
            "view", view, (REFERENCE, BREATHING, SLOW, PLANNING, *CHECKS, MOTION, ERROR, LIVE, SEQUENCE, *VIEWS)
        )
        refuse(self.viewProblem(view))
        super().show(view)

    def open_motion(self, run: Path) -> ForecastMotion:
        return in_background(ForecastMotion, as_result(run, Prediction, _("the folder of a prediction")))

    def arrange(self, view: str) -> None:
        state, anatomy, group = self.state, self.anatomy, self.player.group
        anatomy.arrange(view)
        if view in CHECKS and (run := self.folder_of(CHECKS[view][0])):
            with waiting(_("Reading the registration")):
                anatomy.showCheck(view, load_run(run), self.route.reference)
        self.scores.arrange(view)
        self.live.arrange(view)
        super().arrange(view)
        group.set_visible("measured", view == MOTION and state["showContours"] and state["showMeasured"])
        group.set_visible("gate", view == MOTION and state["showContours"])
        self.contours.show(_CONTOURS_SHOWN.get(view))
        if view in (REFERENCE, PLANNING):
            views.show_in_slices(self.route.reference if view == REFERENCE else state.node("planningVolume"))
        if view == MOTION and group["browser"]:
            views.show_in_slices(group["image"], None if state["backdrop"] == "forecast" else group["cine"], opacity=1)
        if view != ASIDE and state["source"] == CINE and anatomy.reference:
            self.layout.face(image_of(anatomy.reference))
        else:
            self.layout.restore()
        self.analysis.arrange(view)

    def _showReference(self) -> None:
        self.show(REFERENCE)
        views.fit_slices()

    def _play(self, folder: Path, fingerprint: list[Any] | None) -> Nodes:
        replay, like = self.open_motion(folder), self.route.reference if fingerprint else None
        with views.one_render(), self.state.batch():
            if replay.run.is_drift_alone:
                self._forgetOtherScan(voxelHash(replay.reference))
            self.scores.load(replay, like)
            self.layout.restore()  # so that a cine's plane is faced anew
            self.show_motion(folder, like=like, opened=replay)
            self.state["predicted"] = fingerprint
            views.fit_slices()
            views.jump_slices(replay.focusMm)
            views.look_at(meshes.vertices_mm(self.scores.heatmaps.surface.GetPolyData()), margin_mm=15)
        heatmaps = {method: self.scores.heatmaps.volumes[title] for method, title in METHODS.items()}
        return {**self.player.group.nodes(), "table": self.scores.group["table"], **heatmaps}

    def _forgetOtherScan(self, scanHash: str) -> bool:
        """Remove the results of any other scan from the scene. Returns whether the scan is new."""
        if isOther := self.state["scanHash"] != scanHash:
            self._forgetForecasts()
            self.anatomy.clear()
            self.analysis.cleanup()
            self.analysis.scene.clear()
            for name in (*self.derived_runs, "reconstructed", "trained", "carryWarnings", "phasesLoaded", "cineLoaded"):
                self.state.reset(name)
            self.state["scanHash"] = scanHash
        return isOther

    def _forgetForecasts(self) -> None:
        self.player.detach()
        for group in (self.player.group, self.scores.group, self.live.group, self.anatomy.checks):
            group.clear()
        for name in ("run", "predicted", "headline", "gateSummary", "summary"):
            self.state.reset(name)


def voxelHash(image: Image) -> str:
    return in_background(content_hash, Grid(image.grid.size), image.array)
