"""The run folder of a trained network. Opening it needs neither PyTorch nor numba, and runs no code from it."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.io.images import PathLike
from organmotion.learning.fingerprint import marks_of, share_a_scan
from organmotion.learning.settings import TrainingSettings
from organmotion.runs.record import Run, check_whole, frame_hash, holds_only_a_run, read_record
from organmotion.runs.tables import read_table

KIND = "weights"
NETWORK, OPTIMISER, SCANS = "network", "optimiser", "scans"
"""The folder's files of arrays."""
LOSSES = "losses.csv"


class Weights(Run):
    @cached_property
    def settings(self) -> TrainingSettings:
        return TrainingSettings(**self.record.settings)

    @property
    def method(self) -> str:
        return self.settings.method

    @property
    def labels(self) -> list[str]:
        return self.record.results["labels"]

    @property
    def sources(self) -> list[dict[str, Any]]:
        """Each twin or pair that it was ever trained on, before any resuming too."""
        return self.record.results["sources"]

    @property
    def finished(self) -> bool:
        """A checkpoint is not."""
        return self.record.results["share_done"] >= 1

    @property
    def losses(self) -> list[tuple[int, str, float]]:
        """(step, term, its mean since the last row)."""
        return [(int(row["step"]), row["loss"], float(row["value"])) for row in read_table(self.folder / LOSSES)]

    @property
    def summary(self) -> str:
        results, kinds = self.record.results, [(source["modality"], source["kind"]) for source in self.sources]
        counts = (f"{kinds.count(key)} {' '.join(key)}{'s' * (kinds.count(key) > 1)}" for key in dict.fromkeys(kinds))
        used = f"images and labels ({', '.join(self.labels)})" if self.labels else "images"
        return (
            f"Trained for {results['seconds'] / 60:.1f} minutes ({results['steps']:,} steps) "
            f"on {' and '.join(counts)}, from {used}"
            + (", supervised by the twins' true fields." if results["saw_true_fields"] else ", without true fields.")
            + ("" if self.finished else " The training is unfinished.")
        )

    @property
    def content_hash(self) -> str:
        return hashlib.sha256(b"".join(array.tobytes() for array in self.arrays(NETWORK).values())).hexdigest()

    def saw(self, scan: Image, frame: str = "") -> bool:
        """Whether it was trained on these voxels, or in this DICOM frame of reference, given by its hash.

        False does not prove another patient: see `fingerprint`.
        """
        frames = {frame for source in self.sources for frame in source["frames"]} - {""}
        return (frame or frame_hash(scan.grid)) in frames or share_a_scan(self.arrays(SCANS)["marks"], marks_of(scan))

    def arrays(self, content: str) -> dict[str, Array]:
        path = self.folder / f"{content}.npz"
        try:
            with path.open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (OSError, ValueError, EOFError, BadZipFile, ZlibError) as error:
            raise InputError(f"{path} is missing, damaged or holds more than numbers. Restore it.") from error


def open_weights(folder: PathLike | Weights, method: str | None = None) -> Weights:
    """With `method`, they must be that network's."""
    if isinstance(folder, Weights):
        folder = folder.folder
    folder = Path(folder).resolve()
    if folder.is_file():
        raise InputError(f"{folder} is a file. Weights are the whole folder that `organmotion train` writes.")
    weights = Weights(folder, read_record(folder))
    if weights.record.kind != KIND:
        raise InputError(f"{folder} holds a {weights.record.kind} run. Give the folder of `organmotion train`.")
    check_whole(folder, weights.record)
    try:
        _ = weights.method, weights.summary
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"The run.json of {folder} is damaged ({error}). Restore it, or train again.") from error
    if method not in (None, weights.method):
        raise InputError(f"{folder} holds weights of {weights.method}, not {method}. Choose that method, or others.")
    return weights


def is_checkpoint(folder: Path) -> bool:
    """Only such a folder may be replaced or removed by a training."""
    return holds_only_a_run(folder) and read_record(folder).kind == KIND and not open_weights(folder).finished


def write_arrays(folder: Path, content: str, arrays: Mapping[str, Any]) -> None:
    np.savez(folder / f"{content}.npz", **arrays)
