"""The one segmentation in a DICOM file or folder, and reading an RTSTRUCT."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError
from organmotion.core.grid import MAX_VOXELS, Grid
from organmotion.core.planar_contours import filled, has_area
from organmotion.core.structures import Structures, check_segment_count
from organmotion.io.dicom.neighbours import beside
from organmotion.io.dicom.scan import objects_in, only_one, path_of, read_whole, reading
from organmotion.io.dicom.segments import check_same_series, cited_series, read_segments
from organmotion.io.dicom.series import group_series
from organmotion.io.dicom.signature import check_same_frame
from organmotion.io.notes import Warn

MODALITIES = ("RTSTRUCT", "SEG")
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")


def read_dicom_segmentation(path: Path, grid: Grid | None, warn: Warn) -> Structures:
    """The structures of the RTSTRUCT at `path`, or else those of the SEG."""
    found = objects_in(path, MODALITIES)
    if not (sets := [dataset for dataset in found if dataset.Modality == "RTSTRUCT"]):
        return read_segments(read_whole(only_one(found, path)), grid, warn)
    if len(sets) < len(found):
        warn(f"The RTSTRUCT is read, and not the {len(found) - len(sets)} SEG file(s) beside it.")
    return read_structure_set(read_whole(only_one(sets, path)), grid, warn)


def read_structure_set(dataset: Dataset, grid: Grid | None, warn: Warn) -> Structures:
    """The structures on `grid`, or on that of their series beside the file. A structure's label is its ROI number.

    An ROI that cannot be read is left out with a note, unless no other is left.
    """
    with reading(path_of(dataset)):
        grid = grid or _grid_beside(dataset)
        rois, items = defaultdict[int, list[Dataset]](list), defaultdict[int, list[Dataset]](list)
        for roi in dataset.StructureSetROISequence:
            rois[int(roi.ROINumber)].append(roi)
        for item in dataset.ROIContourSequence:
            items[int(item.ReferencedROINumber)].append(item)
        check_segment_count(len(numbers := list(rois | items)))
        kept, bare, faults = list[int](), list[str](), dict[str, str]()

        def masks() -> Iterator[tuple[str, Mask]]:
            for number in numbers:
                names = dict.fromkeys(str(roi.get("ROIName") or number) for roi in rois[number])
                name = " / ".join(names) or str(number)
                try:
                    mask = _mask(rois[number], items[number], grid, partial(_about, name, warn))
                except InputError as error:
                    faults[name] = str(error)
                    continue
                if mask is None:
                    bare.append(name)
                else:
                    kept.append(number)
                    yield name, mask

        structures = Structures.from_masks(masks(), grid)
        if not kept:
            reason = next((f"{name}: {fault}" for name, fault in faults.items()), None)
            raise InputError(reason or "It has no closed contour. Export the structure set with its organs.")
        check_same_series(dataset, grid, (points[0] for n in kept for points in _outlines_mm(items[n])), warn)
        if not any(layer.any() for layer in structures.layers):
            raise InputError("None of its contours lies in the image. Give the image that it was drawn on.")
        if bare:
            warn(f"These structures enclose nothing and are left out: {', '.join(bare)}.")
        for name, fault in faults.items():
            warn(f"{name} is left out. {fault}")
        coloured = (replace(one, colour=_colour(items[n][0])) for one, n in zip(structures, kept, strict=True))
        structures = replace(structures, segments=tuple(coloured))
        # 0 is the background of a label map, so a set that counts from 0 keeps the order of its list.
        return structures.relabelled(kept) if min(kept) > 0 else structures


def frame_of_structure_set(dataset: Dataset) -> str:
    rois = dataset.get("StructureSetROISequence") or [Dataset()]
    return str(rois[0].get("ReferencedFrameOfReferenceUID") or "")


def _mask(rois: list[Dataset], items: list[Dataset], grid: Grid, warn: Warn) -> Mask | None:
    """The mask of one ROI number, or None if its contours enclose nothing."""
    if len({str(roi.get("ROIName")) for roi in rois}) > 1:
        raise InputError("These structures share one ROI number, so their contours are mixed. Export the set again.")
    if not (kept := _outlines_mm(items)):
        return None
    if np.prod(np.ptp(grid.to_index(np.concatenate(kept)), axis=0) + 1) > MAX_VOXELS:
        raise InputError(f"It is far too large: a structure spans 1 to {MAX_VOXELS:,} voxels. Export it again.")
    for roi in rois:
        check_same_frame(str(roi.get("ReferencedFrameOfReferenceUID") or ""), grid.frame)
    if len(kept) < (count := sum(len(item.get("ContourSequence") or ()) for item in items)):
        warn(f"{count - len(kept)} of its {count} contours enclose nothing and are skipped.")
    mask = filled(kept, grid, warn)
    if 1 not in grid.size and not mask.any():
        warn("It holds no voxel of the image, since it lies outside or is too thin.")
    return mask


def _outlines_mm(items: list[Dataset]) -> list[Array]:
    """The points of each contour that encloses something."""
    contours = (contour for item in items for contour in item.get("ContourSequence") or ())
    closed = (contour for contour in contours if contour.get("ContourGeometricType") in _CLOSED)
    return [points for points in map(_points_mm, closed) if has_area(points)]


def _about(name: str, warn: Warn, note: str) -> None:
    warn(f"{name}: {note}")


def _points_mm(contour: Dataset) -> Array:
    # From the raw text: pydicom makes an object of each number, which takes seconds for a whole set.
    text = contour.get_item("ContourData").value if "ContourData" in contour else b""
    with suppress(ValueError):
        points = np.array(text.rstrip(b" \0").split(b"\\") if text else (), float).reshape(-1, 3)
        if np.isfinite(points).all():
            return points
    raise InputError("A contour holds something other than the positions of points. Export it again.")


def _colour(item: Dataset) -> tuple[float, ...] | None:
    return tuple(int(part) / 255 for part in item.get("ROIDisplayColor") or ()) or None


def _grid_beside(dataset: Dataset) -> Grid:
    cited = cited_series(dataset)
    series = group_series([found for found in beside(dataset) if found.get("SeriesInstanceUID") in cited])
    if len(series) != 1:
        raise InputError("An RTSTRUCT has no voxels of its own. Give its image too, or put it in its image's folder.")
    return series[0].grid
