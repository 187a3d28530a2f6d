"""The points, reference frame and masks: proposed from the cine, shown in the scene, and the user's to change."""

import zlib
from collections.abc import Mapping
from concurrent import futures
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from slicer.i18n import tr as _

from organmotion.core.arrays import Array
from organmotion.core.cine import normal_of
from organmotion.core.errors import NoTimingError, OrganMotionError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.panels.plot import Curve, Span
from organmotion.scene import cines, meshes
from organmotion.scene.group import Group
from organmotion.scene.markups import POINT_LIST, points_of, set_points
from organmotion.scene.segmentations import (
    SEGMENTATION,
    mask_of,
    segment_called,
    segment_names,
    segment_version,
    set_structures,
    show_as_outlines,
)
from organmotion.scene.space import Node
from organmotion.scene.waiting import in_background, waiting
from organmotion.signals.edges import edge_signal
from organmotion.surrogate.annotations import Annotations
from organmotion.surrogate.preprocessing import CineDataset, preprocess
from organmotion.surrogate.settings import SurrogateSettings
from SurrogateModelsLib.Inputs import VALUES, Inputs
from SurrogateModelsLib.Playback import addOutline
from SurrogateModelsLib.SignalPlot import KIND_COLOURS, KINDS, edgeCurves, externalCurves, frameSpans

SLIDING, EVALUATION = MASKS = ("Sliding region", "Evaluation mask")
_COLOURS = {**KIND_COLOURS, SLIDING: (1.0, 0.9, 0.2), EVALUATION: (0.85, 0.5, 1.0)}
_MOVED_MM = 0.01
_TURN_S = 0.03
_THREAD = futures.ThreadPoolExecutor(1)


class _Work(NamedTuple):
    version: tuple[Any, ...]
    future: "futures.Future[tuple[CineDataset, list[Curve]]]"
    knownMasks: set[str]
    progress: Progress


