"""The result of `propagate` in the scene: its motion, and maps of the current state over the reference."""

from collections.abc import Callable

import numpy as np
import slicer

from organmotion.core.arrays import bounding_box
from organmotion.core.image import Image
from organmotion.propagation.result import Propagation
from organmotion.scene import meshes, views
from organmotion.scene.group import Group
from organmotion.scene.heatmaps import Heatmaps, Scale, error_scale
from organmotion.scene.playback import Player
from organmotion.scene.registration_check import add_jacobian, add_overlay
from organmotion.scene.segmentations import SEGMENTATION, set_structures, show_as_outlines
from organmotion.scene.space import Node
from organmotion.scene.state import State
from organmotion.scene.volumes import SCALAR_VOLUME, set_dose, set_image, set_window
from organmotion.scene.waiting import in_background

MOTION, OVERLAY, RADIUS, JACOBIAN, DOSE, EQD2, MIP, MID_POSITION = VIEWS = tuple(
    f"carried {name}" for name in ("motion", "overlay", "radius", "jacobian", "dose", "eqd2", "mip", "mid-position")
)
OF_A_STATE = (MOTION, OVERLAY, RADIUS, JACOBIAN)
_TOPS_MM = (5, 20)


def views_of(run: Propagation) -> list[str]:
    files = {
        RADIUS: "checks/radius_000",
        DOSE: "accumulated_dose",
        EQD2: "accumulated_eqd2",
        MIP: "mip",
        MID_POSITION: "mip",
    }
    return [view for view in VIEWS if view not in files or f"{files[view]}.nrrd" in run.record.files]


class PropagationScene:
    """Only the map on show is in the scene. The accumulated dose stays there, for other modules to use."""

    def __init__(self, state: State, title: str, on_step: Callable[[], None]) -> None:
        self._state, self._title = state, title
        self.player = Player(Group(state, "carried", title), on_step)
        self.fixed = Group(state, "carriedFixed", f"{title}, on the reference")
        self._shown = Group(state, "carriedShown", f"{title}, on show")
        self._drawn: tuple[str, int, str] | None = None
        self._surface: meshes.Mesh = None

    def load(self, run: Propagation, like: Node = None) -> dict[str, Node]:
        """Replace all nodes by this run's. `like` is a volume whose grey window to use, unless the scan is of lung."""
        reference, structures, window = in_background(lambda: (run.reference, run.structures, run.window))
        self.clear()
        volume = set_image(self.fixed.add("reference", SCALAR_VOLUME, f"{self._title} reference"), reference, like=like)
        if window:
            set_window(volume, *window)
        self.player.show(run.preview, self._title, contours=run.leading, like=volume)
        if structures.segments:
            outlines = self.fixed.add("outlines", SEGMENTATION, f"{self._title} reference contours")
            show_as_outlines(set_structures(outlines, structures, run.leading)).SetVisibility3D(False)
        for role, name, dose in (("dose", "Accumulated dose", run.accumulated), ("eqd2", "Accumulated EQD2", run.eqd2)):
            if dose:
                set_dose(self.fixed.add(role, SCALAR_VOLUME, name), dose)
        if run.itv:
            show_as_outlines(set_structures(self.fixed.add("itv", SEGMENTATION, "ITV"), run.itv))
        return self.player.group.nodes() | self.fixed.nodes()

    def clear(self) -> None:
        for group in (self.player.group, self.fixed, self._shown):
            group.clear()
        self._drawn = self._surface = None

    def look(self, run: Propagation) -> None:
        """Turn the views to the target or the high dose."""
        views.fit_slices()
        views.jump_slices(run.focus_mm)
        views.look_at(run.focus_mm[None], 120)

    def arrange(self, view: str, run: Propagation | None) -> None:
        """Show one of `VIEWS`. Any other view hides all. Without the `run`, the map that was drawn last stays."""
        group = self.player.group
        group.set_visible("contours", view == MOTION and self._state["showContours"])
        group.set_visible("forward", view == MOTION and self._state["showGlyphs"])
        self.fixed.set_visible(
            "outlines", view in (OVERLAY, RADIUS, JACOBIAN, DOSE, EQD2) and self._state["showContours"]
        )
        self.fixed.set_visible("itv", view in (MOTION, MIP))
        if view not in OF_A_STATE and group["browser"]:
            group["browser"].SetPlaybackActive(False)
        if view in VIEWS and view != MOTION and run:
            wanted = (view, self.player.state * (view in OF_A_STATE), str(run.folder))
            if wanted != self._drawn or not self._shown.nodes():
                self._shown.clear()
                self._draw(view, run)
                self._drawn = wanted
        self._shown.set_visible("outlines", view == MID_POSITION)
        maps = Heatmaps(self._shown, "jacobian" if view == JACOBIAN else "map")
        over = maps.select(next(iter(maps.volumes), None) if view in VIEWS and view != MOTION else None)
        if view == MOTION:
            views.show_in_slices(group["image"])
        elif view in (MIP, MID_POSITION):
            views.show_in_slices(self._shown["scan"])
        elif view == OVERLAY:
            views.show_in_slices(self.fixed["reference"], self._shown["overlay"], opacity=1)
        elif view in VIEWS:
            views.show_in_slices(self.fixed["reference"], over, opacity=0.55)
        if view in OF_A_STATE and group["browser"]:
            slicer.modules.sequences.showSequenceBrowser(group["browser"])

    def _draw(self, view: str, run: Propagation) -> None:
        state, group, like = self.player.state, self._shown, self.fixed["reference"]
        name = f"{run.noun} {state}"
        if view == OVERLAY:
            registered = run.registered[state]
            seen = np.isfinite(registered.array)
            whole = Image(np.where(seen, registered.array, run.grey.array), registered.grid)
            add_overlay(group, name, run.grey, whole.crop(bounding_box(seen) or ()), like)
        elif view == JACOBIAN:
            add_jacobian(group, name, run.in_view(run.jacobians[state], state))
        elif view == RADIUS:
            radii = run.in_view(run.radii_mm[state], state)
            top_mm = float(np.clip(5 * np.ceil(np.nanmax([row.radius_mm for row in run.quality]) / 3), *_TOPS_MM))
            Heatmaps(group, "map").add(
                {name: radii}, "Error bar", "95% radius (mm)", error_scale(top_mm), self._mesh(run)
            )
        elif dose := {DOSE: run.accumulated, EQD2: run.eqd2}.get(view):
            top_gy, title = float(np.nanmax(dose.array)), "Dose" if view == DOSE else "EQD2"
            scale = Scale(0, top_gy, hidden_below=0.1 * top_gy)
            Heatmaps(group, "map").add({"accumulated": dose}, title, f"{title} (Gy)", scale, self._mesh(run))
        elif scan := (run.mip if view == MIP else run.mid_position):
            set_image(group.add("scan", SCALAR_VOLUME, "MIP" if view == MIP else "Mid-position scan"), scan, like=like)
            if view == MID_POSITION and (moved := run.mid_position_structures):
                outlines = group.add("outlines", SEGMENTATION, "Mid-position contours")
                show_as_outlines(set_structures(outlines, moved, run.leading))

    def _mesh(self, run: Propagation) -> meshes.Mesh:
        if self._surface is None and run.leading:
            self._surface = meshes.joined(meshes.mask_mesh(run.structures.mask(name)) for name in run.leading)
        return self._surface and meshes.joined([self._surface])
