"""Which exported images a returned DICOM object was made from. Needs no numba."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydicom import Dataset

from organmotion.core.errors import InputError
from organmotion.exchange.uids import EVERY_STATE, REFERENCE, is_exported, run_key, state_of
from organmotion.io.dicom.registrations import moving_item
from organmotion.io.dicom.scan import datasets_at, reading, uids_in
from organmotion.io.dicom.signature import is_dicom
from organmotion.io.images import PathLike
from organmotion.runs.result import Result


@dataclass(frozen=True)
class Origin:
    """None where the object does not say. A registration lies on its fixed image: if `forward`, the reference."""

    phase: int | None = None
    direction: Literal["forward", "backward"] | None = None
    lies_on: Literal["reference", "phase"] | None = None


def origin_of(path: PathLike, run: Result) -> Origin:
    """The phase and direction that the UIDs in a file or folder give. Only DICOM that cites an export gives any."""
    path, key = Path(path), run_key(run.record)
    datasets = datasets_at(path) if path.is_dir() or is_dicom(path) else []
    with reading(path):
        # A folder may hold the images beside a registration, and then it stands for the registration.
        datasets = [dataset for dataset in datasets if dataset.get("Modality") == "REG"] or datasets
        cited = uids_in(datasets)
        if any(map(is_exported, cited)) and all(state_of(uid, key) is None for uid in cited):
            raise InputError("It was made from the export of another run. Give the run that was exported.")
        states = _states(cited, key)
        if len(phases := sorted(states - {REFERENCE})) > 1:
            raise InputError(
                f"It cites the phases {', '.join(map(str, phases))}. Give a result for the reference and one phase."
            )
        phase = phases[0] if phases else None
        if len(datasets) == 1 and datasets[0].get("Modality") == "REG":
            is_forward = _is_forward(datasets[0], states, key)
            if is_forward is None:
                return Origin(phase)
            return Origin(phase, "forward", "reference") if is_forward else Origin(phase, "backward", "phase")
        own = _states(set().union(*map(_placing_uids, datasets)), key)
        return Origin(phase, None, None if len(own) != 1 else "reference" if REFERENCE in own else "phase")


def _states(uids: set[str], key: bytes) -> set[int]:
    return {state for uid in uids if (state := state_of(uid, key)) is not None and state != EVERY_STATE}


def _is_forward(registration: Dataset, cited: set[int], key: bytes) -> bool | None:
    moving = _states(uids_in([moving_item(registration)]), key)
    fixed = _states({str(registration.get("FrameOfReferenceUID"))}, key) or (cited - moving if moving else set())
    if len(moving) > 1 or fixed & moving or not fixed | moving:
        return None
    return REFERENCE not in moving if moving else REFERENCE in fixed


def _placing_uids(dataset: Dataset) -> set[str]:
    """The UIDs of the image on which an object is defined. A warped object also cites its source image."""
    own = {str(dataset.get(keyword)) for keyword in ("FrameOfReferenceUID", "SOPInstanceUID")}
    return own | uids_in(dataset.get("ReferencedFrameOfReferenceSequence") or ())
