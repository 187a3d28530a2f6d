"""The result of a study: a folder of runs, with tables and a report over all of them."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from organmotion.core.errors import OutputError
from organmotion.core.metrics import Metrics
from organmotion.io.images import PathLike
from organmotion.runs.scratch import Scratch
from organmotion.runs.staging import new_result_folder


@dataclass(frozen=True, repr=False)
class StudyResult:
    """A study's folder, and how many commands were run now, found finished, and failed or left out after a failure."""

    folder: Path
    metrics: Metrics
    """The rows of cohort.csv."""
    ran: int
    kept: int
    failed: int
    scratch: Scratch | None = None
    """Holds `folder`, if the study is not saved."""

    @property
    def table(self) -> Path:
        return self.folder / "cohort.csv"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def summary(self) -> str:
        return f"Steps: {self.ran} run, {self.kept} already finished, {self.failed} failed."

    def __repr__(self) -> str:
        place = "Not saved: use .save(folder)." if self.scratch else f"Table: {self.table}\nReport: {self.report}"
        return f"{self.summary()}\n{place}"

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Self:
        """Copy the study into a folder, where `run_study` can go on with it. `overwrite` replaces an unchanged copy."""
        if (folder := Path(folder).resolve()).is_relative_to(self.folder):
            raise OutputError(f"{folder} lies within the study. Choose another folder.")
        with new_result_folder(folder, "study", overwrite=overwrite) as new:
            shutil.copytree(self.folder, new, dirs_exist_ok=True)
        return replace(self, folder=folder, scratch=None)
