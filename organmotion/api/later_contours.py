"""What callers may pass as their own contours on the frames of a later cine."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from organmotion.api.cines import CineLike, as_cines
from organmotion.core.checks import check_count
from organmotion.core.cine import Cine, off_plane_mm, upright
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.io.notes import Warn
from organmotion.io.segmentations import StructuresLike, as_structures
from organmotion.surrogate.result import SurrogateModel

LaterContours: TypeAlias = CineLike | Mapping[int, StructuresLike]
_Drawn: TypeAlias = list[tuple[int, dict[str, Image]]]


def as_later_contours(contours: LaterContours, run: SurrogateModel, cine: Cine, warn: Warn) -> _Drawn:
    """Each frame that was drawn on, with its upright masks by structure.

    `contours` is {frame: segmentation}, whose segments are matched by name, or a cine of the target's masks.
    """
    names = [segment.name for segment in run.structures]
    if not names:
        raise InputError("The model has no contours to score. Fit it with a `segmentation`.")
    modelled = run.fitted.space.grid
    is_in_cine = run.is_3d or off_plane_mm(cine.grid, modelled) <= max(modelled.spacing_mm[2] / 2, 1)
    grid = upright(cine.frame(0)).grid if is_in_cine else modelled

    def masks_by_frame() -> Iterator[tuple[int, dict[str, Image]]]:
        if not isinstance(contours, Mapping):
            labels = as_cines(contours, 1, warn=warn)[0]
            if len(labels) != len(cine):
                raise InputError(
                    f"The `contours` have {len(labels)} frames, and the cine {len(cine)}. Give a mask for each frame, "
                    "empty where you drew none, or name the frame that a segmentation is drawn on."
                )
            if run.target is None:
                raise InputError("A cine of masks is the target's, and the model has none. Fit it with a `target`.")
            for frame, mask in enumerate(labels.frames):
                yield frame, {run.target: Image(mask != 0, labels.grid).on(grid, nearest=True)}
            return
        for frame, segmentation in contours.items():
            check_count("The frame of the later contours", frame, 0, len(cine) - 1)
            drawn = as_structures(segmentation, grid, warn=warn)
            masks = {segment.name: drawn.mask(segment) for segment in drawn if segment.name in names}
            if not masks and len(drawn.segments) == 1 and run.target:
                masks = {run.target: drawn.mask(drawn.segments[0])}
            if not masks:
                raise InputError(f"No contour of frame {frame} is named like one of the model's: {', '.join(names)}.")
            yield int(frame), masks

    present = ((frame, {name: m for name, m in masks.items() if m.array.any()}) for frame, masks in masks_by_frame())
    return [(frame, masks) for frame, masks in present if masks]
