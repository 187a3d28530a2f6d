"""The weights that are chosen for each learned method. The scene keeps their paths."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from slicer.i18n import tr as _

from organmotion.core.checks import check_choice
from organmotion.core.errors import OrganMotionError, SettingError
from organmotion.io.images import PathLike
from organmotion.learning.settings import NETWORKS
from organmotion.learning.weights import Weights, open_weights
from organmotion.panels.bindings import typed_path
from organmotion.registration.methods import METHODS
from organmotion.scene.state import State


class Networks:
    def __init__(self, state: State) -> None:
        self._state = state

    def folder(self, method: str) -> Path | None:
        return typed_path(self._state[f"{method}Weights"])

    def choose(self, weights: Mapping[str, PathLike]) -> None:
        """Nothing changes if one of them is refused."""
        for method in weights:
            check_choice("learned method", method, NETWORKS)
        folders = {method: open_weights(folder, method).folder for method, folder in weights.items()}
        for method, folder in folders.items():
            self._state[f"{method}Weights"] = str(folder)

    def fallBackOn(self, method: str, checkpoint: Path) -> None:
        """Choose what a stopped training left, unless there are weights to use."""
        if not self.weights(method):
            with suppress(OrganMotionError):
                self.choose({method: checkpoint})

    def problem(self, methods: Iterable[str]) -> str:
        """Why one of these methods cannot register, if so."""
        try:
            self.options(methods)
        except OrganMotionError as error:
            return str(error)
        return ""

    def options(self, methods: Iterable[str]) -> list[str]:
        """As the command takes them."""
        options = []
        for method in (method for method in methods if method in NETWORKS):
            if (folder := self.folder(method)) is None:
                raise SettingError(_("{0} needs weights. Train it, or choose some.").format(METHODS[method].title))
            options.append(f"--weights={method}={open_weights(folder, method).folder}")
        return options

    def weights(self, method: str) -> Weights | None:
        """The chosen ones, if they can be used. They may be the checkpoint of a training that was stopped."""
        with suppress(OrganMotionError):
            return open_weights(folder, method) if (folder := self.folder(method)) else None
        return None
