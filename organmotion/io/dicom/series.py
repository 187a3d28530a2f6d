"""CT and MR series as volumes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, warn_user
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.io.dicom import phase_labels as labels
from organmotion.io.dicom import stacking
from organmotion.io.dicom.frames import Frame, frames_of
from organmotion.io.dicom.neighbours import beside, series_elsewhere
from organmotion.io.dicom.pixels import read_pixels
from organmotion.io.dicom.scan import identity_of, is_folder, path_of, read_dataset, reading, scan_folder
from organmotion.io.notes import Warn

_MOST_LISTED = 12
_MOST_ANATOMICAL = ("W", "WATER", "IP", "IN_PHASE", "M", "MAGNITUDE")


@dataclass(frozen=True, eq=False)
class Series:
    """Parallel frames of one size and kind from one series. A localiser among a scan's slices is one of its own."""

    frames: tuple[Frame, ...]
    kind: str = ""
    """What tells it from the others at its places, such as the water and fat images of a Dixon scan."""

    @property
    def path(self) -> Path:
        """One of its files. Wherever an image is asked for, this chooses the series."""
        return self.frames[0].path

    @property
    def label(self) -> str:
        count, kind = len(self.frames), self.kind and f" ({self.kind})"
        return f"{label_of(self.frames[0].dataset)}{kind}, {count} image{'s' * (count > 1)}"

    @property
    def grid(self) -> Grid:
        return _arranged(self.frames)[1]

    def read(self, warn: Warn = warn_user) -> Image:
        image, first = read_stack(self.frames, warn), self.frames[0]
        text = " ".join(str(first.get(tag, "")) for tag in (*labels.TEXTS, "ImageType"))
        is_4d = bool(labels.percentages_in(text)) or labels.is_projection(text) or first.get(labels.PHASE) is not None
        series, position = (str(first.get(tag, "")) for tag in ("SeriesInstanceUID", "PatientPosition"))
        grid = Grid(**asdict(image.grid), series=series, is_of_4d_scan=is_4d, patient_position=position)
        return Image(image.array, grid)


def label_of(dataset: Dataset) -> str:
    """How a series or an RT object is named in a list. It does not name the patient."""
    with reading(path_of(dataset)):
        name = dataset.get("SeriesDescription") or dataset.get("StructureSetLabel") or dataset.get("ContentLabel")
        parts = (dataset.get("Modality"), dataset.get("SeriesNumber"), name and f'"{name}"')
        return " ".join(str(part) for part in parts if part)


def group_series(datasets: Sequence[Dataset]) -> list[Series]:
    """The image series among some headers. Pictures with no place in the patient, such as screenshots, are left out."""
    groups: dict[str, list[list[Frame]]] = {}
    for dataset in datasets:
        with reading(path_of(dataset)):
            stacks = groups.setdefault(str(dataset.get("SeriesInstanceUID")), [])
            for frame in frames_of(dataset):
                if frame.get("ImagePositionPatient") is None:
                    continue
                if stack := next((one for one in stacks if stacking.are_parallel(one[0].grid, frame.grid)), None):
                    stack.append(frame)
                else:
                    stacks.append([frame])
    return [series for stacks in groups.values() for stack in stacks for series in by_kind(stack)]


def read_series(path: Path, warn: Warn = warn_user) -> Image:
    """The one volume in a folder, or the series that the file at `path` belongs to."""
    if is_folder(path):
        found = group_series(datasets := scan_folder(path))
    else:
        chosen = read_dataset(path)
        with reading(path):
            if not (frames := frames_of(chosen)):
                raise InputError(f"It is {chosen.get('Modality')}, not a grey-scale image. Give a CT or MR series.")
            grid, datasets = frames[0].grid, _files_of_series(chosen, is_multi_frame=len(frames) > 1)
        found = group_series(datasets)
        found = [each for each in found if any(frame.dataset is chosen for frame in each.frames)]
        found = [each for each in found if stacking.are_parallel(each.frames[0].grid, grid)] or found
    found = [series for series in found if not _is_localiser(series.frames[0])] or found
    if not found:
        raise InputError(f"{path} is a folder with no DICOM image. Give a DICOM series, or a NRRD, NIfTI or MHA file.")
    if len(found) > 1:
        choices = [f"{series.label}: {series.path}" for series in found[:_MOST_LISTED]]
        choices += [f"and {len(found) - _MOST_LISTED} more"] * (len(found) > _MOST_LISTED)
        raise InputError(
            f"{path} holds {len(found)} series. Choose one by giving any of its files. {'; '.join(choices)}"
        )
    image = found[0].read(warn)
    _note_left_out(found[0], datasets, warn)
    return image


