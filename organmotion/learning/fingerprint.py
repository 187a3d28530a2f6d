"""Recognising a scan that a network was trained on, without keeping the scan or anything that names the patient.

A fingerprint holds hashes of about one in 2,000 of a scan's blocks of 3 × 3 × 3 voxels. A block's own values decide
whether it is kept, in any order. So a crop, a flipped or reordered copy, and a twin's phase all share hashes
with the scan. A resampled or filtered copy does not, and nor does another scan of the same patient.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from organmotion.core.arrays import Array
from organmotion.core.image import Image

_KEPT_BELOW = 2**64 // 2048
_LEAST_DISTINCT_VALUES = 20  # plainer blocks, of padding or the quiet noise of air, occur in everyone's scans
_LEAST_SHARED = 2
_SLAB_SLICES = 16


def fingerprint_of(scan: Image) -> Array:
    found = [np.empty(0, np.uint64)]
    for start in range(0, len(scan.array) - 2 if min(scan.grid.size) > 2 else 0, _SLAB_SLICES):
        slab = scan.array[start : start + _SLAB_SLICES + 2].astype(np.float32) + np.float32(0)  # −0 becomes 0
        hashes = _scrambled(slab.view(np.uint32))
        for _ in range(3):
            hashes = np.moveaxis(hashes[:-2] + hashes[1:-1] + hashes[2:], 0, -1)
        kept = hashes < _KEPT_BELOW
        values = np.sort(sliding_window_view(slab, (3, 3, 3))[kept].reshape(-1, 27))
        found.append(hashes[kept][np.count_nonzero(np.diff(values), axis=1) + 1 >= _LEAST_DISTINCT_VALUES])
    return np.unique(np.concatenate(found))


def share_a_scan(first: Array, second: Array) -> bool:
    return len(np.intersect1d(first, second)) >= _LEAST_SHARED


def _scrambled(bits: Array) -> Array:
    """SplitMix64's mixing function."""
    mixed = bits.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))
