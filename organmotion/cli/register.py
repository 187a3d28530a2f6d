"""`organmotion register`: one pair of images in, one DVF out."""

import argparse
import gzip
import shlex
import zlib
from pathlib import Path

from organmotion.cli.options import Assignments, Commands, add_command, add_settings, assignments, keywords_of
from organmotion.core.checks import check_choice
from organmotion.core.errors import OutputError
from organmotion.core.progress import Progress
from organmotion.learning.settings import NETWORKS
from organmotion.registration.bspline.settings import BSplineSettings

# A detached header would also replace the .raw file of its name, which may be an input's.
_ENDINGS = (".nrrd", ".nii", ".nii.gz", ".mha")
_NOTE = "Written by organmotion register"
_HEADER_BYTES = 4096


def add_commands(commands: Commands, summary: str) -> None:
    parser = add_command(commands, "register", summary, _run, out="FIELD.nrrd")
    parser.add_argument("fixed", type=Path, metavar="FIXED", help="a volume, or one slice")
    parser.add_argument("moving", type=Path, metavar="MOVING", help="the same anatomy at another moment")
    others = "hsof, evolution, demons, elastix, voxelmorph or prorseg"
    parser.add_argument("--method", default="bspline", metavar="NAME", help=f"bspline (the default), {others}")
    parser.add_argument("--weights", action=Assignments, metavar="METHOD=WEIGHTS", help="the folder of `train`")
    parser.add_argument("--mask", type=Path, metavar="FILE", help="on FIXED: compare the images only here")
    parser.add_argument("--sliding-region", type=Path, metavar="FILE", help="on MOVING: this slides along the rest")
    contours = parser.add_argument_group("contours that guide the method bspline")
    contours.add_argument("--fixed-structures", type=Path, metavar="SEG", help="drawn on FIXED")
    contours.add_argument("--moving-structures", type=Path, metavar="SEG", help="drawn on MOVING")
    both = "on FIXED and MOVING (default: all of one name)"
    contours.add_argument("--guide", dest="guides", action="append", metavar="SEGMENT[=SEGMENT]", help=both)
    add_settings(parser, BSplineSettings, "settings of the method bspline", warm_levels=None)


def _run(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.registration import register
    from organmotion.io.fields import write_field
    from organmotion.runs.staging import staged_file

    out, given, weights = arguments.out, keywords_of(arguments), arguments.weights or {}
    for method in weights:
        check_choice("learned method", method, NETWORKS)
    del given["out"], given["overwrite"]
    given["weights"] = weights.get(arguments.method)
    given["guides"] = assignments("--guide", [own if "=" in own else f"{own}={own}" for own in arguments.guides or ()])
    if weights and arguments.method not in weights:
        progress.warn(f"The weights are not used, since the method is {arguments.method}. Choose theirs with --method.")
    if not out.name.lower().endswith(_ENDINGS):
        raise OutputError(f"--out {out} must end in one of: {', '.join(_ENDINGS)}.")
    if any(isinstance(path, Path) and path.resolve() == out.resolve() for path in given.values()):
        raise OutputError(f"--out {out} is one of the inputs. Choose another name.")
    with staged_file(out, overwrite=arguments.overwrite, is_ours=_has_the_note) as staged:
        field = register(**given, progress=progress)
        with progress.stage("Writing", until=1):
            write_field(field, staged, note=_NOTE)
    summary = f"Wrote {out}. The largest displacement is {field.magnitude().array.max():.1f} mm."
    check = ["organmotion", "propagate", arguments.fixed, arguments.moving, "--fields", out, "--out", "check"]
    hint = f"\nFor its overlay, Jacobian and error bar: {shlex.join(map(str, check))}"
    return summary if 1 in field.grid.size else summary + hint


def _has_the_note(path: Path) -> bool:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return _NOTE.encode() in file.read(_HEADER_BYTES)
    except (OSError, EOFError, zlib.error):
        return False
