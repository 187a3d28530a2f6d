"""Checks of another system's results, and their conversion to the reference's grid."""

import numpy as np

from organmotion.commissioning.scoring import Truth
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.evaluation.dose import mapped_dose
from organmotion.evaluation.readings import better_readings
from organmotion.fields.warp import warp_image
from organmotion.twin.result import Twin

_MOST_OTHER_PHASES = 24
_SURELY_RIGHT = 0.95  # a correlation with the truth, above which no other phase is tried
_CLEARLY_LESS = 0.75


def check_coverage(name: str, field: Field, twin: Twin, progress: Progress) -> None:
    """Outside its grid a field is unknown. An organ is scored whole or not at all."""
    known = field.known_on(twin.reference.grid)
    for kind, segment in twin.organ_segments.items():
        if (covered := known[twin.structures.mask(segment).array].mean()) == 0:
            raise InputError(f"The field {name!r} lies nowhere near the {kind}. Was it made from this twin's images?")
        if covered < 0.99:
            raise InputError(f"The field {name!r} covers only {covered:.0%} of the {kind}. Export it on a larger grid.")
    if not known[twin.peak.on(twin.reference.grid).array > 0].all():
        progress.warn(f"The field {name!r} ends near the organs. Its errors are measured only where it has values.")


def check_reading(name: str, field: Field, direction: str, twin: Twin, truth: Truth, try_phases: bool) -> None:
    """Stop if the field fits the truth clearly better when read in another way."""
    correlation, better = better_readings(field, direction, truth.forward)
    if try_phases and (better or correlation < _SURELY_RIGHT):
        phases = range(0, len(twin.times_s), -(-len(twin.times_s) // _MOST_OTHER_PHASES))
        others = ((phase, twin.preview.forward(phase)) for phase in phases if phase != truth.phase)
        better = better_readings(field, direction, truth.forward, others)[1]
    if better:
        best, *rest = better
        alternative = f" It fits about as well {rest[0].description}." if rest else ""
        raise InputError(
            f"The field {name!r} seems to be read the wrong way. As a {direction} field of phase {truth.phase}, its "
            f"correlation with the true motion is {correlation:.2f}; read {best.description}, it is "
            f"{best.correlation:.2f}.{alternative} Set `field_direction`, `field_format` or `phase`, or export it "
            "again. To score it as it is, use `as_given=True`."
        )


def as_forward(name: str, backward: Field, progress: Progress) -> Field:
    forward = backward.invert(check=False)
    if (residual_mm := forward.residual_mm) > 0.1:
        progress.warn(f"The field {name!r} folds, so its inverse is up to {residual_mm:.1f} mm off there.")
    return forward


def organ_contours(name: str, given: Structures, on_phase: bool, twin: Twin, progress: Progress) -> dict[str, Image]:
    """Each organ's mask, found by its segment's name or its kind, or by its label if the contours have no names."""
    masks, unnamed = {}, all(segment.name == str(segment.label) for segment in given)
    for kind, segment in twin.organ_segments.items():
        for wanted in (segment.name, kind, *([str(segment.label)] if unnamed else [])):
            try:
                masks[kind] = given.mask(wanted)
                break
            except InputError:
                continue
    missing = ", ".join(repr(segment.name) for kind, segment in twin.organ_segments.items() if kind not in masks)
    if not masks:
        present = ", ".join(given.names) or "nothing"
        raise InputError(f"The contours {name!r} hold {present}. Name them as the twin does: {missing}.")
    if missing:
        progress.warn(f"The contours {name!r} lack {missing}, which is not scored.")
    own = {kind: twin.structures.mask(twin.organ_segments[kind]).array for kind in masks}
    if not on_phase and all(np.array_equal(mask.array, own[kind]) for kind, mask in masks.items()):
        raise InputError(f"The contours {name!r} are the reference's own. Give those that the system propagated.")
    return masks


def image_on_reference(name: str, warped: Image, on_phase: bool, truth: Truth) -> Image:
    reference = truth.motion.reference
    warped = warped.on(reference.grid, outside=np.nan)
    if np.isnan(warped.array[truth.forward.vectors_mm.any(axis=-1)]).any():
        raise InputError(f"The image {name!r} does not cover all that moves. Export it on the whole grid.")
    if np.array_equal(warped.array, (truth.image if on_phase else reference).array):
        side = "phase" if on_phase else "reference"
        raise InputError(f"The image {name!r} is the {side} itself. Give the one that was warped on to the {side}.")
    warped = Image(np.where(np.isnan(warped.array), reference.array.astype(np.float32), warped.array), warped.grid)
    return warp_image(warped, truth.forward) if on_phase else warped


def dose_on_reference(name: str, warped: Image, on_phase: bool, planned: Image, truth: Truth, check: bool) -> Image:
    """A warped dose as an estimate of the true mapped dose. With `check`, it must not fit the other image better.

    A dose that is defined on the phase is warped back by the true DVF, which should give the planned dose. Its
    difference from that is applied to the true mapped dose, so no registration scores the same on either image.
    """
    grid = truth.motion.reference.grid
    true_gy, planned_gy = mapped_dose(planned, truth.forward).array, planned.on(grid, outside=np.nan).array
    on_either = {
        False: warped.on(grid, outside=np.nan).array,
        True: true_gy + (planned_gy - mapped_dose(warped, truth.forward).array),
    }
    affected = np.abs(true_gy - planned_gy) > 1e-3 * np.nanmax(planned.array)
    affected &= np.isfinite(on_either[False] + on_either[True])
    if check and affected.any():
        given, other, nothing = (
            float(np.abs(doses_gy[affected] - true_gy[affected]).mean())
            for doses_gy in (on_either[on_phase], on_either[not on_phase], planned_gy)
        )
        if other < _CLEARLY_LESS * given and other < nothing:
            side = "reference" if on_phase else "phase"
            raise InputError(
                f"The dose {name!r} seems to lie on the {side}: read so, its mean error where the motion matters is "
                f"{other:.2g} Gy instead of {given:.2g} Gy. Use `lies_on={side!r}`, "
                "or `as_given=True` to score it as it is."
            )
    return Image(on_either[on_phase], grid)
