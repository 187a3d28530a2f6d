"""What an evaluation's report is headed with, and what it judges by. It all lives in the scene."""

from collections.abc import Mapping
from dataclasses import asdict

from organmotion.commissioning.settings import EvaluationSettings
from organmotion.core.changes import changed
from organmotion.evaluation.tolerances import Tolerances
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
        state, labels = self._state, dict(zip(LABELS, (case, system, systemVersion), strict=True))
        limits = changed(Tolerances(), {**state["tolerances"], **(tolerances or {})})
        settings = EvaluationSettings(case or "", system or "", systemVersion or "")
        settings = changed(settings, {**state["doseLevels"], **(doseLevels or {})}, allowed=DOSE_LEVELS)
        with state.batch():
            state["tolerances"] = asdict(limits)
            state["doseLevels"] = {name: getattr(settings, name) for name in DOSE_LEVELS}
            for name, text in labels.items():
                state[name] = state[name] if text is None else text

    def options(self) -> list[str]:
        """As the command takes them."""
        return [
            *(f"{option}={self._state[name].strip()}" for name, option in LABELS.items()),
            *(f"--tolerance={name}={value}" for name, value in self._state["tolerances"].items()),
            *(f"--set={name}={value}" for name, value in self._state["doseLevels"].items() if value),
        ]
