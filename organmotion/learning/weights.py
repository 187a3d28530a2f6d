"""A trained network. Opening it needs neither PyTorch nor numba, and runs no code from it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.metrics import Metrics
from organmotion.io.images import PathLike
from organmotion.learning.fingerprint import fingerprint_of, share_a_scan
from organmotion.learning.settings import NetworkSettings
from organmotion.runs.formats import ARRAYS, Format, table
from organmotion.runs.parts import recorded, stored
from organmotion.runs.record import frame_hash, holds_only_a_run, read_record
from organmotion.runs.result import Result, load_run

_FINGERPRINT = Format(
    lambda path: ARRAYS.read(path)["marks"], lambda hashes, path: ARRAYS.write({"marks": hashes}, path)
)


class Loss(NamedTuple):
    """One term of the loss, averaged over the steps since the previous row."""

    step: int
    loss: str
    value: float


@dataclass(frozen=True)
class Budget:
    """How long to train: `unit` is seconds or steps."""

    amount: float
    unit: str


class Weights(Result):
    """A network's parameters, and what it was trained on. The counts include any training that it resumed."""

    kind = "weights"
    settings: NetworkSettings = recorded("settings")
    network: Mapping[str, Array] = stored("network.npz", ARRAYS)
    optimiser: Mapping[str, Array] = stored("optimiser.npz", ARRAYS)
    fingerprint: Array = stored("scans.npz", _FINGERPRINT)
    losses: Sequence[Loss] = stored("losses.csv", table(Loss))
    labels: list[str]
    sources: list[dict[str, Any]]
    """Each twin or pair that it was trained on."""
    saw_true_fields: bool
    steps: int
    seconds: float
    share_done: float
    """The share of the learning-rate schedule that is done. It is below 1 in a checkpoint, with `left` to go."""
    left: Budget
    device: str
    software: dict[str, str]

    @property
    def method(self) -> str:
        return self.settings.method

    @property
    def finished(self) -> bool:
        return self.share_done >= 1

    @property
    def metrics(self) -> Metrics:
        """The last value of each term of the loss."""
        return Metrics(("loss",), {(row.loss,): row.value for row in self.losses})

    @property
    def content_hash(self) -> str:
        return hashlib.sha256(b"".join(array.tobytes() for array in self.network.values())).hexdigest()

    def summary(self) -> str:
        kinds = [(source["modality"], source["kind"]) for source in self.sources]
        counts = (f"{kinds.count(key)} {' '.join(key)}{'s' * (kinds.count(key) > 1)}" for key in dict.fromkeys(kinds))
        used = f"images and labels ({', '.join(self.labels)})" if self.labels else "images"
        return (
            f"Trained for {self.seconds / 60:.1f} minutes ({self.steps:,} steps) on {' and '.join(counts)}, from {used}"
            + (", supervised by the twins' true fields." if self.saw_true_fields else ", without true fields.")
            + ("" if self.finished else " The training is unfinished.")
        )

    def saw(self, scan: Image, frame: str = "") -> bool:
        """Whether it was trained on these voxels, or in this DICOM frame of reference, given by its hash.

        False does not prove another patient: another scan of the same one is not recognised.
        """
        frames = {frame for source in self.sources for frame in source["frames"]} - {""}
        return (frame or frame_hash(scan.grid)) in frames or share_a_scan(self.fingerprint, fingerprint_of(scan))


def open_weights(given: PathLike | Weights, method: str | None = None) -> Weights:
    """The weights, given as such or by their folder. With `method`, they must be that network's."""
    folder = given if isinstance(given, str | Path) else getattr(given, "folder", None)
    if folder and Path(folder).is_file():
        raise InputError(f"{folder} is a file. Weights are the whole folder that training writes.")
    weights, holder = load_run(folder) if folder else given, folder or "The argument"
    if not isinstance(weights, Weights):
        found = f"a {weights.record.kind} run" if hasattr(weights, "record") else f"a {type(weights).__name__}"
        raise InputError(f"{holder} holds {found}. Give the weights of a trained network.")
    if method not in (None, weights.method):
        raise InputError(f"{holder} holds weights of {weights.method}, not {method}. Choose that method, or others.")
    return weights


def is_checkpoint(folder: Path) -> bool:
    """Whether it holds unfinished weights and nothing else. A training replaces or removes no other folder."""
    return holds_only_a_run(folder) and read_record(folder).kind == Weights.kind and not open_weights(folder).finished