class Proposals:
    """What is proposed for the scene's cine. `update` computes `dataset`, or else says the `problem`.

    The reference frame is proposed once and then stays, since contours may be drawn on it.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._state = inputs, inputs.state
        self.group = Group(self._state, "proposals", _("Surrogate points and masks"))
        self.dataset: CineDataset | None = None
        self.problem = self.fingerprint = ""
        self.needsTiming = False
        self.warnings: list[str] = []
        self.curves: list[Curve] = []
        self.spans: list[Span] = []
        self._version: tuple[Any, ...] | None = None
        self._work: _Work | None = None

    def isStale(self) -> bool:
        return self._version != self._currentVersion()

    def update(self, *, wait: bool = True) -> None:
        """Make the proposals, in a thread. Without `wait`, that gets a short turn: call again while it `isStale`."""
        if not self.isStale():
            return
        try:
            if not self.isWorking():
                with self._state.batch():
                    self._begin()
            assert self._work
            if wait:
                with waiting(_("Finding the breathing")):
                    in_background(futures.wait, [self._work.future])
            elif not futures.wait([self._work.future], _TURN_S).done:  # a thread runs only while Python does
                return
            with self._state.batch():
                self._finish(self._work)
            self.problem, self.needsTiming = "", False
        except OrganMotionError as error:
            self.dataset, self.problem, self.needsTiming = None, str(error), isinstance(error, NoTimingError)
            self.warnings, self.curves, self.spans = [], [], []
        except BaseException:
            self.dataset, self._work, self._version = None, None, self._currentVersion()
            raise
        self._work, self._version = None, self._currentVersion()

    def isWorking(self) -> bool:
        """Whether the thread is working on the scene as it is now."""
        return self._work is not None and self._work.version == self._currentVersion()

    def sketch(self) -> list[Curve]:
        """The curves, with new ones for points that have just moved. It answers at once, unlike `update`."""
        curves = {curve.name: curve for curve in self.curves}
        for kind, pointMm in self._movedPoints().items():
            with suppress(OrganMotionError):  # `update` will say why
                cine, frame = self._inputs.read()[0], cines.shown_frame(self._inputs.cine)
                valuesMm = edge_signal(cine, kind, pointMm, frame, self._inputs.settings().window_mm(kind))
                curves[KINDS[kind]] = Curve(KINDS[kind], cine.times_s, valuesMm, _COLOURS[kind])
        return list(curves.values())

    def pointNode(self, kind: str) -> Node:
        if not (node := self.group[kind]):
            node = self.group.add(kind, POINT_LIST, _("{0} point").format(KINDS[kind]))
            node.SetControlPointLabelFormat(KINDS[kind])
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetSelectedColor(*_COLOURS[kind])
            node.GetDisplayNode().SetGlyphScale(1.8)
            node.GetDisplayNode().SetTextScale(2.2)
        return node

    def setPoint(self, kind: str, pointMm: Array, frame: int | None) -> None:
        """Move a point. `frame` is the one that the user placed it on, and None for a proposed point."""
        if not _isAt(points_of(node := self.pointNode(kind)), pointMm):
            set_points(node, pointMm)
        self._state["points"] = {**self._state["points"], kind: {"mm": np.ravel(pointMm).tolist(), "frame": frame}}

    def placedPoints(self) -> tuple[dict[str, Array], int | None]:
        """The points that the user placed, and their frame. Of two frames the diaphragm's counts: skin moves little."""
        points = self._state["points"]
        placed = {kind: points[kind] for kind in KINDS if kind in points and points[kind]["frame"] is not None}
        frame = next((point["frame"] for point in placed.values()), None)
        return {kind: np.array(point["mm"]) for kind, point in placed.items()}, frame

    def settings(self) -> SurrogateSettings:
        return self._inputs.settings().changed({"points_frame": self.placedPoints()[1]})

    def masks(self) -> dict[str, Image]:
        """The masks that are not empty, on the motion cine's grid."""
        node, grid = self.group["masks"], self._inputs.read()[1].grid
        found = {name: mask_of(node, key, grid) for name in MASKS if (key := segment_called(node, name))}
        return {name: mask for name, mask in found.items() if mask.array.any()}

    def editedMasks(self) -> dict[str, Image]:
        proposed = self._state["proposed"]
        return {name: mask for name, mask in self.masks().items() if _checksum(mask) != proposed.get(name)}

    def setMasks(self, masks: dict[str, Image]) -> None:
        """Replace these masks, and keep the others."""
        grid, masks = self._inputs.read()[1].grid, self.masks() | masks
        arrays = {name: masks[name].array if name in masks else np.zeros(grid.shape, bool) for name in MASKS}
        node = self.group["masks"] or self.group.add("masks", SEGMENTATION, _("Surrogate masks"))
        show_as_outlines(set_structures(node, Structures.from_masks(arrays.items(), grid)))
        for name in MASKS:
            node.GetSegmentation().GetSegment(name).SetColor(*_COLOURS[name])

    def takeUp(self, slidingRegion: Image | None) -> None:
        """Show the sliding region that the fit found like any other proposal, to be checked and edited."""
        if SLIDING not in self.masks():
            self._showProposed({SLIDING: slidingRegion})

    def clear(self) -> None:
        """Remove the proposals. Masks that the user has edited stay in the scene, as the user's own."""
        if (node := self.group["masks"]) and self._state["masksAreEdited"]:
            self.group.set_visible("masks", False)
            self.group.release("masks")
            node.SetName(_("Earlier surrogate masks"))
        self.group.clear()
        for name in ("points", "proposed", "masksAreEdited", "planes"):
            self._state.reset(name)

    def setVisible(self, *, points: bool, masks: bool) -> None:
        for role in self.group.nodes():
            self.group.set_visible(role, masks if role == "masks" else points)
        if (node := self.group["masks"]) and (key := segment_called(node, SLIDING)):
            node.GetDisplayNode().SetSegmentVisibility(key, self._inputs.value("sliding"))

    def _currentVersion(self) -> tuple[Any, ...]:
        inputs = self._inputs
        drawn = [
            (name, segment_version(node, key))
            for node in (self.group["masks"], inputs.segmentation)
            for key, name in segment_names(node).items()
        ]
        points = [points_of(node).tolist() for kind in KINDS if (node := self.group[kind])]
        scan = inputs.planningScan and (inputs.planningScan, cines.frame_uid(inputs.planningScan))
        return inputs.version(), inputs.slices, scan, drawn, points, [self._state[name] for name in VALUES]

    def _begin(self) -> None:
        inputs, state, progress = self._inputs, self._state, Progress()
        if self._work:
            self._work.future.cancel()
        surrogate, motion = inputs.read()
        planes = [cine.grid.corners_mm.tolist() for cine in (surrogate, motion)]
        if state["planes"] and not np.allclose(state["planes"], planes, atol=_MOVED_MM):
            self.clear()  # a transform has moved the cine from under the proposals
        state["planes"] = planes
        self._readPoints()
        edited = self.editedMasks()
        state["masksAreEdited"] = bool(edited)
        # Proposing the masks takes longest, so they are kept until one of their inputs changes.
        known = self.masks() if state["masksRestOn"] == self._basis(state["referenceFrame"]) else edited
        annotations = Annotations(self.placedPoints()[0], known.get(SLIDING), known.get(EVALUATION))
        settings = self.settings()

        def propose() -> tuple[CineDataset, list[Curve]]:
            dataset = preprocess(surrogate, motion, settings, annotations, progress)
            return dataset, edgeCurves(dataset)

        self._work = _Work(self._currentVersion(), _THREAD.submit(propose), set(known), progress)

    def _finish(self, work: _Work) -> None:
        (dataset, curves), state = work.future.result(), self._state
        if state["referenceFrame"] is None:
            state["referenceIsProposed"] = True
        state["referenceFrame"], state["masksRestOn"] = dataset.reference_frame, self._basis(dataset.reference_frame)
        proposed = dict(zip(MASKS, (dataset.sliding_region, dataset.evaluation_mask), strict=True))
        self._showProposed({name: mask for name, mask in proposed.items() if name not in work.knownMasks})
        self._showEdges(dataset)
        self.curves = curves + externalCurves(self._inputs.traces(work.progress), curves[0])
        self._inputs.checkSpaces(work.progress)
        self.spans, self.fingerprint = frameSpans(dataset, isNavigator=bool(self._inputs.slices)), self._fingerprint()
        self.dataset, self.warnings = dataset, work.progress.warnings

    def _showProposed(self, masks: Mapping[str, Image | None]) -> None:
        """Show these masks as proposals. One that is None is emptied."""
        grid, present = self._inputs.read()[1].grid, self.masks()
        empty = Image(np.zeros(grid.shape, bool), grid)
        shown = {name: (own or empty).on(grid, nearest=True) for name, own in masks.items() if own or name in present}
        if shown:
            self.setMasks(shown)
            self._state["proposed"] = self._state["proposed"] | {name: _checksum(mask) for name, mask in shown.items()}

    def _fingerprint(self) -> str:
        """A checksum of all the inputs of a fit. It must be the same after the scene has been saved and loaded."""
        inputs, masks = self._inputs, list(self.editedMasks().values())
        if structures := inputs.structures():
            masks += map(structures.mask, structures)
        frames = [zlib.crc32(cine.frames[:: 1 + len(cine) // 8].tobytes()) for cine in inputs.read()]
        values = [self._state[name] for name in VALUES if name != "points"] + [inputs.slices] * bool(inputs.slices)
        return repr([*frames, *map(_checksum, masks), bool(inputs.planningScan), self.placedPoints(), *values])

    def _basis(self, referenceFrame: int | None) -> list[Any]:
        return [referenceFrame, *(self._state[name] for name in ("intervalS", "excluded", "preset", "changes"))]

    def _placedNow(self) -> dict[str, Array]:
        found = {kind: points_of(node) for kind in KINDS if (node := self.group[kind])}
        return {kind: pointsMm for kind, pointsMm in found.items() if len(pointsMm)}

    def _movedPoints(self) -> dict[str, Array]:
        """The newest point of each kind, if the user has placed or moved it since it was last read."""
        before = self._state["points"]
        placed = self._placedNow().items()
        return {kind: now[-1] for kind, now in placed if kind not in before or not _isAt(now, before[kind]["mm"])}

    def _readPoints(self) -> None:
        """Note the scene's points. One that has moved belongs to the frame on show; a deleted one is proposed again."""
        for kind, pointMm in self._movedPoints().items():
            self.setPoint(kind, pointMm, cines.shown_frame(self._inputs.cine))
        self._state["points"] = {kind: self._state["points"][kind] for kind in self._placedNow()}

    def _showEdges(self, dataset: CineDataset) -> None:
        grid, placed = dataset.surrogate.grid, self.placedPoints()[0]
        for kind in KINDS:
            role = f"{kind}Window"
            if edge := dataset.edges.get(kind):
                window = self.group[role] or addOutline(self.group, role, f"{KINDS[kind]} window", _COLOURS[kind], 1)
                cornersMm = edge.corners_mm(grid)[[0, 1, 2, 3, 0]]
                window.SetAndObservePolyData(meshes.outline_mesh([cornersMm], normal_of(grid)))
            else:
                self.group.remove(role)
            if kind not in placed and edge:
                self.setPoint(kind, edge.point_mm, None)
            elif kind not in placed and kind in self._state["points"]:
                self.group.remove(kind)
                self._readPoints()


def _isAt(pointsMm: Array, pointMm: Any) -> bool:
    return len(pointsMm) == 1 and bool(np.abs(pointsMm - pointMm).max() < _MOVED_MM)


def _checksum(mask: Image) -> int:
    return zlib.crc32(np.packbits(mask.array != 0).data)
