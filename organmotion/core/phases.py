"""One phase of a 4D scan, and the checks on their number that all readers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from organmotion.core.errors import InputError
from organmotion.core.image import Image

FEWEST_PHASES, MOST_PHASES = 4, 50


@dataclass(frozen=True, eq=False)
class Phase:
    read: Callable[[], Image]
    uids: frozenset[str] = frozenset()
    """The UIDs of its DICOM series and files, by which a structure set may name it."""


def check_phase_count(count: int) -> None:
    if not FEWEST_PHASES <= count <= MOST_PHASES:
        raise InputError(
            f"A 4D scan has {FEWEST_PHASES} to {MOST_PHASES} phases, and {count} can be found. "
            "Give a folder that holds all its phases, or one 4D file."
        )


def check_none_missing(numbers: Sequence[float]) -> None:
    """Refuse phase numbers or percentages, given in rising order, that repeat or leave a gap."""
    steps = np.diff(numbers)
    if len(steps) and steps.min() == 0:
        raise InputError(f"Phase {numbers[int(steps.argmin())]:g} is there twice. Give the phases of one scan.")
    if len(steps) and steps.max() > 1.5 * steps.min():
        gap = int(steps.argmax())
        raise InputError(f"A phase is missing between {numbers[gap]:g} and {numbers[gap + 1]:g}. Copy them all again.")
