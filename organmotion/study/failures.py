"""Why a step failed, in words that may be stored: a file's or a folder's name could name the patient."""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from organmotion.study.inputs import files_of, paths_in
from organmotion.study.plan import StudyPlan, Task, files_within

_UNNAMED = "…"
_DATA_FILE = re.compile(r"""[^\s"(]*\w\.(z?raw|gz|txt|toml)\b""", re.IGNORECASE)  # that a header names


def without_paths(problem: str, task: Task, study: StudyPlan) -> str:
    """Replace each value of a patient by its placeholder, and any other path of the command by an ellipsis."""
    runs = str(task.folder.parent)
    problem = problem.replace(runs, "runs")
    arguments = [argument for argument in task.arguments[1:] if runs not in argument]
    typed = (text for argument in arguments for text in files_within(argument))
    stand_ins = dict.fromkeys((*typed, str(study.home)), _UNNAMED) | study.private
    by_spelling = {
        spelling: stand_in
        for text, stand_in in stand_ins.items()
        for spelling in (os.path.realpath(study.home / text), str(study.home / text), text, str(Path(text)))
    }
    for path in (path for argument in arguments for path in paths_in(argument, study.home)):
        by_spelling |= {name: _UNNAMED for name in _names_at(path, study.home) if name not in by_spelling}
    for spelling in sorted(by_spelling, key=len, reverse=True):
        # The command prints single spaces, and escapes the bytes of a name that are not UTF-8.
        printed = " ".join(spelling.split()).encode(errors="backslashreplace").decode()
        literal = re.escape(printed).replace(re.escape("{phase}"), r"(\d+|\{phase\})")
        if printed.partition("{phase}")[0] in problem:
            stand_in = by_spelling[spelling].replace("\\", "/")
            problem = re.sub(rf"(?<![\w{{]){literal}(?!\w)([/\\]\S*\w)?", stand_in, problem)
    return _DATA_FILE.sub(_UNNAMED, problem)


def _names_at(path: Path, home: Path) -> Iterator[str]:
    """The file names that a message about `path` could hold: those in a folder or an archive, or beside a header."""
    for file in (path, *files_of(path)):
        if file.name != "run.json":
            yield from (str(file), str(file).removeprefix(f"{home}{os.sep}"), file.name, *file.parts[len(path.parts) :])
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        yield from (part for member in archive.namelist() for part in Path(member).parts)
