"""The GI organs that a twin can move, and finding them among a scan's segments."""

import numpy as np

from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.structures import Structures, same_organ

KINDS = ("stomach", "duodenum", "colon")
_LEAST_SLICES = 4


def check_scan(scan: Image) -> None:
    """Refuse a scan that is not 3D, or that has voxels without a value."""
    if min(scan.grid.size) < _LEAST_SLICES:
        raise InputError(f"A twin needs a 3D scan of {_LEAST_SLICES} or more slices, and this is {scan.grid.size}.")
    if scan.array.dtype.kind not in "iuf" or not np.isfinite([scan.array.min(), scan.array.max()]).all():
        raise InputError("Some voxels of the scan are not real numbers (NaN, infinite or complex). Fill them first.")


def organs_by_name(structures: Structures) -> dict[str, str]:
    """For each organ, the first segment that is named like it and is not empty."""
    named = ((kind, segment) for kind in KINDS for segment in structures if same_organ(segment.name, kind))
    found: dict[str, str] = {}
    for kind, segment in named:
        if structures.mask(segment).array.any():
            found.setdefault(kind, segment.name)
    return found
