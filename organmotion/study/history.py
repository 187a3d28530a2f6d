"""Which results of earlier steps each finished step was made from.

A run folder's name stands for its command and for the study's own inputs. But an earlier step may since have been run
again, or its contours corrected, under the same name.
"""

from pathlib import Path

from organmotion.core.errors import OutputError
from organmotion.runs.staging import writing
from organmotion.study.inputs import hash_of, paths_in
from organmotion.study.plan import Task
from organmotion.study.workers import is_done


class StepHistory:
    """A hidden file with a line for each finished step. It also marks the folder as a study's."""

    def __init__(self, folder: Path, home: Path) -> None:
        self._path, self._home = folder / ".organmotion-study", home
        if folder.exists() and not self._path.exists() and (folder.is_file() or any(folder.iterdir())):
            raise OutputError(f"{folder} exists and holds other things than a study. Choose a new folder.")
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._path.touch()
        self._lines = {line.partition(" ")[0]: line for line in self._path.read_text(encoding="latin-1").splitlines()}

    def is_current(self, task: Task) -> bool:
        return is_done(task) and (not task.needs or self._lines.get(task.folder.name) == self._line(task))

    def note(self, task: Task) -> None:
        self._lines[task.folder.name] = line = self._line(task)
        with writing(self._path), self._path.open("a", encoding="latin-1") as file:
            print(line, file=file)

    def _line(self, task: Task) -> str:
        earlier = (argument for argument in task.arguments if any(str(need) in argument for need in task.needs))
        return f"{task.folder.name} {hash_of(path for argument in earlier for path in paths_in(argument, self._home))}"
