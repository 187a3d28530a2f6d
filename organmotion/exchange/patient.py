"""What was carried across a patient's own scans, as DICOM objects that cite those scans."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from organmotion.core.arrays import Array, Box
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.dicom.layout import unsheared
from organmotion.io.dicom.own_series import OwnSeries, cited, on_its_slices
from organmotion.io.dicom.series import Series
from organmotion.io.dicom.write_registration import write_registration
from organmotion.io.dicom.write_rt import write_plan, write_rt_dose, write_structure_set
from organmotion.io.dicom.writing import Scan
from organmotion.propagation.motion import fingerprint
from organmotion.propagation.result import Propagation

_WORTH_A_WARNING = 0.1


def export_to_patient(
    run: Propagation,
    sources: Sequence[Path],
    states: Sequence[int],
    what: Sequence[str],
    folder: Path,
    progress: Progress,
) -> None:
    """`sources` hold the DICOM of the reference and of the `states`. Each series is known by its voxels."""
    own, motion = OwnSeries(sources), run.motion
    series = _find(own, run.reference.grid, run.fingerprint, "the reference")
    found = {n: _find(own, run.states[n].grid, run.states[n].fingerprint, f"{run.noun} {n}") for n in states}
    reference = cited(series, "reference", 0)
    scans = {state: cited(found[state], f"{run.noun} {state}", state + 1) for state in states}
    if any(scan.study.PatientID != reference.study.PatientID for scan in scans.values()):
        progress.warn("The scans carry different patient IDs. Each object takes the ID of the scan that it lies on.")

    structure_set_uid, has_dose = None, "dose" in what and run.accumulated
    if run.structures.segments and ("segmentation" in what or has_dose):
        structures = _with_itv(run.structures, run.itv)
        structure_set_uid = _write_contours(structures, series, reference, folder / "RTSTRUCT_reference.dcm")
    if has_dose:
        _write_doses(run, reference, write_plan(reference, structure_set_uid, folder / "RTPLAN.dcm"), folder, progress)
    for state in progress.steps([state for state in states if state != run.settings.reference_phase]):
        if "segmentation" in what and run.structures.segments:
            _write_contours(motion.contours(state), found[state], scans[state], folder / f"RTSTRUCT_{state:03}.dcm")
        for direction, order in (("forward", 1), ("backward", -1)):
            if direction in what:
                field: Field = getattr(motion, direction)(state)
                fixed, moving = (reference, scans[state])[::order]
                write_registration(
                    fixed, moving, field.on(unsheared(field.grid)), folder / f"{direction}_{state:03}.dcm"
                )


def _find(own: OwnSeries, grid: Grid, wanted: str, name: str) -> Series:
    found = own.find(grid, wanted, partial(fingerprint, grid=grid))
    if not found:
        raise InputError(
            f"No series in `identity_from` has the voxels of {name}. Give the DICOM folders of all the scans that were "
            "registered, or choose `states`. A 4D scan in a single file cannot be cited."
        )
    if len(found) > 1:
        raise InputError(
            f"{len(found)} series have the voxels of {name}, so the one to cite is unknown. In `identity_from`, give "
            f"a file of the right one: {'; '.join(f'{series.label}: {series.path}' for series in found)}"
        )
    return found[0]


def _with_itv(drawn: Structures, itv: Structures | None) -> Structures:
    """An ITV that the planner drew keeps its name, and ours gets another."""
    if itv is None:
        return drawn
    taken, n_layers = {name.casefold() for name in drawn.names}, len(drawn.layers)
    added = (
        replace(own, name=own.name + " OrganMotion" * (own.name.casefold() in taken), layer=own.layer + n_layers)
        for own in itv
    )
    return Structures((*drawn.layers, *itv.layers), (*drawn.segments, *added), drawn.grid)


def _write_contours(structures: Structures, series: Series, scan: Scan, path: Path) -> str:
    sliced, origins_mm = on_its_slices(structures, series)
    return write_structure_set(scan, sliced, path, origins_mm)


def _write_doses(run: Propagation, scan: Scan, plan_uid: str, folder: Path, progress: Progress) -> None:
    kinds = (
        (run.accumulated, "", "accumulated dose", "PHYSICAL"),
        (run.eqd2, "_EQD2", "accumulated EQD2", "EFFECTIVE"),
    )
    for dose, ending, name, dose_type in (kind for kind in kinds if kind[0]):
        assert dose is not None
        upright: Image = dose.on(unsheared(dose.grid))
        box = _known_box(upright.array)
        left_out = np.nan_to_num(upright.array)
        left_out[box] = 0
        if not ending and left_out.max() > _WORTH_A_WARNING * upright.array[box].max():
            progress.warn(
                "An RTDOSE cannot mark dose as unknown, so it is cut to a box in which all is known. That leaves out "
                f"known doses of up to {left_out.max():.1f} Gy, which accumulated_dose.nrrd in the run has."
            )
        write_rt_dose(scan, upright.crop(box), plan_uid, folder / f"RTDOSE{ending}.dcm", name, dose_type)


def _known_box(doses_gy: Array) -> Box:
    """A box without NaN that keeps the high dose. It loses the face with the most NaN for its dose, again and again."""
    low, high = [0, 0, 0], list(doses_gy.shape)
    while (part := doses_gy[(box := tuple(map(slice, low, high)))]).size:
        faces = [np.moveaxis(part, axis, 0)[end] for axis in range(3) for end in (0, -1)]
        gains = [np.isnan(face).sum() / (np.nansum(face) + 1e-6) for face in faces]
        if not max(gains):  # only a hole can be left
            if not len(holes := np.argwhere(np.isnan(part))):
                return box
            gains = (-np.column_stack([holes[0], part.shape - holes[0] - 1]).ravel()).tolist()
        axis, is_last = divmod(int(np.argmax(gains)), 2)
        low[axis], high[axis] = low[axis] + 1 - is_last, high[axis] - is_last
    raise InputError("The accumulated dose is known in too few voxels for an RTDOSE. Leave dose out of `what`.")
