"""3D scans with their times, from which drift is forecast."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from organmotion.core.checks import check_range
from organmotion.core.cine import DAY_S
from organmotion.core.errors import InputError
from organmotion.io.images import PathLike, read_image, write_image
from organmotion.panels.inputs import add_inputs
from organmotion.scene.group import is_result
from organmotion.scene.space import Node
from organmotion.scene.state import State
from organmotion.scene.volumes import image_of
from organmotion.scene.waiting import in_background, waiting


class TimedScans:
    """Volumes of the user's own, by their time in seconds. One that is deleted leaves the list."""

    def __init__(self, state: State, key: str) -> None:
        self._state, self._prefix = state, f"{key}."

    @property
    def volumes(self) -> dict[float, Node]:
        """In order of time."""
        roles = [role for role in self._state.roles() if role.startswith(self._prefix) and self._state.node(role)]
        timed = {float(role.removeprefix(self._prefix)): self._state.node(role) for role in roles}
        return {timeS: timed[timeS] for timeS in sorted(timed)}

    def problem(self, timeS: float, volume: Node) -> str:
        """Why this scan cannot be added, or empty."""
        if problem := _volumeProblem(volume):
            return problem
        if (other := self.volumes.get(timeS)) and other is not volume:
            return _("{0} is at {1:g} s. Give this scan its own time.").format(other.GetName(), timeS)
        return ""

    def add(self, timeS: float, volume: Node) -> None:
        """A scan that is listed already gets the new time."""
        check_range(_("A scan's time, in seconds,"), timeS, -DAY_S, DAY_S)
        refuse(self.problem(timeS, volume))
        with self._state.batch():
            for oldS in (oldS for oldS, listed in self.volumes.items() if listed is volume):
                self.remove(oldS)
            self._state.set_node(f"{self._prefix}{float(timeS)}", volume)

    def remove(self, timeS: float) -> None:
        self._state.set_node(f"{self._prefix}{float(timeS)}", None)

    def replace(self, scans: Mapping[float, Node | PathLike]) -> None:
        """Files are loaded into the scene. If one cannot be read, nothing changes."""
        for timeS, scan in scans.items():
            check_range(_("A scan's time, in seconds,"), timeS, -DAY_S, DAY_S)
            refuse("" if isinstance(scan, str | Path) else _volumeProblem(scan))
        with waiting(_("Reading the scans")), self._state.batch():
            read = {t: in_background(read_image, scan) for t, scan in scans.items() if isinstance(scan, str | Path)}
            for timeS in self.volumes:
                self.remove(timeS)
            for timeS, scan in scans.items():
                name = {"volume": _("Scan at {0:g} s").format(timeS)}
                self.add(timeS, add_inputs(name, read[timeS])["volume"] if timeS in read else scan)

    def fingerprint(self) -> list[Any]:
        return [[timeS, volume.GetID()] for timeS, volume in self.volumes.items()]

    def options(self, inputs: Path) -> list[str]:
        words = []
        for number, (timeS, volume) in enumerate(self.volumes.items()):
            in_background(write_image, image_of(volume), path := inputs / f"scan_{number}.nrrd")
            words.append(f"--scan={timeS}={path}")
        return words


def refuse(problem: str) -> None:
    if problem:
        raise InputError(problem)


def _volumeProblem(volume: Node) -> str:
    if not volume:
        return _("Choose a 3D scan to add.")
    return _("That volume is a result. Choose a scan.") if is_result(volume) else ""
