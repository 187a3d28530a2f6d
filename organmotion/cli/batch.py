"""`organmotion batch`."""

from pathlib import Path

from organmotion.cli.options import Commands, add_job


def add_commands(commands: Commands, summary: str) -> None:
    parser = add_job(commands, "batch", summary, "run_study", out="DIR")
    parser.add_argument("study", type=Path, metavar="STUDY.toml")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster whose workers share these folders")
