"""Opening a radial scan for a job, and choosing its spokes."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from organmotion.core.checks import check_range
from organmotion.core.errors import InputError
from organmotion.core.progress import Progress
from organmotion.io.images import PathLike
from organmotion.io.kspace.options import RawOptions
from organmotion.io.kspace.read import open_raw
from organmotion.io.kspace.scan import RawScan
from organmotion.kernels.slabs import one_blas_thread

_LONGEST_SCAN_S = 86_400


def take_raw_options(options: RawOptions | None, keywords: dict[str, Any]) -> RawOptions:
    """`options`, changed by those of a job's `keywords` that belong to it. They are removed from `keywords`."""
    return RawOptions.of(options, **{name: keywords.pop(name, None) for name in RawOptions.described()})


@contextmanager
def opened_scan(raw: PathLike, options: RawOptions, progress: Progress) -> Iterator[RawScan]:
    with open_raw(raw, options) as scan, one_blas_thread():
        for note in scan.notes:
            progress.warn(note)
        yield scan


def chosen_spokes(scan: RawScan, from_s: float | None, until_s: float | None) -> range:
    for name, value in (("from_s", from_s), ("until_s", until_s)):
        check_range(f"`{name}`", value or 0, 0, _LONGEST_SCAN_S)
    if not (spokes := scan.between(from_s, until_s)):
        end = "the end" if until_s is None else f"{until_s:g} s"
        raise InputError(
            f"{scan.path} has no spoke from {from_s or 0:g} s to {end}: it lasts {scan.times_s[-1]:.1f} s. "
            "Change `from_s` or `until_s`."
        )
    return spokes


def raw_hash(scan: RawScan) -> str:
    """The hash of the first spoke only. Its noise identifies the scan, and hashing gigabytes would be slow."""
    return hashlib.sha256(np.ascontiguousarray(scan.spoke(0).lines).data).hexdigest()
