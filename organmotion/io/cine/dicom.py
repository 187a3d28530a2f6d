"""A DICOM cine, or volumes over time, classic or enhanced."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from organmotion.core.cine import ImageSeries
from organmotion.core.errors import InputError
from organmotion.core.grid import check_voxels
from organmotion.core.image import Image
from organmotion.io.cine.frames import (
    MAX_PLANES,
    TimedFrame,
    best_stamps_s,
    by_place,
    check_no_gap,
    timed_volumes,
    usual_places,
)
from organmotion.io.dicom.frames import Frame, frames_of
from organmotion.io.dicom.neighbours import beside, series_elsewhere
from organmotion.io.dicom.pixels import read_pixels
from organmotion.io.dicom.scan import identity_of, is_folder, read_dataset, reading, scan_folder
from organmotion.io.dicom.series import by_kind, label_of, read_stack
from organmotion.io.dicom.signature import is_dicom
from organmotion.io.dicom.times import MILLISECOND_TAGS, acquired_s, order_of, stamps_s
from organmotion.io.notes import Warn


def list_images(path: Path) -> list[Frame]:
    """All images in a folder, or the images of the recording that a file belongs to."""
    if is_folder(path):
        return _images(scan_folder(path))
    if not is_dicom(path) or not (own := _images([chosen := read_dataset(path)])):
        return []
    kinds, series = {image.kind for image in own}, _series(own[0])
    near = beside(chosen, [series] if own[1:] else None)
    near = [chosen if identity_of(one) == identity_of(chosen) else one for one in near]
    alike = [image for image in _images(near) if image.kind in kinds] or own
    own = [image for image in alike if _series(image) == series]
    for datasets in series_elsewhere(chosen):
        more = [image for image in _images(datasets) if image.kind in kinds]
        own += more if set(map(_slot, own)).isdisjoint(map(_slot, more)) else []  # or else that folder is a copy
    is_recording = len(own) > len({image.get("ImagePositionPatient") and image.grid for image in own})
    return own if is_recording or len(own) > len(alike) else alike  # each moment may be a series of its own


def read_frames(images: Sequence[Frame], is_even: bool, warn: Warn) -> list[TimedFrame]:
    """The frames of each cine plane, in order. With `is_even`, a gap in their numbers is an error."""
    images, frames = usable_images(images, warn), []
    for place in usual_places([image.grid for image in images], warn):
        own, stamps = _recording([images[number] for number in place], is_even, warn)
        frames += [
            TimedFrame(Image(pixels[None], image.grid), times_s, MILLISECOND_TAGS)
            for image, pixels, times_s in zip(own, read_pixels(own), stamps, strict=True)
        ]
    return frames


def read_dicom_volumes(images: Sequence[Frame], interval_s: float | None, warn: Warn) -> ImageSeries | None:
    """A stack of slices that was scanned repeatedly, or None. A volume's time is the mean of its slices' times."""
    notes: list[str] = []
    if not (stack := _repeated_stack(usable_images(images, notes.append))):
        return None
    recordings = [_recording(place, True, notes.append) for place in stack]
    if len(counts := sorted({len(place) for place, _ in recordings})) > 1:
        raise InputError(
            f"Some slices were scanned {counts[0]} times and others {counts[-1]}, so a volume is incomplete. "
            "Copy the whole series again, or leave out that volume's files."
        )
    images = [image for place, _ in recordings for image in place]
    check_voxels(len(images), *images[0].grid.size)
    numbers = np.arange(len(images)).reshape(len(stack), -1)
    tag, times_s = best_stamps_s([one for _, stamps in recordings for one in stamps], list(numbers))
    numbers = np.take_along_axis(numbers, times_s[numbers].argsort(), axis=1)
    volumes = [read_stack([images[number] for number in own], notes.append) for own in numbers.T]
    for note in dict.fromkeys(notes):
        warn(note)
    start_s, array = float(times_s.min()), np.stack([volume.array for volume in volumes])
    recorded_s = None if tag is None else times_s[numbers].mean(axis=0) - start_s
    series = timed_volumes(array, volumes[0].grid, recorded_s, tag or "", interval_s)
    is_clock = interval_s is None and tag not in MILLISECOND_TAGS
    return replace(series, clock_s=start_s) if is_clock else series


def _images(datasets: Sequence[Dataset]) -> list[Frame]:
    return [image for dataset in datasets for image in frames_of(dataset)]


def usable_images(images: Sequence[Frame], warn: Warn) -> list[Frame]:
    """The magnitude images that have a place in the patient."""
    reasons = list(map(_why_unusable, images))
    for reason, count in Counter(filter(None, reasons)).items():
        warn(f"{count} of the {len(images)} images are left out: they {reason}.")
    return [image for image, reason in zip(images, reasons, strict=True) if not reason]


def _why_unusable(image: Frame) -> str:
    with reading(image.path):
        if image.get("ImagePositionPatient") is None:
            return "have no position"
        is_phase = image.get("ComplexImageComponent") == "PHASE" or "P" in list(image.get("ImageType", ()))[2:4]
        return "are phase images" if is_phase else ""


def _recording(images: list[Frame], is_even: bool, warn: Warn) -> tuple[list[Frame], list[dict[str, float]]]:
    """The images of one place in their order, and their time tags."""
    kept = [image for series in by_kind(images) for image in series.frames]
    if len(kept) < len(images):
        warn(f"{len(images) - len(kept)} of a slice's {len(images)} images are left out: they are of another kind.")
    _check_is_one_recording(kept)
    keys = order_of(kept)
    kept = [kept[number] for number in sorted(range(len(kept)), key=keys.__getitem__)]
    stamps = stamps_s(kept)
    if best_stamps_s(stamps, [np.arange(len(kept))])[0] is None:
        with reading(kept[0].path):
            numbers = np.array([int(image.get("InstanceNumber", 0)) for image in kept])
        if len(set(keys)) < len(keys):
            warn("No tag gives the order of the frames, so they are taken in the order of their files' names.")
        elif is_even:
            check_no_gap(numbers)
    return kept, stamps


def _repeated_stack(images: Sequence[Frame]) -> list[list[Frame]]:
    """The images at each position of the one stack that was scanned repeatedly. Other scans are ignored."""
    stacks = defaultdict(list)
    for place in by_place([image.grid for image in images]):
        if len(place) > 1:
            grid = images[place[0]].grid
            shape = (*grid.size, *np.round(grid.spacing_mm[:2], 2), *np.round(grid.direction, 2))
            stacks[shape].append([images[number] for number in place])
    found = [stack for stack in stacks.values() if len(stack) > MAX_PLANES]
    if len(found) > 1:
        raise InputError(f"There are {len(found)} series of volumes. Put the files of one in a folder of their own.")
    return found[0] if found else []


def _check_is_one_recording(images: Sequence[Frame]) -> None:
    """Refuse a slice that has a second copy of each image: corrected for distortion, filtered, or of another echo.

    Several series in one place are one recording only if they are of one kind, and were acquired one after another.
    """
    sizes, copies, times_s = Counter(map(_series, images)), defaultdict(list), acquired_s(images)
    for number, image in enumerate(images):
        copies[image.kind, _series(image) if sizes[_series(image)] > 1 else ""].append(number)
    groups = {key: own for key, own in copies.items() if len(own) > 1}
    spans_s = np.reshape(sorted((times_s[own].min(), times_s[own].max()) for own in groups.values()), (-1, 2))
    if len({kind for kind, _ in groups}) > 1 or not (spans_s[1:, 0] > spans_s[:-1, 1]).all():
        firsts = [images[own[0]] for own in list(groups.values())[:4]]
        choices = "; ".join(f"{label_of(image.dataset)}: {image.path}" for image in firsts)
        raise InputError(
            f"One slice has {len(groups)} sets of images. Choose one by giving any of its files. {choices}"
        )
    is_fine = not np.isnan(times_s).any() and (times_s % 1).any()  # a clock in whole seconds repeats itself anyway
    if is_fine and (n_moments := len(set(times_s))) > 2 and 2 <= len(images) / n_moments <= 4:
        raise InputError("Each moment of a slice has several images. Put one copy of them in a folder of its own.")


def _series(image: Frame) -> str:
    return str(image.dataset.get("SeriesInstanceUID"))


def _slot(image: Frame) -> tuple[object, ...]:
    return str(image.get("ImagePositionPatient")), image.get("InstanceNumber"), image.index
