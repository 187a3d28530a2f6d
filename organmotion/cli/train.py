"""`organmotion train`: weights for a learned registration method."""

import argparse
from pathlib import Path

from organmotion.cli.options import Commands, add_command, assignments
from organmotion.core.progress import Progress
from organmotion.learning.settings import NETWORKS


def add_commands(commands: Commands, summary: str) -> None:
    parser = add_command(commands, "train", summary, _run, out="WEIGHTS")
    parser.add_argument("method", choices=NETWORKS)
    material = parser.add_argument_group("what to learn from", "--twin, --pair and --label may be repeated.")
    material.add_argument(
        "--twin", dest="twins", type=Path, action="append", default=[], metavar="RUN", help="moved by random waves"
    )
    material.add_argument(
        "--pair",
        dest="pairs",
        type=Path,
        action="append",
        nargs="+",
        default=[],
        metavar="FILE",
        help="FIXED MOVING, lined up, and then optionally FIXED_SEG MOVING_SEG",
    )
    material.add_argument(
        "--label", dest="labels", action="append", metavar="NAME", help="default: a twin's organs, a pair's segments"
    )
    material.add_argument(
        "--true-fields", action="store_true", help="also learn from the twins' true fields; reports will say so"
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, metavar="M", help="default: 20, or what a checkpoint has left")
    length.add_argument("--steps", type=int, metavar="N", help="instead of minutes, for a result that repeats")
    parser.add_argument("--resume", type=Path, metavar="FOLDER", help="a checkpoint to finish, or weights to improve")
    parser.add_argument("--checkpoint", type=Path, metavar="FOLDER", help="default: WEIGHTS-checkpoint")
    parser.add_argument("--device", default="auto", metavar="NAME", help="cpu, cuda or cuda:N (default: a GPU if any)")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="such as spacing_mm=2 or patch_voxels=64")


def _run(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.training import train_network

    same = (
        "twins",
        "pairs",
        "labels",
        "minutes",
        "steps",
        "true_fields",
        "resume",
        "checkpoint",
        "device",
        "overwrite",
    )
    options = {name: getattr(arguments, name) for name in same}
    settings = assignments("--set", arguments.set)
    weights = train_network(arguments.method, arguments.out, settings=settings, progress=progress, **options)
    return f"{weights.summary}\nUse it with: --weights {weights.method}={arguments.out}\nReport: {weights.report}"
