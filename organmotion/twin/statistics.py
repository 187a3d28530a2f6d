"""How much a twin moves: by organ and phase (the paper's tables 2 and 3), and along each organ."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from organmotion.core.arrays import Array, Mask
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.twin.fractions import Fraction
from organmotion.twin.geometry.tract import Tract
from organmotion.twin.result import AmplitudeRow, ChangeRow, MotionRow
from organmotion.twin.waves import Wave

WHOLE_SCAN = "whole scan"
_LIMITED_BELOW = 0.75
_MOST_VOLUME_MISS = 0.2


def motion_rows(phase: int, time_s: float, forward: Field, voxels: dict[str, Array], scan: Grid) -> list[MotionRow]:
    """A row for each organ, and one for the whole scan. `voxels` holds each organ's flat indices in the DVF."""
    sizes_mm = forward.magnitude().array.ravel()
    log_jacobians = np.log(np.maximum(forward.jacobian().array.ravel(), 1e-6))
    in_scan = max(scan.n_voxels * scan.voxel_volume_mm3 / forward.grid.voxel_volume_mm3, sizes_mm.size)
    parts = [(kind, sizes_mm[own], log_jacobians[own], len(own)) for kind, own in voxels.items()]
    return [
        MotionRow(phase, time_s, name, *_mean_and_sd(sizes, count), float(sizes.max()), *_mean_and_sd(logs, count))
        for name, sizes, logs, count in (*parts, (WHOLE_SCAN, sizes_mm, log_jacobians, in_scan))
    ]


def change_rows(fraction: int, forward: Field, organs: dict[str, Mask]) -> list[ChangeRow]:
    """How each organ differs from the scan in one fraction. The masks lie on the DVF's grid."""
    jacobians, rows = forward.jacobian().array, []
    for kind, inside in organs.items():
        vectors_mm, volumes = forward.vectors_mm[inside], jacobians[inside]
        stays = Image(inside.view(np.uint8), forward.grid).at(forward.grid.points_mm(inside) + vectors_mm) >= 0.5
        dice = 2 * volumes[stays].sum() / (volumes.sum() + len(volumes))
        left, back, up = vectors_mm.mean(axis=0).tolist()
        rows.append(ChangeRow(fraction, kind, 100 * float(volumes.mean()), left, back, up, float(dice)))
    return rows


def filling_warnings(rows: list[ChangeRow], fractions: list[Fraction]) -> Iterator[str]:
    """For each organ whose volume is far from what was asked, in its worst fraction."""

    def miss(row: ChangeRow) -> float:
        return abs(row.volume_percent / 100 / fractions[row.fraction].filling[row.structure] - 1)

    for row in {row.structure: row for row in sorted(rows, key=miss) if miss(row) > _MOST_VOLUME_MISS}.values():
        yield (
            f"In fraction {row.fraction} the {row.structure} has {row.volume_percent:.0f}% of its volume, not "
            f"{fractions[row.fraction].filling[row.structure]:.0%}: bone or the skin leaves it too little room."
        )


def worst_phase(rows: list[MotionRow], organs: dict[str, Mask]) -> int:
    """The phase with the largest mean displacement over all the organs' voxels."""
    voxels = {kind: np.count_nonzero(inside) for kind, inside in organs.items()}
    phases, moved = zip(*((row.phase, row.mean_mm * voxels.get(row.structure, 0)) for row in rows), strict=True)
    return int(np.bincount(phases, moved).argmax())


def amplitude_rows(
    kind: str, tract: Tract, wave: Wave, times_s: Array, peak: Image, mobility: Image, gain: Image
) -> list[AmplitudeRow]:
    """The requested and the achieved amplitude of each ring of the wall, and the main cause of any shortfall."""
    rows = []
    for number, tube in enumerate(tract.tubes):
        heights = wave.weights(times_s, tract.length_mm) @ wave.shapes(tube.arc_mm, tract.length_mm)
        requested_mm = wave.amplitude_mm * np.abs(heights).max(axis=0)
        achieved_mm = np.median(peak.at(tube.wall_mm), axis=1)
        shares = {
            "end of the tube": tube.taper,
            "narrow lumen": np.median(tube.allowed_mm(wave.amplitude_mm), axis=1) / max(wave.amplitude_mm, 1e-6),
            "held structure": mobility.at(tube.wall_mm).mean(axis=1),
            "would fold": gain.at(tube.wall_mm).mean(axis=1),
        }
        shares["neighbour or scan border"] = achieved_mm / (requested_mm * np.prod([*shares.values()], axis=0) + 1e-6)
        causes = np.array([*shares])[np.argmin([*shares.values()], axis=0)]
        causes[achieved_mm >= _LIMITED_BELOW * requested_mm - 0.1] = ""
        columns = (tube.arc_mm, requested_mm, achieved_mm, causes)
        rows += [AmplitudeRow(kind, number, *ring) for ring in zip(*(c.tolist() for c in columns), strict=True)]
    return rows


def organ_summary(tract: Tract, wave: Wave, peak: Image) -> dict[str, Any]:
    lumen, peak_mm = tract.lumen, peak.at(tract.lumen.points_mm)
    return {
        "volume_cm3": lumen.cubic_cm(len(lumen.voxels)),
        "length_mm": tract.length_mm,
        "cycle_s": wave.cycle_s(tract.length_mm),
        "dice": tract.dice,
        "uncovered_cm3": tract.uncovered_cm3,
        "wall_median_mm": float(np.median(peak.at(tract.shell_points_mm[:, 0]))),
        "peak_mm": float(peak_mm.max()),
        "moving_percent": float(100 * np.mean(peak_mm >= 0.5)),
        "centerlines_mm": [np.round(tube.centres_mm, 2).tolist() for tube in tract.tubes],
    }


def peak_displacement(fields: Iterable[Field]) -> Image:
    """Each voxel's largest displacement in DVFs of one grid, in mm."""
    return reduce(lambda a, b: Image(np.maximum(a.array, b.array), a.grid), map(Field.magnitude, fields))


def _mean_and_sd(values: Array, count: float) -> tuple[float, float]:
    """Over `count` voxels, of which those not given are zero."""
    mean = float(values.sum()) / count
    return mean, max(float(values @ values) / count - mean**2, 0) ** 0.5
