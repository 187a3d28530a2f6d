"""Play the forecasts at the scan's own speed, beside the measured contours and the gate."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage
from slicer.i18n import tr as _

from organmotion.core.arrays import Array
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.motion import Motion
from organmotion.panels.plot import GREEN, RED
from organmotion.prediction.settings import GateSettings, PredictorSettings
from organmotion.scene import meshes
from organmotion.scene.group import Group
from organmotion.scene.playback import Player
from organmotion.scene.segmentations import SEGMENTATION
from organmotion.scene.space import Node
from organmotion.scene.transforms import TRANSFORM, set_forward
from organmotion.scene.volumes import SCALAR_VOLUME, set_image, set_voxels

if TYPE_CHECKING:
    from organmotion.prediction.result import Prediction

BACKDROPS = {"forecast": _("Forecast image"), "newest": _("Cine: newest frame"), "later": _("Cine: frame forecast")}
_GLYPH_SPACING_MM = 16.0
_DRIFT_FPS = 10
_MOST_DRAWN = 12
_WHITE = (1.0, 1.0, 1.0)
_LIVER_OPACITY, _MEASURED_OPACITY, _GATE_OPACITY = 0.3, 0.2, 0.3


class ForecastMotion(Motion):
    """A prediction's DVFs for display, with the run that they come from.

    A DVF means nothing in air, so no arrows are drawn outside the body.
    """

    def __init__(self, run: "Prediction") -> None:
        self.run, self.measured, self._forecast = run, run.measured_preview, run.preview
        self.reference, self.structures, self.times_s = run.reference, run.structures, run.times_s
        self.flags = run.flags
        self.isFlagged = run.is_flagged
        self.cine = run.cine
        self.hasScans = bool(len(run.scan_times_s))
        self.measuredUntilS = run.scan_times_s[-1] if run.is_drift_alone else np.inf
        coarse = run.body.on(self._forecast.forward(0).grid, outside=1).array > 0
        self._nearBody = ndimage.binary_dilation(coarse, np.ones((3, 3, 3)))[..., None].repeat(3, axis=3)

    def forward(self, state: int) -> Field:
        field = self._forecast.forward(state)
        return Field(field.vectors_mm * self._nearBody, field.grid)

    def backward(self, state: int) -> Field:
        return self._forecast.backward(state)

    @property
    def drawn(self) -> list[str]:
        return drawnStructures(self.run.training, self.run.names)

    @property
    def mainStructure(self) -> str:
        """The structure to look at first: the target, or where nothing breathes, the one that drifts most."""
        if not self.run.is_drift_alone:
            return self.drawn[0]
        return max(self.drawn, key=lambda name: np.linalg.norm(np.ptp(self.run.centroids_mm(name), axis=0)))

    @property
    def focusMm(self) -> Array:
        """The main structure's usual place, or the nearest point to it in the cine's planes."""
        centreMm = self.run.centroids_mm(self.mainStructure).mean(axis=0)
        for plane in self.run.planes[::-1]:
            centreMm = plane.to_mm(plane.to_index(centreMm) * (1, 1, 0))
        return centreMm

    @property
    def intervalS(self) -> float:
        return float(np.median(np.diff(self.times_s))) if len(self) > 1 else 1.0


class ForecastPlayer(Player):
    """Beside the forecast's nodes, the group holds the `measured` contours, the `gate` and a frame of the `cine`."""

    def show(self, motion: Motion, name: str, *, contours: Collection[str] | None = None, like: Node = None) -> None:
        assert isinstance(motion, ForecastMotion)
        super().show(motion, name, contours=motion.drawn, like=like)
        self.group["browser"].SetPlaybackRateFps(_DRIFT_FPS if motion.run.is_drift_alone else 1 / motion.intervalS)
        self.group["forward"].GetDisplayNode().SetGlyphSpacingMm(_GLYPH_SPACING_MM)  # a breath is longer than a wave

    def add_contours(self, motion: Motion, name: str, contours: Collection[str] | None) -> Array:
        assert isinstance(motion, ForecastMotion)
        anchorsMm = super().add_contours(motion, name, contours)
        forecast, liver = self.group["contours"], motion.run.training.liver
        if liver:
            forecast.GetDisplayNode().SetSegmentOpacity3D(liver, _LIVER_OPACITY)
        forecast.GetDisplayNode().SetSliceIntersectionThickness(3)
        field = self.group.add("measuredField", TRANSFORM, _("Measured forward DVF"))
        measured = self.group.add("measured", SEGMENTATION, _("Measured contours"))
        measured.GetSegmentation().DeepCopy(forecast.GetSegmentation())
        for key in motion.drawn:
            measured.GetSegmentation().GetSegment(key).SetColor(*_WHITE)
        measured.CreateDefaultDisplayNodes()
        display = measured.GetDisplayNode()
        display.SetPreferredDisplayRepresentationName2D(
            forecast.GetDisplayNode().GetPreferredDisplayRepresentationName2D()
        )
        display.SetVisibility2DFill(False)
        display.SetOpacity3D(_MEASURED_OPACITY)
        measured.SetAndObserveTransformNodeID(field.GetID())
        if motion.cine:
            set_image(self.group.add("cine", SCALAR_VOLUME, _("Cine frame")), motion.cine.frame(0))
        if target := motion.run.training.target:
            addGate(self.group, motion.structures.mask(target), motion.run.settings)
        return anchorsMm

    def draw(self, motion: Motion, state: int) -> None:
        assert isinstance(motion, ForecastMotion)
        super().draw(motion, state)
        if field := self.group["measuredField"]:
            set_forward(field, motion.measured.forward(state))
        if (frame := self.group["cine"]) and (cine := motion.cine):
            timesS = motion.times_s if self.group.state["backdrop"] == "later" else motion.run.issued_s
            set_voxels(frame, cine.frames[abs(cine.times_s - timesS[state]).argmin()], cine.grid)
        showGate(self.group, motion.run.gate_open[state])


def drawnStructures(roles: PredictorSettings, names: list[str]) -> list[str]:
    """The structures that have a role, the target first. If the user gave none a role, the first few."""
    others = roles.gi if roles.target or roles.gi else names[:_MOST_DRAWN]
    return [name for name in dict.fromkeys((roles.target, roles.liver, *others)) if name]


def addGate(group: Group, target: Image, settings: GateSettings) -> None:
    from organmotion.prediction.gating import Gate

    beyondMm = Gate(target, settings).beyond_mm
    if (grid := beyondMm.grid).size[2] == 1:  # one slice has no isosurface, and three give a wall across the plane
        thick = replace(grid, size=(*grid.size[:2], 3), origin_mm=tuple(grid.to_mm((0, 0, -1))))
        beyondMm = Image(beyondMm.array.repeat(3, axis=0), thick)
    display = meshes.set_mesh(group.add("gate", meshes.MODEL, _("Gate boundary")), meshes.level_mesh(beyondMm, 0))
    display.SetOpacity(_GATE_OPACITY)
    display.SetVisibility2D(True)
    display.SetSliceIntersectionThickness(2)


def showGate(group: Group, isOpen: bool) -> None:
    if gate := group["gate"]:
        gate.GetDisplayNode().SetColor(*(GREEN if isOpen else RED))
