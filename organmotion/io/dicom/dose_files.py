"""Which RTDOSE files add up to a plan's dose (PS3.3 C.8.8.3). Only headers are read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from pydicom import Dataset

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.io.dicom import stacking
from organmotion.io.dicom.frames import Frame
from organmotion.io.dicom.scan import path_of, reading

ROUNDING_MM = 0.02
# A fraction group and its beams or brachytherapy set-ups: over the whole course, and in one session.
COURSE_PARTS = ("FRACTION", "BEAM", "BRACHY")
SESSION_PARTS = ("FRACTION_SESSION", "BEAM_SESSION", "BRACHY_SESSION")
_Span: TypeAlias = tuple[Grid, float, float]
"""A file's first plane, and the heights of its lowest and highest."""


@dataclass(frozen=True, eq=False)
class DosePart:
    """One dose grid, in one file or with its planes in several."""

    files: list[Dataset]
    kind: str
    plan: str
    groups: frozenset[int]
    """The numbers of its fraction groups."""
    beams: frozenset[tuple[int, int]]
    """Each beam's or set-up's fraction group and number."""

    @classmethod
    def of(cls, dataset: Dataset) -> "DosePart":
        plans = dataset.get("ReferencedRTPlanSequence") or ()
        groups = {
            int(group.get("ReferencedFractionGroupNumber") or 1): group
            for plan in plans
            for group in plan.get("ReferencedFractionGroupSequence") or ()
        }
        return cls(
            [dataset],
            str(dataset.get("DoseSummationType") or "").upper(),
            ",".join(str(plan.get("ReferencedSOPInstanceUID")) for plan in plans),
            frozenset(groups),
            frozenset((number, beam) for number, group in groups.items() for beam in beams_of(group)),
        )

    @property
    def is_group(self) -> bool:
        return self.kind.startswith("FRACTION")


def beams_of(group: Dataset) -> dict[int, Dataset]:
    """The beams and brachytherapy set-ups that a fraction group cites, by their numbers."""
    return {
        int(number): item
        for name in ("Beam", "BrachyApplicationSetup")
        for item in group.get(f"Referenced{name}Sequence") or ()
        if (number := item.get(f"Referenced{name}Number")) is not None
    }


def group_doses(datasets: Sequence[Dataset]) -> list[list[DosePart]]:
    """The parts that add up to each dose. A part is left out where a total that includes it is there too."""
    plans = defaultdict(list)
    for part in dose_parts(datasets):
        plans[part.plan, part.files[0].get("DoseType")].append(part)
    doses = []
    for parts in plans.values():
        totals = [[part] for part in parts if part.kind not in (*COURSE_PARTS, *SESSION_PARTS, "CONTROL_POINT")]
        doses += totals
        if not any(part.kind == "PLAN" for part in parts):
            levels = ([part for part in parts if part.kind in kinds] for kinds in (COURSE_PARTS, SESSION_PARTS))
            doses += _sums(next(filter(None, levels), [part for part in parts if part.kind == "CONTROL_POINT"]))
    return sorted(doses, key=len)


def dose_parts(datasets: Sequence[Dataset]) -> list[DosePart]:
    """The files grouped by dose grid. One grid may have its planes in several files."""
    alike, spans = defaultdict[tuple[object, ...], list[DosePart]](list), dict[int, _Span]()

    def span_of(file: Dataset) -> _Span:
        if id(file) not in spans:
            heights_mm = plane_heights_mm(file)
            spans[id(file)] = Frame(file).grid, heights_mm.min(), heights_mm.max()
        return spans[id(file)]

    for dataset in [dataset for dataset in datasets if "PixelData" in dataset] or datasets:  # not histograms alone
        with reading(path_of(dataset)):
            new = DosePart.of(dataset)
            parts = alike[new.kind, new.plan, new.groups, new.beams, dataset.get("DoseType")]
            fitting = (one for one in parts if _adds_planes(span_of(dataset), list(map(span_of, one.files))))
            if "PixelData" in dataset and (part := next(fitting, None)):
                part.files.append(dataset)
            else:
                parts.append(new)
    return [part for parts in alike.values() for part in parts]


def plane_heights_mm(dataset: Dataset) -> Array:
    """The planes' positions along their normal. C.8.8.3.2 allows offsets from the first, or z coordinates."""
    plane, count = Frame(dataset).grid, int(dataset.get("NumberOfFrames") or 1)
    given = dataset.get("GridFrameOffsetVector")
    offsets = np.atleast_1d(np.array(0 if given is None else given, float))
    if len(offsets) != count:
        raise InputError(f"It has {count} planes and {len(offsets)} frame offsets. Export it again.")
    if abs(offsets[0]) < ROUNDING_MM:
        return stacking.heights_of([plane]) + offsets - offsets[0]
    if abs(plane.axes[2, 2]) < 0.9999 or abs(offsets[0] - plane.origin_mm[2]) > ROUNDING_MM:
        raise InputError("Its frame offsets start neither at 0 nor at its position's z. Export it again.")
    return stacking.heights_of([plane]) + (offsets - offsets[0]) * np.sign(plane.axes[2, 2])


def _sums(parts: list[DosePart]) -> list[list[DosePart]]:
    groups = [part for part in parts if part.is_group]
    numbers = [number for part in groups for number in part.groups]
    if len(groups) > max(len(set(numbers)), 1):  # nothing shows that they are different fraction groups
        return [[part] for part in groups]
    # A file may hold several beams, beside a file for each. Oncentra writes one that is empty.
    single = {beam for part in parts if len(part.beams) == 1 for beam in part.beams}
    beams = [part for part in parts if not part.is_group and not (len(part.beams) > 1 and part.beams <= single)]
    beams = [part for part in beams if not any(frozenset() < part.beams < other.beams for other in beams)]
    beams = [part for part in beams if not groups or (numbers and part.groups and part.groups.isdisjoint(numbers))]
    return [groups + beams] if parts else []


def _adds_planes(new: _Span, held: list[_Span]) -> bool:
    (plane, lowest, highest), first = new, held[0][0]
    aside_mm = np.linalg.norm(np.cross(np.subtract(plane.origin_mm, first.origin_mm), first.axes[:, 2]))
    if not stacking.are_parallel(plane, first) or aside_mm > stacking.ROUNDING_MM:
        return False
    return all(high < lowest - ROUNDING_MM or low > highest + ROUNDING_MM for _, low, high in held)
