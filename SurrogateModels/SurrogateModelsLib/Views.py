"""What the slice views show: the cine with its proposals, a fit, or a later cine."""

import numpy as np
import slicer

from organmotion.core.arrays import Array
from organmotion.core.image import Image
from organmotion.panels.logic import ASIDE, MOTION
from organmotion.scene import cines, meshes, views
from organmotion.scene.group import is_result
from organmotion.scene.playback import Player
from organmotion.scene.space import Node, array_and_grid, volume_matrix
from organmotion.scene.volumes import image_of
from SurrogateModelsLib.Inputs import Inputs
from SurrogateModelsLib.Proposals import Proposals

PREVIEW, REFERENCE, TRACKING = "preview", "reference", "tracking"
_MARGIN_MM = 30


class CineViews:
    def __init__(self, inputs: Inputs, proposals: Proposals, player: Player, tracker: Player) -> None:
        self._inputs, self._proposals, self._state = inputs, proposals, inputs.state
        self._player, self._tracker = player, tracker
        self.layout = views.CineLayout(self._state)

    def arrange(self, view: str) -> None:
        """Show the cine, proposals or tracking that belong to a view. Call it after arranging the fit's own nodes."""
        state, tracked = self._state, self._tracker.group
        self._player.group.set_visible("measured", view == MOTION and state["showContours"])
        tracked.set_visible("contours", view == TRACKING and state["showContours"])
        tracked.set_visible("forward", view == TRACKING and state["showGlyphs"])
        if view != TRACKING and tracked["browser"]:
            tracked["browser"].SetPlaybackActive(False)
        self.arrangeProposals(view)
        if view == ASIDE:
            self.layout.restore()
            return
        playing = tracked if view == TRACKING else self._player.group
        shown, browser = playing["image"], playing["browser"]
        if view in (PREVIEW, REFERENCE):
            if not (sequence := self._inputs.cine if view == PREVIEW else self._inputs.motionCine):
                return
            shown, browser = cines.make_playable(sequence), cines.browser_of(sequence)
            if view == REFERENCE:
                browser.SetPlaybackActive(False)
                cines.show_frame(sequence, state["referenceFrame"] or 0)
        if view in (PREVIEW, REFERENCE, TRACKING):
            views.show_in_slices(shown)
        if browser and view in (PREVIEW, REFERENCE, MOTION, TRACKING):
            slicer.modules.sequences.showSequenceBrowser(browser)
        if shown:
            self._face(shown)

    def arrangeProposals(self, view: str) -> None:
        """Show the points only on the surrogate cine, and the masks and contours only on the motion cine."""
        inputs = self._inputs
        shown = {PREVIEW: inputs.cine, REFERENCE: inputs.motionCine}.get(view)
        isMotion = shown is not None and shown is inputs.motionCine and not inputs.slices
        self._proposals.setVisible(points=shown is not None and shown is inputs.cine, masks=isMotion)
        if inputs.segmentation and (display := inputs.segmentation.GetDisplayNode()):
            display.SetVisibility(isMotion)  # it stands still, and would hide what moves

    def focus(self, pointMm: Array) -> None:
        """Bring the slice views to this point, now and whenever a volume is shown again."""
        self._state["focusMm"] = pointMm.tolist()
        views.jump_slices(pointMm)

    def _face(self, volume: Node) -> None:
        """Turn the views to the volume, but only if its grid is new, so that the user's own zoom and layout stay."""
        if is_result(volume):  # it may lie under the model's field, which must not count
            image = Image(*array_and_grid(volume.GetImageData(), volume_matrix(volume)))
        else:
            image = image_of(volume)
        if self.layout.face(image) and 1 not in image.grid.size:
            views.set_layout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
            surfaces = self._player.group["contours"] if volume is self._player.group["image"] else None
            if surfaces and surfaces.GetPolyData().GetNumberOfPoints():
                views.look_at(meshes.vertices_mm(surfaces.GetPolyData()), _MARGIN_MM)
            else:
                views.look_at(image.grid.corners_mm)
            if self._state["focusMm"] and image.grid.contains(self._state["focusMm"]):
                views.jump_slices(np.array(self._state["focusMm"]))
