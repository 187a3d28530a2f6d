"""Running a study: patients × settings × methods, from one TOML file."""

from pathlib import Path

from organmotion.api.job import job
from organmotion.core.errors import CancelledError, InputError
from organmotion.core.progress import Progress
from organmotion.io.images import PathLike
from organmotion.runs.scratch import Scratch
from organmotion.runs.staging import staged_file
from organmotion.study.cohort import write_cohort
from organmotion.study.history import StepHistory
from organmotion.study.plan import StudyPlan, Task, read_study
from organmotion.study.result import StudyResult
from organmotion.study.workers import runner


@job
def run_study(
    study: PathLike,
    out: PathLike | None = None,
    *,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> StudyResult:
    """Run what is not yet finished in `out`, here or on the Dask cluster at `scheduler`, and gather the results.

    With `overwrite`, finished steps run again too, and each is replaced when its new result is whole.
    A case that fails is listed, and the others go on. Without `out`, the runs last as long as the result.
    """
    progress, scratch = progress or Progress(), None
    folder = Path((scratch := Scratch()).folder / "study" if out is None else out).resolve()
    plan = read_study(Path(study), folder / "runs")
    tasks = [task for by_case in plan.tasks.values() for task in dict.fromkeys(by_case.values())]
    problems: dict[Task, str] = {}
    with runner(plan.home, scheduler) as run:
        history, ran = StepHistory(folder, plan.home), 0
        try:
            for number, step in enumerate(plan.tasks, start=1):
                waiting = [task for task in tasks if task.step == step and (overwrite or not history.is_current(task))]
                problems |= {task: "An earlier step failed." for task in waiting if not _has_its_inputs(task, problems)}
                ready = [task for task in waiting if task not in problems]
                with progress.stage(f"Step: {step}", until=0.95 * number / len(plan.tasks)):
                    for done, (task, problem) in enumerate(run(ready), start=1):
                        if not problem:
                            history.note(task)
                            ran += 1
                        elif history.is_current(task):
                            progress.warn(f"{_described(plan, task)} keeps its earlier result: {problem}")
                        else:
                            problems[task] = problem
                            progress.warn(f"{_described(plan, task)} failed: {problem}")
                        progress.advance(done / len(ready))
        except KeyboardInterrupt:
            if scratch:
                raise
            raise CancelledError("The study was stopped. Its finished steps are kept: run it again to go on.") from None
    with (
        progress.stage("Gathering the results", until=1),
        staged_file(folder / "cohort.csv", overwrite=True, is_ours=Path.is_file) as table,
    ):
        metrics = write_cohort(plan, table.parent, problems)
    if len(problems) == len(tasks):
        raise InputError(f"Every step failed. {progress.warnings[0]}")
    return StudyResult(folder, metrics, ran, len(tasks) - ran - len(problems), len(problems), scratch)


def _has_its_inputs(task: Task, problems: dict[Task, str]) -> bool:
    return all(map(Path.is_dir, task.needs)) and not any(failed.folder in task.needs for failed in problems)


def _described(plan: StudyPlan, task: Task) -> str:
    case = next(case for case, other in plan.tasks[task.step].items() if other is task)
    return f"The step {task.step!r} of {', '.join(filter(None, case))}"
