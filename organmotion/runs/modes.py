"""Modes in a run folder: modes.json, and the vectors of each box as a .npy file."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from organmotion.core.errors import InputError
from organmotion.core.grid import Grid
from organmotion.core.modes import Modes


def write_modes(modes: Modes, folder: Path) -> None:
    folder.mkdir()
    for i, vectors in enumerate(modes.vectors_mm):
        with (folder / f"box_{i:03}.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(vectors))
            file.write(vectors.data)  # np.save would not say that the disk is full
    index = {
        "grid": asdict(modes.grid),
        "boxes_zyx": [[(part.start, part.stop) for part in box] for box in modes.boxes],
        "weights": modes.weights.tolist(),
    }
    (folder / "modes.json").write_text(json.dumps(index), encoding="utf-8")


def read_modes(folder: Path) -> Modes:
    try:
        index = json.loads((folder / "modes.json").read_bytes())
        boxes = tuple(tuple(slice(*part) for part in box) for box in index["boxes_zyx"])
        vectors = tuple(np.load(folder / f"box_{i:03}.npy", allow_pickle=False) for i in range(len(boxes)))
        return Modes(Grid(**index["grid"]), boxes, vectors, np.array(index["weights"]))
    except (OSError, ValueError, LookupError, TypeError, EOFError) as error:
        raise InputError(f"{folder} is damaged ({error}). Restore it, or run the job again.") from error