def read_stack(frames: Sequence[Frame], warn: Warn = warn_user) -> Image:
    """Parallel frames as one volume, in the order of their positions. Uneven ones are resampled."""
    frames, grid, heights_mm = _arranged(frames)
    values = read_pixels(frames)
    if (even := stacking.on_even_planes(values, heights_mm, grid.size[2])) is not values:
        gaps_mm = np.diff(heights_mm)
        warn(
            f"The {len(frames)} slices are {gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm apart. They are interpolated "
            f"linearly onto {len(even)} slices, {grid.spacing_mm[2]:.3g} mm apart."
        )
    return Image(even, grid)


def places_of(frames: Sequence[Frame]) -> set[tuple[float, ...]]:
    return {tuple(round(value, 2) for value in frame.grid.origin_mm) for frame in frames}


def _files_of_series(chosen: Dataset, *, is_multi_frame: bool) -> list[Dataset]:
    """The files of the series of `chosen`. Another folder or multi-frame file counts only if it adds new positions."""
    uid, kind = chosen.get("SeriesInstanceUID"), frames_of(chosen)[0].kind
    others = [
        dataset
        for dataset in beside(chosen, [uid] if is_multi_frame else None)
        if dataset.get("SeriesInstanceUID") == uid and identity_of(dataset) != identity_of(chosen)
    ]
    files, parts = [chosen, *([] if is_multi_frame else others)], list(series_elsewhere(chosen))
    if is_multi_frame:
        parts = [[dataset] for part in (others, *parts) for dataset in part]

    def places(datasets: list[Dataset]) -> set[tuple[float, ...]]:
        frames = (frame for dataset in datasets for frame in frames_of(dataset))
        return places_of([frame for frame in frames if frame.get("ImagePositionPatient") and frame.kind == kind])

    held = places(files) if parts else set()
    for part in parts:
        if held.isdisjoint(new := places(part)) and new:
            files, held = files + part, held | new
    return files


def by_kind(frames: list[Frame]) -> list[Series]:
    """The frames split by kind, such as water and fat. Of kinds in the same files, the most anatomical is kept."""
    if len(places_of(frames)) == len(frames):
        return [Series(tuple(frames))]
    kinds = defaultdict(list)
    for frame in frames:
        kinds[frame.kind].append(frame)
    common, kept = set.intersection(*map(set, kinds)), dict[frozenset[Path], Series]()
    for kind in sorted(kinds, key=lambda kind: [word not in kind for word in _MOST_ANATOMICAL]):
        name = " ".join(dict.fromkeys(word for word in kind if word not in common))
        kept.setdefault(frozenset(frame.path for frame in kinds[kind]), Series(tuple(kinds[kind]), name))
    return list(kept.values())


def _is_localiser(frame: Frame) -> bool:
    return "LOCALIZER" in frame.get("ImageType", ())


def _note_left_out(series: Series, datasets: Sequence[Dataset], warn: Warn) -> None:
    first, reasons = series.frames[0], Counter[str]()
    used = {(id(frame.dataset), frame.index) for frame in series.frames}
    for dataset in datasets:
        with reading(path_of(dataset)):
            if dataset.get("SeriesInstanceUID") == first.dataset.get("SeriesInstanceUID"):
                unused = (frame for frame in frames_of(dataset) if (id(dataset), frame.index) not in used)
                reasons.update(_why_left_out(frame, series) for frame in unused)
    for reason, count in reasons.items():
        warn(f"{count} of the series' {len(used) + reasons.total()} images are left out: they {reason}.")


def _why_left_out(frame: Frame, series: Series) -> str:
    if frame.get("ImagePositionPatient") is None:
        return "have no position"
    if _is_localiser(frame):
        return "are localisers"
    if stacking.are_parallel(frame.grid, series.frames[0].grid):
        return f"are of another kind than those read ({series.kind or 'the plain images'})"
    return "have another size or orientation"


def _arranged(frames: Sequence[Frame]) -> tuple[list[Frame], Grid, Array]:
    """The frames from the lowest up, the even grid that spans them, and their heights."""
    heights_mm = stacking.heights_of([frame.grid for frame in frames])
    frames, heights_mm = [frames[i] for i in np.argsort(heights_mm)], np.sort(heights_mm)
    with reading(frames[0].path.parent):
        if repeated := int((np.diff(heights_mm) < 1e-3).sum()):
            raise InputError(
                f"The series has {len(frames)} images at {len(frames) - repeated} position(s), so it holds several "
                "phases or moments. Put the files of one in a folder of their own, or export one."
            )
        stacking.check_no_slice_is_missing(
            heights_mm,
            np.array([frame.grid.spacing_mm[2] for frame in frames]),
            np.array([float(frame.get("InstanceNumber", 0)) for frame in frames]),
        )
        count = stacking.even_count(heights_mm, most_parts=1)
        return frames, stacking.spanning_grid([frame.grid for frame in frames], count), heights_mm
