"""Points in Slicer's markups files."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError
from organmotion.io.images import PathLike
from organmotion.io.text import read_text

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_TO_LPS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
_TO_MM = {"mm": 1.0, "um": 1e-3}


def read_points(path: PathLike) -> Array:
    """The placed control points of a .mrk.json file, in order, as [n, 3] in LPS mm."""
    try:
        markups = json.loads(read_text(Path(path)))["markups"]
        points = []
        for markup in markups:
            units = markup.get("coordinateUnits", "mm")
            scale = _TO_MM[units if isinstance(units, str) else units[0]]
            # The format requires the system: a guess could mirror the patient.
            signs = _TO_LPS[markup["coordinateSystem"]]
            for point in markup.get("controlPoints", []):
                if point.get("positionStatus", "defined") == "defined":
                    points.append(np.array(point["position"], float).reshape(3) * signs * scale)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a markups file ({problem}). Save it from Slicer as .mrk.json.") from error
    if not points or not np.isfinite(points).all():
        raise InputError(f"{path} holds no valid points. Place them in Slicer, and save the file again.")
    return np.array(points)


def write_points(points_mm: ArrayLike, path: PathLike) -> None:
    points = [{"label": str(i + 1), "position": point} for i, point in enumerate(np.asarray(points_mm, float).tolist())]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": points}
    Path(path).write_text(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=1), encoding="utf-8")
