"""Segmenting a scan automatically."""

from contextlib import nullcontext

from organmotion.anatomy.total_segmentator import FILE_NAME, segment
from organmotion.api.inputs import ImageLike, as_image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike
from organmotion.io.segmentations import write_segmentation
from organmotion.runs.staging import new_result_folder


def segment_organs(
    image: ImageLike,
    out: PathLike | None = None,
    *,
    modality: str = "auto",
    resolution: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Structures:
    """Run TotalSegmentator, which must be installed, with its usage statistics off.

    `modality` is "ct" or "mr", by default as the voxels suggest. `resolution` is "fine" (1.5 mm) or "fast" (3 mm), by
    default fine only with a GPU. The result is also saved as totalsegmentator.seg.nrrd in any new folder `out`.
    """
    progress = progress or Progress()
    with new_result_folder(out, "segmentation", overwrite=overwrite) if out else nullcontext() as folder:
        structures = segment(as_image(image, warn=progress.warn), progress, modality, resolution)
        if folder:
            write_segmentation(structures, folder / FILE_NAME)
    return structures
