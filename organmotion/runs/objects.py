"""Nested dataclasses in a run folder: a JSON file, with the arrays in an .npz file of the same name."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from organmotion.core.arrays import Array
from organmotion.runs.formats import ARRAYS

T = TypeVar("T")


@dataclass(frozen=True)
class ObjectFile:
    """`types` gives the class for each type name in the file, and `renamed` today's name of each renamed field."""

    types: Mapping[str, type]
    renamed: Mapping[str, str]

    def write(self, value: Any, path: Path) -> None:
        arrays: dict[str, Array] = {}
        path.write_text(json.dumps(self._packed(value, arrays), indent=1), encoding="utf-8")
        ARRAYS.write(arrays, path.with_suffix(".npz"))

    def read(self, path: Path) -> Any:
        return self._unpacked(json.loads(path.read_bytes()), ARRAYS.read(path.with_suffix(".npz")))

    def as_read(self, value: T) -> T:
        """A copy as `read` would give it: without DICOM UIDs, caches, or views of larger arrays."""
        arrays: dict[str, Array] = {}
        return self._unpacked(self._packed(value, arrays), {key: array.copy() for key, array in arrays.items()})

    def _packed(self, value: Any, arrays: dict[str, Array]) -> Any:
        if isinstance(value, np.ndarray):
            arrays[key := f"array_{len(arrays)}"] = value
            return {"array": key}
        if is_dataclass(value):  # a grid's frame of reference could identify the patient
            stored = {now: name for name, now in (*self.types.items(), *self.renamed.items())}
            names = [one.name for one in fields(value) if one.name != "frame"]
            parts = {stored.get(name, name): getattr(value, name) for name in names}
            return {"type": stored[type(value)], **self._packed(parts, arrays)}
        if isinstance(value, dict):
            return {"parts": {name: self._packed(part, arrays) for name, part in value.items()}}
        if isinstance(value, tuple):
            return [self._packed(part, arrays) for part in value]
        return value.item() if isinstance(value, np.generic) else value

    def _unpacked(self, value: Any, arrays: Mapping[str, Array]) -> Any:
        if isinstance(value, list):
            return tuple(self._unpacked(part, arrays) for part in value)
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return arrays[value["array"]]
        parts = {name: self._unpacked(part, arrays) for name, part in value["parts"].items()}
        if "type" not in value:
            return parts
        return self.types[value["type"]](**{self.renamed.get(name, name): part for name, part in parts.items()})
