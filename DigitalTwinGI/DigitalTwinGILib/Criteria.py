"""An evaluation's labels, tolerances and dose levels, which the scene keeps."""

from collections.abc import Mapping
from dataclasses import asdict

from organmotion.cli.options import options_of
from organmotion.commissioning.settings import EvaluationSettings
from organmotion.core.checks import check_choice
from organmotion.evaluation.tolerances import Tolerances
from organmotion.panels.settings import keep_settings, state_defaults, state_name
from organmotion.scene.state import State

LABELS = ("case", "system", "system_version")
DOSE_LEVELS = ("dose_threshold_gy", "high_dose_gy")
DEFAULT_CRITERIA = {
    **state_defaults(EvaluationSettings, *LABELS),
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
        labels = {name: self._state[state_name(name)].strip() for name in LABELS}
        tolerances = [f"--tolerance={name}={value}" for name, value in self._state["tolerances"].items()]
        return [*options_of(EvaluationSettings.of(self._state["doseLevels"], **labels)), *tolerances]
