"""The drift in each of a few timed 3D scans, and the checks that a scan can be relied on."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeAlias

import numpy as np

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, RegistrationError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.fields.shrink import shrink
from organmotion.prediction.breathing import displacements_along
from organmotion.prediction.model import MotionModel
from organmotion.prediction.motion import drift_then_breathing, to_last_voxels
from organmotion.prediction.registering import DriftRegistration, field_on, fine_settings
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.registration.bspline.engine import BSplineSeries, register_bspline
from organmotion.registration.bspline.settings import BSplineSettings

Scans: TypeAlias = Mapping[float, Callable[[], Image]]
"""By their time. Each is read when its turn comes."""

_LEAST_COVERED = 0.9
_CERTAIN_SIMILARITY = 0.9
"""A B-spline can match unrelated anatomy to 0.8. Below this, the whole scan is registered and judged."""
_OTHER_BREATH_MM = 3.0
_COARSE_VOXEL_MM, _COARSE_SPACING_MM = 4.0, 25.0


def register_scans(
    model: MotionModel, scans: Scans, sees_depth: bool, progress: Progress
) -> tuple[dict[float, tuple[Field, Array]], list[float], RegistrationCheck]:
    """The DVF to each scan with its centroids' errors, the times of the doubtful scans, and the last registration.

    Every structure that the first scan covers is followed.
    """
    grid, found, doubtful_s, check = model.reference.grid, {}, [], None
    names: list[str] = []
    registration = cache(lambda metric: DriftRegistration(model, names, fine_settings(grid, metric)))
    for time_s in progress.steps(sorted(scans)):
        scan = scans[time_s]()
        covered = _covered(model, scan.grid)
        names = names or covered
        if not covered or not {*names, *model.settings.drifting} <= {*covered}:
            raise InputError(
                f"The scan at {time_s:g} s misses organs that drift. Give it whole, and in one patient space with the "
                "cine or the first scan."
            )
        if is_multimodal := scan.is_ct != model.reference.is_ct:
            progress.warn("Drift between a CT and an MR is less sure than within one. Check the scans' overlay.")
        metric, seen = "nmi" if is_multimodal else "lncc", scan.grid
        scan, own = scan.on(grid, outside=float(scan.array.min())), registration(metric)
        try:
            depth_mm = _depth_of_breath_mm(model, scan, seen, metric)
            is_other_breath = abs(depth_mm) > _OTHER_BREATH_MM
            breath = model.breathing.field(is_other_breath * depth_mm * np.eye(len(model.breathing.vectors_mm))[0])
            field = own.measure(to_last_voxels(breath).warp_with_edge(scan, grid) if is_other_breath else scan)
        except RegistrationError:
            progress.warn(
                f"The scan at {time_s:g} s does not register with the reference, and is left out. "
                "Check that it is of this patient, in the same position."
            )
            doubtful_s.append(time_s)
            continue
        found[time_s], check = (field, own.misses_mm), RegistrationCheck(scan, drift_then_breathing(field, breath))
        try:
            if own.similarity < _CERTAIN_SIMILARITY:
                register_bspline(model.reference, scan, BSplineSettings(grid_spacing_mm=15, sliding="none"))
        except RegistrationError as error:
            progress.warn(f"The scan at {time_s:g} s registers poorly, so forecasts that use it are flagged. {error}")
            doubtful_s.append(time_s)
            continue
        if is_other_breath:
            progress.warn(_other_breath_warning(time_s, depth_mm, sees_depth))
            doubtful_s += [] if sees_depth else [time_s]
    if check is None:
        raise RegistrationError(
            "No scan registers with the reference. Give scans of this patient in one position, best in its contrast."
        )
    return found, doubtful_s, check


def _covered(model: MotionModel, grid: Grid) -> list[str]:
    points = model.points
    return [
        name for name in points.names if grid.contains(points.points_mm[points.span(name)]).mean() >= _LEAST_COVERED
    ]


def _depth_of_breath_mm(model: MotionModel, scan: Image, seen: Grid, metric: str) -> float:
    """How much deeper the breath is in `scan` than in the reference, by a coarse DIR of the part that it has `seen`.

    Without a breathing model, it is how far most of the body has sunk or risen past its stillest part, as the spine.
    """
    reference, scan = (shrink(image, _COARSE_VOXEL_MM) for image in (model.reference, scan))
    body = body_mask(reference) & seen.contains(reference.grid.points_mm())
    settings = BSplineSettings(metric, _COARSE_SPACING_MM, levels=3, prealign="none")
    field = (
        BSplineSeries(reference, settings, reference_is="fixed", mask=Image(body, reference.grid))
        .register(scan)
        .field()
    )
    mode = field_on(Field(model.breathing.vectors_mm[0], model.breathing.grid), field.grid).vectors_mm
    if (sizes := np.linalg.norm(mode, axis=-1))[body].any():
        moving = body & (sizes >= np.percentile(sizes[body], 75))
        still_mm = np.median(field.vectors_mm[body & (sizes <= np.percentile(sizes[body], 25))], axis=0)
        field = Field(field.vectors_mm - still_mm, field.grid)  # a shift of the whole patient is drift
        return float(displacements_along([field], mode, moving)[0] / sizes[moving].mean())
    sunk_mm = -field.vectors_mm[body][:, 2]
    sign = np.copysign(1, sunk_mm.mean())
    return float(sign * np.ptp(np.percentile(sign * sunk_mm, (10, 75))))


def _other_breath_warning(time_s: float, depth_mm: float, sees_depth: bool) -> str:
    side = "feet" if depth_mm > 0 else "head"
    seen = f"The scan at {time_s:g} s seems to be in another state of breath, {abs(depth_mm):.0f} mm toward the {side}."
    if sees_depth:
        return f"{seen} That part is left out of its drift."
    return (
        f"{seen} That cannot be told from drift, so forecasts that use it are flagged, and close the gate. Give scans "
        "in the reference's state of breath."
    )
