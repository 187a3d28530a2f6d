"""An evaluation's labels, tolerances and dose levels, which the scene keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from slicer.i18n import tr as _

from organmotion.cli.options import options_of
from organmotion.commissioning.settings import LABELS, EvaluationSettings
from organmotion.core.checks import check_choice
from organmotion.evaluation.tolerances import Tolerances
from organmotion.panels.bindings import Bindings, Widget
from organmotion.panels.settings import keep_settings, state_defaults, state_name
from organmotion.scene.state import State

DOSE_LEVELS = ("dose_threshold_gy", "high_dose_gy")
DEFAULT_CRITERIA = {
    **state_defaults(EvaluationSettings, *LABELS),
    "doseLimits": "",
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
        systemSettings: str | None = None,
        limits: Sequence[str] | None = None,
        tolerances: Mapping[str, float] | None = None,
        doseLevels: Mapping[str, float] | None = None,
    ) -> None:
        """`tolerances` are as in {"tre_mean_mm": 1.5}, and `limits` as in ["Duodenum V33Gy < 1cc"].

        Nothing changes if one of these is refused.
        """
        state = self._state
        stated = EvaluationSettings.of(limits=self.limits() if limits is None else limits).limits
        allowed = Tolerances.of({**state["tolerances"], **(tolerances or {})})
        for name in doseLevels or {}:
            check_choice("setting", name, DOSE_LEVELS)
        levels = EvaluationSettings.of({**state["doseLevels"], **(doseLevels or {})})
        with state.batch():
            labels = {"case": case, "system": system, "systemVersion": systemVersion, "systemSettings": systemSettings}
            keep_settings(state, EvaluationSettings, **labels)
            state["doseLimits"] = "; ".join(stated)
            state["tolerances"] = asdict(allowed)
            state["doseLevels"] = {name: getattr(levels, name) for name in DOSE_LEVELS}

    def limits(self) -> list[str]:
        return [text.strip() for text in self._state["doseLimits"].split(";") if text.strip()]

    def options(self) -> list[str]:
        """As the command takes them."""
        labels = {name: "".join(filter(str.isprintable, self._state[state_name(name)])).strip() for name in LABELS}
        tolerances = [f"--tolerance={name}={value}" for name, value in self._state["tolerances"].items()]
        limits = [f"--limit={text}" for text in self.limits()]
        return [*options_of(EvaluationSettings.of(self._state["doseLevels"], **labels)), *tolerances, *limits]


def bindLimits(bind: Bindings, edit: Widget) -> None:
    edit.placeholderText = "Duodenum V33Gy < 1cc; GTV D95% > 33Gy"
    edit.toolTip = _("The plan's dose limits, with semicolons between them. Each is judged against the true dose.")
    bind.value(edit, "doseLimits")
