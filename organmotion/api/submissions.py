"""Reading what other systems return for a twin: fields, contours, warped doses and warped images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from organmotion.api.inputs import as_dose, as_field, as_image, as_structures
from organmotion.commissioning import returned
from organmotion.commissioning.scoring import Estimate, Truth
from organmotion.core.errors import InputError, SettingError
from organmotion.core.field import Field
from organmotion.core.image import Dose, Image
from organmotion.core.progress import Progress
from organmotion.evaluation.readings import opposite
from organmotion.exchange.origin import Origin, origin_of
from organmotion.runs.record import content_hash
from organmotion.twin.result import TwinRun

PHASE_MARK = "{phase}"
FIELD, INVERSE, CONTOURS, DOSE, IMAGE = "field", "inverse field", "contours", "warped dose", "warped image"
_USUAL_SIDE = {CONTOURS: "phase", DOSE: "reference", IMAGE: "reference"}


def of_phase(given: Any, phase: int) -> Any:
    return str(given).replace(PHASE_MARK, f"{phase:03}") if isinstance(given, str | Path) else given


@dataclass(frozen=True, eq=False)
class Submissions:
    """`given` is {name: {role: path or object}}. A choice left as None comes from a DICOM object, or is the usual."""

    twin: TwinRun
    given: Mapping[str, Mapping[str, Any]]
    dose: Image | None
    field_direction: str | None
    field_format: str
    lies_on: str | None
    as_given: bool
    progress: Progress
    hashes: dict[str, str] = field(default_factory=dict)
    readings: dict[str, dict[str, str]] = field(default_factory=dict)
    """How each thing was read, by name and role."""

    def check(self, many_phases: bool) -> None:
        for name, roles in self.given.items():
            if INVERSE in roles and FIELD not in roles:
                raise SettingError(f"{name!r} has an inverse field alone. Give its field too, under the same name.")
            if DOSE in roles and self.dose is None:
                raise SettingError(f"To score the warped dose of {name!r}, give the planned one with --dose.")
            for role, given in roles.items():
                if many_phases and not _is_pattern(given):
                    raise SettingError(
                        f"The {role} of {name!r} fits one phase. To score all, put {PHASE_MARK} in its file name."
                    )

    def own_phase(self) -> int | None:
        """The phase that returned DICOM objects cite, if they cite one."""
        files = (given for roles in self.given.values() for given in roles.values() if not _is_pattern(given))
        phases = sorted({phase for given in files if (phase := self._origin(given).phase) is not None})
        if len(phases) > 1:
            raise InputError(f"The files belong to different phases: {phases}. Evaluate each phase on its own.")
        return phases[0] if phases else None

    def estimator(self, name: str, try_phases: bool) -> Callable[[Truth], Estimate]:
        return lambda truth: self._estimate(name, truth, try_phases)

    def _estimate(self, name: str, truth: Truth, try_phases: bool) -> Estimate:
        given = {role: of_phase(value, truth.phase) for role, value in self.given[name].items()}
        origins = {role: self._origin(value) for role, value in given.items()}
        for role, origin in origins.items():
            if origin.phase not in (None, truth.phase):
                raise InputError(
                    f"By its DICOM UIDs, the {role} of {name!r} belongs to phase {origin.phase}, not {truth.phase}. "
                    "Leave out --phase."
                )
        fields: dict[str, Field] = {}
        wanted = self.field_direction
        for role in (role for role in (FIELD, INVERSE) if role in given):
            direction = self._decide(name, role, origins[role].direction, wanted, "forward", "--field-direction")
            fields[direction] = self._field(name, role, given[role], direction, truth, try_phases)
            wanted = opposite(direction)
        parts: dict[str, Any] = {}
        if fields:
            parts["forward"] = fields.get("forward") or returned.as_forward(name, fields["backward"], self.progress)
            parts["backward"] = fields["backward"] if len(fields) == 2 else None
        for role in (role for role in _USUAL_SIDE if role in given):
            side = self._decide(name, role, origins[role].lies_on, self.lies_on, _USUAL_SIDE[role], "--lies-on")
            parts |= self._warped(name, role, given[role], side == "phase", truth)
        return Estimate(**parts)

    def _decide(self, name: str, role: str, stated: str | None, chosen: str | None, usual: str, option: str) -> str:
        if stated and chosen and stated != chosen:
            raise InputError(f"By its DICOM UIDs, the {role} of {name!r} needs {option} {stated}, not {chosen}.")
        self.readings.setdefault(name, {})[role] = stated or chosen or usual
        return self.readings[name][role]

    def _field(self, name: str, role: str, given: Any, direction: str, truth: Truth, try_phases: bool) -> Field:
        found = as_field(given, field_format=self.field_format, grid=self.twin.reference.grid, warn=self.progress.warn)
        self.hashes[f"{role} {name}, phase {truth.phase}"] = content_hash(found.grid, found.vectors_mm)
        returned.check_coverage(name, found, self.twin, self.progress)
        try:
            returned.check_reading(name, found, direction, self.twin, truth, try_phases)
        except InputError:
            if not self.as_given:
                raise
            self.progress.warn(f"The {role} of {name!r} fits better when read another way, and is scored as given.")
        return found

    def _warped(self, name: str, role: str, given: Any, on_phase: bool, truth: Truth) -> dict[str, Any]:
        key, warn = f"{role} {name}, phase {truth.phase}", self.progress.warn
        if role == CONTOURS:
            contours = as_structures(given, self.twin.reference.grid, warn=warn)
            self.hashes[key] = content_hash(contours.grid, *contours.layers)
            masks = returned.organ_contours(name, contours, on_phase, self.twin, self.progress)
            return {"contours": masks, "contours_on_phase": on_phase}
        if role == IMAGE or isinstance(given, Dose):  # which `warp_image` may have left unknown in places
            warped = as_image(given, warn=warn)
        else:  # one that peaks as the planned dose does is in Gy too
            assert self.dose is not None
            warped = as_dose(given, self.twin.reference.grid, likely_gy=1.05 * float(self.dose.array.max()), warn=warn)
        self.hashes[key] = content_hash(warped.grid, warped.array)
        if role == IMAGE:
            return {"image": returned.image_on_reference(name, warped, on_phase, truth)}
        assert self.dose is not None
        return {"dose": returned.dose_on_reference(name, warped, on_phase, self.dose, truth, not self.as_given)}

    def _origin(self, given: Any) -> Origin:
        return origin_of(given, self.twin) if isinstance(given, str | Path) else Origin()


def _is_pattern(given: Any) -> bool:
    return isinstance(given, str | Path) and PHASE_MARK in str(given)
