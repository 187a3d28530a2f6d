"""Working on a long cine in bounded time and memory."""

from collections.abc import Callable

import numpy as np

from organmotion.core.arrays import Array

_MOST_SAMPLES = 600
_BATCH = 128


def spread_over(indices: Array, most: int = _MOST_SAMPLES) -> Array:
    """At most `most` of the indices, evenly spaced. The default is enough for a PCA, however long the cine."""
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(int)]


def in_batches(function: Callable[[Array], Array], frames: Array) -> Array:
    """`function(frames)`, computed on a few frames at a time."""
    return np.concatenate([function(frames[start : start + _BATCH]) for start in range(0, len(frames), _BATCH)])
