"""CT and MR series as volumes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.io.dicom.frames import Frame, frames_of, read_pixels
from organmotion.io.dicom.scan import path_of, read_dataset, reading, scan_folder

_ROUNDING_MM = 0.11  # some scanners write positions to one decimal
_MOST_LISTED = 12


@dataclass(frozen=True, eq=False)
class Series:
    """Parallel frames of one size from one series. A localiser among a scan's slices is a series of its own."""

    frames: tuple[Frame, ...]

    @property
    def path(self) -> Path:
        """One of its files. Wherever an image is asked for, this chooses the series."""
        return self.frames[0].path

    @property
    def label(self) -> str:
        count = len(self.frames)
        return f"{label_of(self.frames[0].dataset)}, {count} image{'s' * (count > 1)}"

    @property
    def grid(self) -> Grid:
        return _arranged(self.frames)[1]

    def read(self) -> Image:
        image = read_stack(self.frames)
        return Image(image.array, Grid(**asdict(image.grid), series=str(self.frames[0].get("SeriesInstanceUID", ""))))


def label_of(dataset: Dataset) -> str:
    """How a series or an RT object is named in a list. It does not name the patient."""
    with reading(path_of(dataset)):
        name = dataset.get("SeriesDescription") or dataset.get("StructureSetLabel") or dataset.get("ContentLabel")
        parts = (dataset.get("Modality"), dataset.get("SeriesNumber"), name and f'"{name}"')
        return " ".join(str(part) for part in parts if part)


def list_series(folder: Path) -> list[Series]:
    return group_series(scan_folder(folder))


def group_series(datasets: Sequence[Dataset]) -> list[Series]:
    """The image series among some headers. Pictures with no place in the patient, such as screenshots, are left out."""
    groups: dict[str, list[list[Frame]]] = {}
    for dataset in datasets:
        with reading(path_of(dataset)):
            if dataset.get("Modality") == "SEG":
                continue
            stacks = groups.setdefault(str(dataset.get("SeriesInstanceUID")), [])
            for frame in frames_of(dataset):
                if frame.get("ImagePositionPatient") is None:
                    continue
                if stack := next((stack for stack in stacks if _are_parallel(stack[0].grid, frame.grid)), None):
                    stack.append(frame)
                else:
                    stacks.append([frame])
    return [Series(tuple(stack)) for stacks in groups.values() for stack in stacks]


def read_series(path: Path) -> Image:
    """The one volume in a folder, or the series that the file at `path` belongs to."""
    if path.is_dir():
        found = list_series(path)
    else:
        chosen = read_dataset(path)
        with reading(path):
            if not (frames := frames_of(chosen)):
                raise InputError(f"It is {chosen.get('Modality')}, not a grey-scale image. Give a CT or MR series.")
            grid, uid = frames[0].grid, chosen.get("SeriesInstanceUID")
            beside = scan_folder(path.parent, subfolders=False) if len(frames) == 1 else []
            own = [dataset for dataset in beside if dataset.get("SeriesInstanceUID") == uid] or [chosen]
        found = [series for series in group_series(own) if _are_parallel(series.frames[0].grid, grid)]
    found = [series for series in found if "LOCALIZER" not in series.frames[0].get("ImageType", ())] or found
    if not found:
        raise InputError(f"{path} is a folder with no DICOM image. Give a DICOM series, or a NRRD, NIfTI or MHA file.")
    if len(found) > 1:
        choices = [f"{series.label}: {series.path}" for series in found[:_MOST_LISTED]]
        choices += [f"and {len(found) - _MOST_LISTED} more"] * (len(found) > _MOST_LISTED)
        raise InputError(
            f"{path} holds {len(found)} series. Choose one by giving any of its files. {'; '.join(choices)}"
        )
    return found[0].read()


def read_stack(frames: Sequence[Frame]) -> Image:
    """Parallel frames as one volume, in the order of their positions. A tilted gantry gives a sheared grid."""
    frames, grid = _arranged(frames)
    return Image(read_pixels(frames), grid)


def _arranged(frames: Sequence[Frame]) -> tuple[list[Frame], Grid]:
    normal = frames[0].grid.axes[:, 2]
    frames = sorted(frames, key=lambda frame: float(normal @ frame.grid.origin_mm))
    with reading(frames[0].path.parent):
        return frames, _stacked([frame.grid for frame in frames])


def _stacked(slices: list[Grid]) -> Grid:
    first = slices[0]
    if len(slices) == 1:
        return first
    origins_mm = np.array([grid.origin_mm for grid in slices])
    heights_mm = origins_mm @ first.axes[:, 2]
    gaps_mm = np.diff(heights_mm)
    if repeated := int((gaps_mm < 1e-3).sum()):
        raise InputError(
            f"The series has {len(slices)} images at {len(slices) - repeated} position(s), so it holds several "
            "phases, echoes or moments. Put the files of one in a folder of their own."
        )
    step_mm = (origins_mm[-1] - origins_mm[0]) / (len(slices) - 1)
    off_mm = np.linalg.norm(origins_mm - origins_mm[0] - np.outer(np.arange(len(slices)), step_mm), axis=1)
    if off_mm.max() > min(_ROUNDING_MM, gaps_mm.min() / 5):
        if np.ptp(gaps_mm) < min(_ROUNDING_MM, gaps_mm.min() / 5):
            raise InputError("The slices are shifted against each other. Export the series again as one volume.")
        widest = int(gaps_mm.argmax())
        raise InputError(
            f"A slice is missing, or the spacing is uneven: the slices at {heights_mm[widest]:g} and "
            f"{heights_mm[widest + 1]:g} mm are {gaps_mm[widest]:g} mm apart, and others {gaps_mm.min():g} mm. "
            "Copy the whole series again, or resample it evenly in the system that it came from."
        )
    axes = first.axes.copy()
    if np.linalg.norm(np.cross(origins_mm[-1] - origins_mm[0], axes[:, 2])) > _ROUNDING_MM:
        axes[:, 2] = step_mm / np.linalg.norm(step_mm)
    return replace(
        first,
        size=(*first.size[:2], len(slices)),
        spacing_mm=(*first.spacing_mm[:2], float(step_mm @ axes[:, 2])),
        direction=tuple(axes.ravel()),
    )


def _are_parallel(first: Grid, second: Grid) -> bool:
    same_pixels = first.size == second.size and np.allclose(first.spacing_mm[:2], second.spacing_mm[:2], atol=1e-4)
    return same_pixels and first.frame == second.frame and np.allclose(first.direction, second.direction, atol=1e-3)
