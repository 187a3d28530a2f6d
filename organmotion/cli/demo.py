"""`organmotion demo`."""

import argparse

from organmotion.cli.options import Commands, add_command
from organmotion.core.progress import Progress

_NAMES = ("twin", "surrogate", "predict")


def add_commands(commands: Commands, summary: str) -> None:
    parser = add_command(commands, "demo", summary, _run, out="DIR", default_out="organmotion-demo")
    parser.add_argument("name", nargs="?", choices=_NAMES, help="one of them (default: all)")


def _run(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.demo import run_demos

    page = run_demos([arguments.name] if arguments.name else _NAMES, arguments.out, arguments.overwrite, progress)
    return f"Report: {page}"
