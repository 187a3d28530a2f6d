"""Segmenting a scan automatically."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from organmotion.anatomy.segmentation_settings import SegmentationSettings
from organmotion.anatomy.total_segmentator import FILE_NAME, segment
from organmotion.api.job import job
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import ImageLike, PathLike, as_image
from organmotion.io.segmentations import write_segmentation
from organmotion.runs.staging import new_result_folder


@job
def segment_organs(
    image: ImageLike,
    out: PathLike | None = None,
    *,
    settings: SegmentationSettings | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **keywords: Any,
) -> Structures:
    """Run TotalSegmentator, which must be installed, with its usage statistics off.

    The keywords `modality` and `resolution` are those of `SegmentationSettings`.
    With `out`, the structures are also saved in that new folder, as totalsegmentator.seg.nrrd.
    """
    chosen, progress = SegmentationSettings.of(settings, **keywords), progress or Progress()
    with new_result_folder(out, "segmentation", overwrite=overwrite) if out else nullcontext() as folder:
        structures = segment(as_image(image, warn=progress.warn), chosen, progress)
        if folder:
            write_segmentation(structures, folder / FILE_NAME)
    return structures
