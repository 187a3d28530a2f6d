"""`organmotion batch`."""

import argparse
from pathlib import Path

from organmotion.cli.options import Commands, add_command
from organmotion.core.progress import Progress


def add_commands(commands: Commands, summary: str) -> None:
    parser = add_command(commands, "batch", summary, _run, out="DIR")
    parser.add_argument("study", type=Path, metavar="STUDY.toml")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster whose workers share these folders")


def _run(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.study import run_study

    result = run_study(
        arguments.study, arguments.out, scheduler=arguments.scheduler, overwrite=arguments.overwrite, progress=progress
    )
    counts = f"Steps: {result.ran} run, {result.kept} already finished, {result.failed} failed."
    return f"{counts}\nTable: {result.table}\nReport: {result.report}"
