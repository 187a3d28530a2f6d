"""The run folder of an evaluation. Opening it needs no numba."""

import math
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from organmotion.core.checks import check_choice
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.evaluation.tolerances import overall
from organmotion.io.images import read_image
from organmotion.runs.record import Run
from organmotion.runs.tables import read_table

KIND = "twin-evaluation"
NO_REGISTRATION = "none"
ALL_ORGANS = "all organs"
SURROUNDINGS = "surroundings"
LOW_DOSE = "low dose"
HIGH_DOSE = "high dose"
TRUTH = "known truth"


class Verdict(NamedTuple):
    """One measure against its tolerance. The values are those of the worst phase."""

    method: str
    structure: str
    metric: str
    value: float
    no_registration: float
    tolerance: float
    verdict: str


class EvaluationRun(Run):
    @property
    def methods(self) -> list[str]:
        """No registration comes first."""
        return self.record.results["methods"]

    @property
    def trained_on(self) -> dict[str, str]:
        """For each learned method, in words."""
        return {name: own["trained_on"] for name, own in self.record.results["learned"].items()}

    @property
    def not_independent(self) -> list[str]:
        """The learned methods that are known to have been trained on this twin's patient."""
        return [name for name, own in self.record.results["learned"].items() if own["same_patient"]]

    @property
    def organs(self) -> list[str]:
        return self.record.results["organs"]

    @property
    def structures(self) -> list[str]:
        """The organs, all of them together, the tissue that moves around them, and any dose regions."""
        return list(dict.fromkeys(structure for _, structure, _ in self.metrics))

    @property
    def phases(self) -> list[int]:
        return self.record.results["phases"]

    @property
    def shown_phase(self) -> int:
        """The phase of `registered` and `jacobian`."""
        return self.record.results["shown_phase"]

    @property
    def rmse_scale_mm(self) -> float:
        """The top of the colour scale that all methods share."""
        return self.record.results["rmse_scale_mm"]

    @property
    def states(self) -> str:
        return f"phase {self.phases[0]}" if len(self.phases) == 1 else f"{len(self.phases)} phases"

    @property
    def legend(self) -> str:
        return f"RMSE (mm), {self.states}, against known truth"

    @cached_property
    def metrics(self) -> dict[tuple[str, str, str], float]:
        """By (method, structure, metric)."""
        rows = read_table(self.folder / "metrics.csv")
        return {(row["method"], row["structure"], row["metric"]): float(row["value"] or math.nan) for row in rows}

    @cached_property
    def verdicts(self) -> list[Verdict]:
        rows = (list(row.values()) for row in read_table(self.folder / "verdicts.csv"))
        return [Verdict._make([*row[:3], *(float(cell or math.nan) for cell in row[3:6]), row[6]]) for row in rows]

    def verdict(self, method: str) -> str:
        """Fail if any measure fails, pass if any passes that no registration does not, or else not discriminating."""
        check_choice("method", method, self.methods)
        return overall([row.verdict for row in self.verdicts if row.method == method])

    def methods_with(self, content: str) -> list[str]:
        """Those that have the map `rmse`, `registered`, `jacobian` or `dose_error`. Contours alone give none."""
        return [name for number, name in enumerate(self.methods) if map_path(self.folder, content, number).exists()]

    @property
    def dose_scale_gy(self) -> float | None:
        """The size of error at both ends of the colour scale that all methods share. None if there was no dose."""
        return self.record.results["dose_scale_gy"]

    @property
    def dose_legend(self) -> str:
        return f"Dose error (Gy), {self.states}, against known truth"

    def true_dose(self) -> Image:
        """What the reference's tissue receives, accumulated over the phases. NaN is outside the dose grid."""
        if self.dose_scale_gy is None:
            raise InputError(f"{self.folder} was evaluated without a dose. Evaluate again with --dose.")
        return read_image(self.folder / "dose_true.nrrd")

    def dose_error(self, method: str) -> Image:
        """The method's accumulated dose less the true one, in Gy."""
        return self._map("dose_error", method)

    def rmse(self, method: str) -> Image:
        return self._map("rmse", method)

    def registered(self, method: str) -> Image:
        """The shown phase, brought back on the reference by the method's field."""
        return self._map("registered", method)

    def jacobian(self, method: str) -> Image:
        return self._map("jacobian", method)

    def _map(self, content: str, method: str) -> Image:
        check_choice("method", method, self.methods)
        if method not in self.methods_with(content):
            raise InputError(f"{method!r} has no {content.replace('_', ' ')} map: what it gave does not allow one.")
        return read_image(map_path(self.folder, content, self.methods.index(method)))


def map_path(folder: Path, content: str, method_number: int) -> Path:
    """Files go by the method's number, since its name is the user's text."""
    return folder / f"{content}_{method_number}.nrrd"
