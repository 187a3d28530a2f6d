"""Why a step failed, in words that may be stored: a file's or a folder's name could name the patient."""

import os
import re
from pathlib import Path

from organmotion.study.inputs import files_of, paths_in
from organmotion.study.plan import Job, Study, files_within

_UNNAMED = "…"


def without_paths(problem: str, job: Job, study: Study) -> str:
    """A patient's value gives way to its placeholder, and any other path or file of the command to an ellipsis."""
    runs = str(job.folder.parent)
    problem = problem.replace(runs, "runs")
    arguments = [argument for argument in job.arguments[1:] if runs not in argument]
    typed = (text for argument in arguments for text in files_within(argument))
    stand_ins = dict.fromkeys((*typed, str(study.home)), _UNNAMED) | study.private
    by_spelling = {
        spelling: stand_in
        for text, stand_in in stand_ins.items()
        for spelling in (os.path.realpath(study.home / text), str(study.home / text), text, str(Path(text)))
    }
    for path in (path for argument in arguments for path in paths_in(argument, study.home)):
        # A message may name the files in a folder, or those beside a header.
        for file in (path, *files_of(path)):
            names = (
                str(file),
                str(file).removeprefix(f"{study.home}{os.sep}"),
                file.name,
                *file.parts[len(path.parts) :],
            )
            by_spelling |= {name: _UNNAMED for name in names if name not in by_spelling and name != "run.json"}
    for spelling in sorted(by_spelling, key=len, reverse=True):
        # The command prints single spaces, and escapes the bytes of a name that are not UTF-8.
        printed = " ".join(spelling.split()).encode(errors="backslashreplace").decode()
        literal = re.escape(printed).replace(re.escape("{phase}"), r"(\d+|\{phase\})")
        if printed.partition("{phase}")[0] in problem:
            stand_in = by_spelling[spelling].replace("\\", "/")
            problem = re.sub(rf"(?<![\w{{]){literal}(?!\w)([/\\]\S*\w)?", stand_in, problem)
    return problem
