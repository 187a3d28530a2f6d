"""An evaluation's labels, tolerances and dose levels, which the scene keeps."""

from collections.abc import Mapping
from dataclasses import asdict

from organmotion.commissioning.settings import EvaluationSettings
from organmotion.core.checks import check_choice
from organmotion.evaluation.tolerances import Tolerances
from organmotion.panels.settings import keep_settings
from organmotion.scene.state import State

LABELS = {"case": "--case", "system": "--system", "systemVersion": "--system-version"}
DOSE_LEVELS = ("dose_threshold_gy", "high_dose_gy")
DEFAULT_CRITERIA = {
    **dict.fromkeys(LABELS, ""),
    "tolerances": asdict(Tolerances()),
    "doseLevels": dict.fromkeys(DOSE_LEVELS, 0),
}


class Criteria:
    def __init__(self, state: State) -> None:
        self._state = state

    def configure(
        self,
        *,
        case: str | None = None,
        system: str | None = None,
        systemVersion: str | None = None,
        tolerances: Mapping[str, float] | None = None,
        doseLevels: Mapping[str, float] | None = None,
    ) -> None:
        """`tolerances` are as in {"tre_mean_mm": 1.5}. Nothing changes if one of these is refused."""
        state = self._state
        limits = Tolerances.of({**state["tolerances"], **(tolerances or {})})
        for name in doseLevels or {}:
            check_choice("setting", name, DOSE_LEVELS)
        levels = EvaluationSettings.of({**state["doseLevels"], **(doseLevels or {})})
        with state.batch():
            keep_settings(state, EvaluationSettings, case=case, system=system, systemVersion=systemVersion)
            state["tolerances"] = asdict(limits)
            state["doseLevels"] = {name: getattr(levels, name) for name in DOSE_LEVELS}

    def options(self) -> list[str]:
        """As the command takes them."""
        return [
            *(f"{option}={self._state[name].strip()}" for name, option in LABELS.items()),
            *(f"--tolerance={name}={value}" for name, value in self._state["tolerances"].items()),
            *(f"--set={name}={value}" for name, value in self._state["doseLevels"].items() if value),
        ]
