"""Running a study: patients × settings × methods, from one TOML file."""

from dataclasses import dataclass
from pathlib import Path

from organmotion.api.runs import check_apart
from organmotion.core.errors import CancelledError, InputError
from organmotion.core.progress import Progress
from organmotion.io.images import PathLike
from organmotion.runs.staging import staged_file
from organmotion.study.cohort import write_cohort
from organmotion.study.ledger import Ledger
from organmotion.study.plan import Job, Study, read_study
from organmotion.study.workers import runner


@dataclass(frozen=True)
class StudyResult:
    """The counts are of commands: run now, found finished, and failed or left out after a failure."""

    folder: Path
    ran: int
    kept: int
    failed: int

    @property
    def table(self) -> Path:
        return self.folder / "cohort.csv"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"


def run_study(
    study: PathLike,
    out: PathLike,
    *,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> StudyResult:
    """Run what is not yet finished in `out`, here or on the Dask cluster at `scheduler`, and gather the results.

    With `overwrite`, finished steps run again too, and each is replaced when its new result is whole.
    A case that fails is listed, and the others go on.
    """
    progress, folder = progress or Progress(), Path(out).resolve()
    check_apart(out, study)
    plan = read_study(Path(study), folder / "runs")
    jobs = [job for by_case in plan.jobs.values() for job in dict.fromkeys(by_case.values())]
    problems: dict[Job, str] = {}
    with runner(plan.home, scheduler) as run:
        ledger, ran = Ledger(folder, plan.home), 0
        try:
            for number, step in enumerate(plan.jobs, start=1):
                waiting = [job for job in jobs if job.step == step and (overwrite or not ledger.is_current(job))]
                problems |= {job: "An earlier step failed." for job in waiting if not _has_its_inputs(job, problems)}
                ready = [job for job in waiting if job not in problems]
                with progress.stage(f"Step: {step}", until=0.95 * number / len(plan.jobs)):
                    for done, (job, problem) in enumerate(run(ready), start=1):
                        if not problem:
                            ledger.note(job)
                            ran += 1
                        elif ledger.is_current(job):
                            progress.warn(f"{_described(plan, job)} keeps its earlier result: {problem}")
                        else:
                            problems[job] = problem
                            progress.warn(f"{_described(plan, job)} failed: {problem}")
                        progress.advance(done / len(ready))
        except KeyboardInterrupt:
            raise CancelledError("The study was stopped. Its finished steps are kept: run it again to go on.") from None
    with (
        progress.stage("Gathering the results", until=1),
        staged_file(folder / "cohort.csv", overwrite=True, is_ours=Path.is_file) as table,
    ):
        write_cohort(plan, table.parent, problems)
    if len(problems) == len(jobs):
        raise InputError(f"Every step failed. {progress.warnings[0]}")
    return StudyResult(folder, ran, len(jobs) - ran - len(problems), len(problems))


def _has_its_inputs(job: Job, problems: dict[Job, str]) -> bool:
    return all(map(Path.is_dir, job.needs)) and not any(failed.folder in job.needs for failed in problems)


def _described(plan: Study, job: Job) -> str:
    case = next(case for case, other in plan.jobs[job.step].items() if other is job)
    return f"The step {job.step!r} of {', '.join(filter(None, case))}"
