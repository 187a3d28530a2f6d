"""The unit of length that a volume's header states."""

from collections.abc import Sequence

import numpy as np

from organmotion.core.errors import InputError

_UNITS = {
    ("", "?", "mm", "millimeter", "millimetre"): ("millimetres", 1.0),
    ("cm", "centimeter", "centimetre"): ("centimetres", 10.0),
    ("m", "meter", "metre"): ("metres", 1e3),
    ("um", "μm", "micron", "micrometer", "micrometre"): ("micrometres", 1e-3),
}
_SMALLEST_VOXEL_MM, _LARGEST_VOXEL_MM = 0.02, 250


def millimetres_in(unit: str, spacing: Sequence[float]) -> float:
    """How many millimetres the unit has. It is refused if no scan of a patient has voxels of that size."""
    known = [own for spellings, own in _UNITS.items() if unit.casefold().removesuffix("s") in spellings]
    if not known:
        raise InputError(f"Its header gives lengths in the unknown unit {unit!r}. Save it again in millimetres.")
    name, scale = known[0]
    if not _SMALLEST_VOXEL_MM <= np.median(spacing) * scale <= _LARGEST_VOXEL_MM:
        raise InputError(
            f"By its header, the voxels measure {' × '.join(f'{side:.4g}' for side in spacing)} {name}, which no scan "
            "of a patient has. Correct the header's unit of length or its spacing, and save the file again."
        )
    return scale
