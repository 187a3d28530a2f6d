"""A 4D scan in DICOM, as a series for each phase or as one series."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from organmotion.core.errors import InputError
from organmotion.core.phases import FEWEST_PHASES, Phase, check_none_missing, check_phase_count
from organmotion.io.dicom import phase_labels as labels
from organmotion.io.dicom.frames import Frame
from organmotion.io.dicom.scan import is_folder, reading, scan_folder
from organmotion.io.dicom.series import Series, group_series, places_of, read_stack
from organmotion.io.dicom.times import acquired_s
from organmotion.io.notes import Warn

# The most trusted first. Some scanners write the phase of breathing where the heart's belongs.
_PERCENTAGES = (labels.PHASE, *labels.TEXTS, "NominalPercentageOfCardiacPhase")
_COUNTERS = ("TemporalPositionIndex", "TemporalPositionIdentifier")
_ANY_ORDER = (*_COUNTERS, "TriggerTime", "AcquisitionNumber")
_LONGEST_BREATH_S = 20


@dataclass(frozen=True)
class _Candidate:
    """Volumes that may be a 4D scan, each with its number by `tag`. The lowest `rank` is the most likely one."""

    numbered: list[tuple[float, Series]]
    tag: str
    rank: int

    @property
    def frames(self) -> list[Frame]:
        return [frame for _, volume in self.numbered for frame in volume.frames]


def list_dicom_phases(path: Path, warn: Warn) -> list[Phase]:
    """The phases of the 4D scan in a folder, or of the one that a file belongs to. Empty without DICOM images."""
    everything = group_series(scan_folder(path if is_folder(path) else path.parent))
    with reading(path):
        everything = [series for series in everything if not _is_projection(series)]
        if not (scans := _candidates([series for series in everything if len(places_of(series.frames)) > 1], path)):
            return []
        scan = _most_likely([scan for scan in scans if any(frame.path == path for frame in scan.frames)] or scans)
        volumes = _in_order(scan, warn)
    if left_out := sum(len(series.frames) for series in everything) - len(scan.frames):
        warn(f"The {len(volumes)} phases are told by {scan.tag}. {left_out} other images beside them are left out.")
    # The phases share their slices, so one says how those are read.
    warns = [warn, *[lambda note: None] * (len(volumes) - 1)]
    return [Phase(partial(read_stack, one.frames, own), _uids(one)) for one, own in zip(volumes, warns, strict=True)]


def _uids(volume: Series) -> frozenset[str]:
    keys = ("SeriesInstanceUID", "SOPInstanceUID")
    return frozenset(str(frame.dataset.get(key)) for frame in volume.frames for key in keys)


def _text(series: Series, tag: str) -> str:
    return str(series.frames[0].get(tag, ""))


def _is_projection(series: Series) -> bool:
    """Whether it is the average or the MIP that most 4D scans come with. Those are left out without a warning."""
    return labels.is_projection(f"{_text(series, 'SeriesDescription')} {_text(series, 'ImageType')}")


def _is_volume(series: Series) -> bool:
    return 1 < len(places_of(series.frames)) == len(series.frames)


def _candidates(found: list[Series], chosen: Path) -> list[_Candidate]:
    """The possible 4D scans: each series that repeats its positions, and all other series of one kind together."""
    volumes = [series for series in found if _is_volume(series)]
    patterns = [labels.pattern_of(_text(series, "SeriesDescription")) for series in volumes]
    for series, own in zip(volumes, patterns, strict=True):
        if patterns.count(own) >= FEWEST_PHASES and any(frame.path == chosen for frame in series.frames):
            volumes = [other for other, pattern in zip(volumes, patterns, strict=True) if pattern == own]
            break
    kinds = [[series for series in volumes if series.kind == kind] for kind in {series.kind for series in volumes}]
    return [*map(_of_many_series, kinds), *(_of_one_series(series) for series in found if not _is_volume(series))]


def _of_many_series(volumes: list[Series]) -> _Candidate:
    scans = [
        *(_Candidate(_numbered(volumes, tag), tag, 0) for tag in _PERCENTAGES),
        *(_Candidate(_numbered(volumes, tag), tag, 1) for tag in _COUNTERS),
    ]
    counted = labels.counters([_text(series, "SeriesDescription") for series in volumes])
    if len(set(counted.values())) >= FEWEST_PHASES:
        scans.append(_Candidate([(number, volumes[place]) for place, number in counted.items()], "the descriptions", 1))
    if scan := next((scan for scan in scans if len({number for number, _ in scan.numbered}) > 1), None):
        return scan
    are_alike = max(Counter((len(one.frames), one.frames[0].grid.size) for one in volumes).values()) >= FEWEST_PHASES
    numbered = [(float(series.frames[0].get("SeriesNumber", 0)), series) for series in volumes]
    return _Candidate(numbered, "SeriesNumber", 2 if are_alike else 3)


def _of_one_series(series: Series) -> _Candidate:
    """The series split into volumes by the first tag that leaves one image at each position; or else unsplit."""
    for tag in (*_PERCENTAGES, *_ANY_ORDER):
        pieces = _split(series, partial(_phase_label, tag))
        numbered = _numbered([piece for piece in pieces if not labels.is_projection(_text(piece, tag))], tag)
        if len(numbered) > 1 and all(_is_volume(volume) for _, volume in numbered):
            return _Candidate(numbered, tag, 0 if tag in _PERCENTAGES else 2)
    return _Candidate([(0, series)], "", 2)


def _phase_label(tag: str, frame: Frame) -> Hashable:
    if tag not in labels.TEXTS:
        return frame.get(tag)
    text = str(frame.get(tag, ""))
    return labels.percentages_in(text), labels.direction_in(text), labels.is_projection(text)


def _split(series: Series, label: Callable[[Frame], Hashable]) -> list[Series]:
    pieces = defaultdict(list)
    for frame in series.frames:
        pieces[label(frame)].append(frame)
    return [Series(tuple(frames), series.kind) for frames in pieces.values()]


def _numbered(volumes: list[Series], tag: str) -> list[tuple[float, Series]]:
    if tag in labels.TEXTS:
        found = labels.percentages([_text(volume, tag) for volume in volumes])
        return [(percent, volumes[place]) for place, percent in found.items()]
    return [(float(value), volume) for volume in volumes if (value := volume.frames[0].get(tag)) is not None]


def _most_likely(scans: Iterable[_Candidate]) -> _Candidate:
    def rank_of(scan: _Candidate) -> int:  # a labelled scan that lacks phases is still the one that is meant
        return scan.rank + 3 * (scan.rank > 0 and len(scan.numbered) < FEWEST_PHASES)

    first, *others = sorted(scans, key=rank_of)
    if rivals := [scan for scan in others if rank_of(scan) == rank_of(first) and len(scan.numbered) >= FEWEST_PHASES]:
        choices = "; ".join(f"{scan.numbered[0][1].label}: {scan.frames[0].path}" for scan in (first, *rivals))
        raise InputError(
            f"There are {len(rivals) + 1} 4D series. Put the files of one in a folder of their own, or give one of "
            f"its files. {choices}"
        )
    return first


def _in_order(scan: _Candidate, warn: Warn) -> list[Series]:
    if not scan.tag:
        raise InputError(
            f"{scan.numbered[0][1].label} has several images at each place, and no tag or comment tells their phases "
            "apart. Export a series for each phase."
        )
    ways = [labels.direction_in(_text(one, scan.tag)) if scan.tag in labels.TEXTS else "" for _, one in scan.numbered]
    # Sorted by amplitude, they go up the breath in and down the breath out. A phase may also be called "0% inhale".
    by_amplitude = all(ways) and len(set(ways)) == 2
    labelled = zip(scan.numbered, ways, strict=True)
    numbers = [200.5 - number if by_amplitude and way == "ex" else number for (number, _), way in labelled]
    volumes, numbers = [scan.numbered[place][1] for place in np.argsort(numbers)], sorted(numbers)
    is_cycle = scan.rank == 0 and numbers[-1] < numbers[0] + 100
    if not by_amplitude or len(set(numbers)) < len(numbers):
        check_none_missing([*numbers, numbers[0] + 100] if is_cycle else numbers)
    check_phase_count(len(volumes))
    if by_amplitude:
        warn(f"The phases are sorted by amplitude, so a missing one cannot be told. Phase 0 is {numbers[0]:g}% inhale.")
    if scan.rank:
        _check_is_one_breath(volumes, numbers if scan.tag == "TriggerTime" else [0])
        warn(f"No tag or description gives the phases in percent, so they are taken in the order of {scan.tag}.")
    return volumes


def _check_is_one_breath(volumes: list[Series], triggers_ms: list[float]) -> None:
    """Refuse a contrast study, or the unsorted cine of a 4D-CT. Both repeat their positions as phases do."""
    times_s = acquired_s([frame for volume in volumes for frame in volume.frames])
    by_volume = np.split(times_s, np.cumsum([len(volume.frames) for volume in volumes])[:-1])
    spans_s = np.array([(own.min(), own.max()) for own in by_volume])
    in_turn = (spans_s[1:, 0] > spans_s[:-1, 1]).all()
    if (took_s := max(np.ptp(times_s) if in_turn else 0, np.ptp(triggers_ms) / 1000)) > _LONGEST_BREATH_S:
        raise InputError(
            f"Its {len(volumes)} volumes were scanned one after another over {took_s:.0f} s, so they are a dynamic "
            "series, and not the phases of a breath. Give a 4D scan that is sorted by breathing."
        )
    first = volumes[0]
    words = f"{_text(first, 'SeriesDescription')} {_text(first, 'ScanOptions')}".lower()
    is_one_series = len({_text(volume, "SeriesInstanceUID") for volume in volumes}) == 1
    if _text(first, "Modality") == "CT" and "cine" in words and is_one_series:
        raise InputError(f"{first.label} is an unsorted cine CT. Give the phases that were sorted from it.")
