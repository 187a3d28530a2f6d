"""Each organ's centerline and surface, fitted in Slicer's own process so that they follow the mouse."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from slicer.i18n import tr as _

from DigitalTwinGILib.Design import ORGAN_TITLES, Design
from organmotion.anatomy.gi_organs import KINDS
from organmotion.core.errors import InputError, OrganMotionError
from organmotion.scene import meshes, views
from organmotion.scene.colours import segment_colour
from organmotion.scene.segmentations import mask_of, segment_names, segment_version
from organmotion.scene.volumes import image_of
from organmotion.scene.waiting import in_background
from organmotion.twin.fractions import Fraction

if TYPE_CHECKING:
    from organmotion.twin.geometry.lumen import Lumen
    from organmotion.twin.geometry.tract import Tract

_WIRE_RADIUS_MM = 1.2
_ENDS = {
    "stomach": (_("fundus"), _("pylorus")),
    "duodenum": (_("pylorus"), _("jejunum")),
    "colon": (_("caecum"), _("rectum")),
}


class Preview:
    """After `update`, each chosen organ is in `tracts` or in `problems`. Only what has changed is fitted again."""

    def __init__(self, design: Design) -> None:
        self._design, self._group = design, design.group
        self.tracts: dict[str, Tract] = {}
        self.problems: dict[str, str] = {}
        self.warnings: dict[str, list[str]] = {}
        self._lumens: dict[str, tuple[Any, Lumen]] = {}
        self._fittedTo: dict[str, Any] = {}
        self._fraction: Fraction | None = None

    def isStale(self) -> bool:
        return any(self._inputs(kind) != self._fittedTo.get(kind) for kind in KINDS)

    def update(self) -> None:
        with views.one_render(), self._design.state.batch():
            for kind in KINDS:
                if self._inputs(kind) != self._fittedTo.get(kind):
                    self._refit(kind)

    def fingerprint(self) -> str:
        """A text that changes with the settings and the organs' shapes, and not when a scene is saved and loaded."""
        lumens = [tract.lumen for _kind, tract in sorted(self.tracts.items())]
        shapes = [(len(each.voxels), (np.round(each.points_mm.mean(axis=0), 1) + 0.0).tolist()) for each in lumens]
        return repr((asdict(self._design.settings()), str(self._design.breathingSource), shapes))

    def followFraction(self) -> None:
        """Give the surfaces the filling and shifts of the fraction that is chosen."""
        fractions = self._design.fractions()
        fraction = fractions[self._design.shownFraction()] if fractions else None
        if fraction != self._fraction:
            self._fraction = fraction
            self.animate(None)

    def animate(self, timeS: float | None) -> None:
        """Without a time, the waves are at rest."""
        with views.one_render():
            for kind, tract in self.tracts.items():
                if model := self._group[f"{kind}Surface"]:
                    model.SetAndObservePolyData(self._surface(kind, tract, timeS))

    def setVisible(self, visible: bool) -> None:
        for role in self._group.nodes():
            self._group.set_visible(role, visible)

    def frame(self) -> None:
        """Turn the views to the organs."""
        if lines := [tube.centerline_mm for tract in self.tracts.values() for tube in tract.tubes]:
            views.jump_slices(lines[0][len(lines[0]) // 2])
            views.look_at(np.concatenate(lines), margin_mm=15)

    def _inputs(self, kind: str) -> Any:
        """All that the fit depends on, or None for an organ that is not to move."""
        design = self._design
        if not design.volume or kind not in design.organs:
            return None
        shape = [design.value(f"{kind}.{name}") for name in ("sections", "smoothness_mm", "centerline")]
        return self._maskVersion(kind), design.pointsNode(kind), design.points(kind).tolist(), shape

    def _maskVersion(self, kind: str) -> Any:
        design = self._design
        data, parent = design.volume.GetImageData(), design.volume.GetParentTransformNode()
        place = data and data.GetExtent(), design.volume.GetOrigin(), parent and parent.GetTransformToWorldMTime()
        return design.volume, place, segment_version(design.segmentation, design.organs[kind])

    def _refit(self, kind: str) -> None:
        self.problems.pop(kind, None)
        self.warnings.pop(kind, None)
        tract = None
        if self._inputs(kind) is None:
            self._lumens.pop(kind, None)
        else:
            try:
                tract = self._fit(kind)
            except OrganMotionError as error:
                self.problems[kind] = str(error)
        self._fittedTo[kind] = self._inputs(kind)
        if tract:
            self.tracts[kind] = tract
            self._draw(kind, tract)
        else:
            self.tracts.pop(kind, None)
            self._group.remove(f"{kind}Surface")
            self._group.remove(f"{kind}Centerline")

    def _fit(self, kind: str) -> Tract:
        # Imported here because geomdl may not be installed yet.
        from organmotion.twin.geometry.route import propose_endpoints
        from organmotion.twin.geometry.tract import fit_tract

        design, lumen = self._design, self._lumen(kind)
        if not design.pointsNode(kind):
            design.setPoints(kind, in_background(propose_endpoints, lumen, kind))
        elif design.hasPointAfterEnd(kind):
            self._sortInViaPoint(kind)
        design.labelPoints(kind)
        if (placed := len(design.points(kind))) < 2:
            where = _("Click where the wave of the {0} {1}, near the {2}. Or press Propose.")
            raise InputError(where.format(kind, _("ends") if placed else _("starts"), _ENDS[kind][placed]))
        tract = in_background(fit_tract, lumen, design.organ(kind))
        self.warnings[kind] = in_background(list, tract.warnings(kind))
        return tract

    def _lumen(self, kind: str) -> Lumen:
        from organmotion.twin.geometry.lumen import Lumen

        design, version = self._design, self._maskVersion(kind)
        if kind not in self._lumens or self._lumens[kind][0] != version:
            segmentId = design.organs[kind]
            mask = mask_of(design.segmentation, segmentId, image_of(design.volume).grid)
            self._lumens[kind] = version, in_background(Lumen, mask, segment_names(design.segmentation)[segmentId])
        return self._lumens[kind][1]

    def _sortInViaPoint(self, kind: str) -> None:
        points = self._design.points(kind)
        place = len(points) - 2
        if tract := self.tracts.get(kind):
            arcsMm = tract.locate(points).arc_mm
            place = 1 + int(np.count_nonzero(arcsMm[1:-2] < arcsMm[-1]))
        self._design.setPoints(kind, np.insert(points[:-1], place, points[-1], axis=0))

    def _surface(self, kind: str, tract: Tract, timeS: float | None) -> Any:
        wave, fraction = self._design.wave(kind), self._fraction
        if timeS is None or not self._design.value("daily.peristalsis"):
            wave, timeS = replace(wave, amplitude_mm=0), 0
        timeS %= 3 * wave.cycle_s(tract.length_mm)  # a decay starts anew
        walls = tract.walls_at(wave, timeS, fraction.filling.get(kind, 1) if fraction else 1)
        if fraction:
            centreMm = next(iter(self.tracts.values())).lumen.points_mm.mean(axis=0)  # near enough the isocentre
            walls = [fraction.set_up(wall + fraction.shifts_mm.get(kind, 0), centreMm) for wall in walls]
        return meshes.joined(map(meshes.tube_mesh, walls))

    def _draw(self, kind: str, tract: Tract) -> None:
        surface = self._surface(kind, tract, None)
        arrows = meshes.joined(meshes.arrow_mesh(tube.centerline_mm, _WIRE_RADIUS_MM) for tube in tract.tubes)
        for part, name, mesh, colour, opacity in (
            ("Surface", _("{0} surface"), surface, segment_colour(kind), 0.5),
            ("Centerline", _("{0} centerline"), arrows, (1, 1, 1), 1),
        ):
            if model := self._group[kind + part]:
                model.SetAndObservePolyData(mesh)
                continue
            model = self._group.add(kind + part, meshes.MODEL, name.format(ORGAN_TITLES[kind]))
            display = meshes.set_mesh(model, mesh)
            display.SetColor(*colour)
            display.SetOpacity(opacity)
            display.SetAmbient(0.25 * opacity + 0.1)
            display.SetVisibility2D(True)
            display.SetSliceIntersectionThickness(2)
            display.SetVisibility(self._design.state["view"] == "preview")
