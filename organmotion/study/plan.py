"""A study's TOML file, as the commands that it stands for."""

import hashlib
import itertools
import json
import math
import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from organmotion.core.checks import check_choice
from organmotion.core.errors import InputError, OrganMotionError
from organmotion.io.text import read_text
from organmotion.study.inputs import PHASE, hash_of, paths_in

MOST_CASES = 10_000
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
Values: TypeAlias = Mapping[str, Any]


class Case(NamedTuple):
    patient: str
    settings: str
    method: str


@dataclass(frozen=True)
class Task:
    """One command, without --out. Cases that resolve a step to the same command share its task."""

    step: str
    arguments: tuple[str, ...]
    folder: Path
    needs: tuple[Path, ...]


@dataclass(frozen=True, eq=False)
class StudyPlan:
    """A study's commands, as {step: {case: task}} in the order of the steps. They run in the folder `home`."""

    title: str
    home: Path
    tasks: dict[str, dict[Case, Task]]
    plot: list[str]
    private: dict[str, str]
    """The patients' values that could be paths, and so could name them, each with its placeholder."""


def read_study(path: Path, runs: Path) -> StudyPlan:
    """The study, with its run folders under `runs`."""
    content = read_text(path)
    try:
        return _study(tomllib.loads(content), path.resolve().parent, runs.resolve())
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} cannot be understood: {error}. Write it as TOML, with Windows paths in 'single quotes'."
        ) from error
    except OrganMotionError as error:
        raise InputError(f"{path}: {error}") from None


def _study(content: dict[str, Any], home: Path, runs: Path) -> StudyPlan:
    for key in content:
        check_choice("key", key, ("title", "patients", "settings", "methods", "steps", "plot"))
    patients, settings = _tables(content, "patients"), _tables(content, "settings") or {"": {}}
    methods, steps = _texts(content, "methods") or [""], content.get("steps")
    if not patients or not steps or not isinstance(steps, dict):
        raise InputError("A study needs at least one [patients.NAME] table, and a [steps] table of NAME = 'command'.")
    if (count := math.prod(map(len, (patients, settings, methods)))) > MOST_CASES:
        raise InputError(f"The study has {count:,} cases, and the limit is {MOST_CASES:,}. Split it.")

    commands = {step: _words(step, command) for step, command in steps.items()}
    tasks: dict[str, dict[Case, Task]] = {step: {} for step in steps}
    shared: dict[tuple[str, ...], Task] = {}
    for case in itertools.starmap(Case, itertools.product(patients, settings, methods)):
        sources = [patients[case.patient], settings[case.settings], {"method": case.method} if case.method else {}]
        names = [*steps, PHASE, *(name for source in sources for name in source)]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"{{{twice}}} has two meanings for the patient {case.patient!r}. Rename one.")
        values, earlier = {name: value for source in sources for name, value in source.items()}, dict[str, Path]()
        for step, words in commands.items():
            arguments = tuple(text for word in words for text in _filled(word, {**values, **earlier}, step, case))
            if (step, *arguments) not in shared:
                needs = tuple(folder for name, folder in earlier.items() if any(f"{{{name}}}" in w for w in words))
                name = re.sub(r"[^\w-]+", "_", f"{step}-{case.patient}", flags=re.ASCII)[:40]
                folder = runs / f"{name}-{_signature(step, arguments, home, runs)}"
                shared[step, *arguments] = Task(step, arguments, folder, needs)
            tasks[step][case] = shared[step, *arguments]
            earlier[step] = tasks[step][case].folder
    return StudyPlan(str(content.get("title", "Study")), home, tasks, _texts(content, "plot"), _private(patients))


def _private(patients: Mapping[str, Values]) -> dict[str, str]:
    """Each text value of a patient, with its placeholder. Any text may be a folder's name."""
    found: dict[str, str] = {}
    for values in patients.values():
        for name, value in values.items():
            for text in (text for text in _listed(value) if isinstance(text, str) and text):
                found |= dict.fromkeys((text, *files_within(text)), f"{{{name}}}")
    return found


def files_within(text: str) -> list[str]:
    """The parts that look like a path, as in `stomach=FILE` or `FILE#column`."""
    return [part.strip() for part in re.split("[=#]", text) if re.search(r"[/\\]|\.[A-Za-z]", part)]


def _tables(content: Values, key: str) -> dict[str, Values]:
    tables = content.get(key, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"Write each of the {key} as a table: [{key}.NAME].")
    return tables


def _texts(content: Values, key: str) -> list[str]:
    texts = _listed(content.get(key, []))
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f'Write {key} as a list of names, such as ["first", "second"].')
    return list(dict.fromkeys(texts))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _words(step: str, command: Any) -> list[str]:
    """A step's command as words. It is split before its values go in, so a value always stays one argument."""
    if isinstance(command, str):
        lexer = shlex.shlex(command, posix=True)
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""  # a backslash is a Windows separator
        command = list(lexer)
    words = [str(word) for word in _listed(command)]
    words = words[1:] if words[:1] == ["organmotion"] else words
    if not words or words[0] == "batch" or any(word.partition("=")[0] in ("--out", "--overwrite") for word in words):
        raise InputError(f"The step {step!r} must be an organmotion command other than batch, and without --out.")
    return words


def _filled(word: str, values: Values, step: str, case: Case) -> list[str]:
    """The word with its placeholders filled in. A list gives one argument for each of its items."""
    names = [name for name in dict.fromkeys(_PLACEHOLDER.findall(word)) if name != PHASE]
    for name in names:
        if name not in values or any(isinstance(item, dict | list) for item in _listed(values[name])):
            known = ", ".join(values)
            raise InputError(
                f"The step {step!r} uses {{{name}}}, which is no text, number, list or earlier step for the patient "
                f"{case.patient!r}. There are: {known}."
            )
    choices = itertools.product(*(map(str, _listed(values[name])) for name in names))
    return [_substituted(word, dict(zip(names, texts, strict=True))) for texts in choices]


def _substituted(word: str, chosen: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: chosen.get(found[1], found[0]), word)


def _signature(step: str, arguments: Sequence[str], home: Path, runs: Path) -> str:
    """A hash of the command and of the files that it names, so that no stale run is taken for finished."""
    paths = (path for argument in arguments[1:] if str(runs) not in argument for path in paths_in(argument, home))
    portable = [argument.replace(str(runs), "") for argument in arguments]
    return hashlib.sha256(json.dumps([step, portable, hash_of(paths, runs.parent)]).encode()).hexdigest()[:10]
