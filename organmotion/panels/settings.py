"""A settings class in a panel. The setting `margin_mm` is `marginMm` in the panel's state and in the console."""

import re
from typing import Any, TypeVar

from organmotion.core.settings import Settings
from organmotion.scene.state import State

S = TypeVar("S", bound=Settings)


def state_name(keyword: str) -> str:
    return re.sub(r"_(\w)", lambda found: found[1].upper(), keyword)


def state_defaults(kind: type[Settings], *names: str) -> dict[str, Any]:
    """For a logic's `defaults`: the named settings, or all."""
    described = kind.described()
    return {state_name(name): described[name].default for name in names or described}


def settings_in(state: State, kind: type[S], *names: str) -> S:
    """The named settings, or all, as the state has them. The others keep their defaults."""
    return kind.of(**{name: state[state_name(name)] for name in names or kind.described()})


def keep_settings(state: State, kind: type[Settings], **values: Any) -> None:
    """Check the console's keywords, and put them in the state. None keeps what the panel shows."""
    keywords = {state_name(name): name for name in kind.described()}
    checked = kind.of(**{keywords.get(name, name): value for name, value in values.items()})
    with state.batch():
        for name in (name for name, value in values.items() if value is not None):
            state[state_name(name)] = getattr(checked, keywords.get(name, name))
