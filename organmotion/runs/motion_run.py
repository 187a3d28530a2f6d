"""What every run that holds a Motion has in common."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.image import Dose, Image
from organmotion.core.motion import Motion
from organmotion.core.structures import Structures
from organmotion.io.images import read_image, write_image
from organmotion.io.segmentations import read_segmentation, write_segmentation
from organmotion.runs.record import Run, content_hash

_REFERENCE = "reference.nrrd"
_DOSE = "dose.nrrd"
_SEGMENTATION = "segmentation.seg.nrrd"


class MotionRun(Run, ABC):
    @cached_property
    def reference(self) -> Image:
        return read_image(self.folder / _REFERENCE)

    @cached_property
    def structures(self) -> Structures:
        if not (self.folder / _SEGMENTATION).exists():
            return Structures.from_masks((), self.reference.grid)
        return read_segmentation(self.folder / _SEGMENTATION, self.reference.grid)

    @cached_property
    def dose(self) -> Image | None:
        """The planned dose in Gy, on its own grid, if the run was given one."""
        stored = read_image(self.folder / _DOSE) if (self.folder / _DOSE).exists() else None
        return stored and Dose(stored.array, stored.grid)

    @property
    def times_s(self) -> Array:
        return np.array(self.record.results["times_s"])

    @property
    @abstractmethod
    def motion(self) -> Motion:
        """The exact fields. They need numba, so Slicer's own process uses `preview`."""

    @property
    @abstractmethod
    def preview(self) -> Motion:
        """Coarse fields for display."""


def write_reference(folder: Path, motion: Motion) -> dict[str, str]:
    """Store the motion's image and structures, and return their hashes."""
    write_image(motion.reference, folder / _REFERENCE)
    hashes = {"image": content_hash(motion.reference.grid, motion.reference.array)}
    if motion.structures.segments:
        write_segmentation(motion.structures, folder / _SEGMENTATION)
        hashes["segmentation"] = content_hash(motion.structures.grid, *motion.structures.layers)
    return hashes


def write_dose(folder: Path, dose: Image) -> dict[str, str]:
    """Store the dose, and return its hash."""
    write_image(dose, folder / _DOSE)
    return {"dose": content_hash(dose.grid, dose.array)}
