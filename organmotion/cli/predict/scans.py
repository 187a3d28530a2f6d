"""`organmotion predict`: reconstruct, contours, simulate and sample."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from organmotion.cli.options import Commands, add_command, assignments, given_options
from organmotion.core.progress import Progress

if TYPE_CHECKING:
    from organmotion.io.kspace.scan import RawOptions


RAW_HELP = "a radial stack-of-stars scan: ISMRMRD (.h5), Siemens twix (.dat) or BART (.cfl)"


def add_commands(predict: Commands) -> None:
    summary = "make the reference to contour on, 11 breathing states and the slow series"
    reconstruct = add_command(predict, "reconstruct", summary, _reconstruct)
    reconstruct.add_argument("raw", type=Path, metavar="RAW", help=RAW_HELP)
    reconstruct.add_argument("--until-s", type=float, metavar="S", help="as you will give it to train (default: all)")

    contours = add_command(predict, "contours", "carry a planning scan's contours onto the reference", _contours)
    contours.add_argument("reconstruction", type=Path, metavar="RUN", help="the folder of `predict reconstruct`")
    contours.add_argument("--image", type=Path, required=True, help="the planning CT or MR")
    contours.add_argument("--segmentation", type=Path, required=True, metavar="SEG", help="drawn on that image")

    add_raw_options(reconstruct)

    simulate = add_command(predict, "simulate", "write a free-breathing radial scan with known motion", _simulate)
    simulate.add_argument("--image", type=Path, help="any volume (default: the built-in torso)")
    simulate.add_argument("--segmentation", type=Path, metavar="SEG", help="drawn on that image")
    simulate.add_argument("--twin", type=Path, metavar="RUN", help="a twin's scan, structures and peristalsis instead")
    simulate.add_argument("--trace", type=Path, metavar="FILE", help="a breathing trace, with inhale upward")
    simulate.add_argument("--set", action="append", metavar="NAME=VALUE", help="such as duration_s=300 or cough_s=150")
    add_command(predict, "sample", "write a simulated 4D-CT, cine, trace and 3D scans to try", _sample, out="DIR")


def add_raw_options(parser: argparse.ArgumentParser) -> None:
    raw = parser.add_argument_group("what the file does not say")
    raw.add_argument("--angles", metavar="SCHEME", help="golden, half-turn, full-turn, or the step in degrees")
    raw.add_argument(
        "--tick-ms", type=float, metavar="MS", help="the unit of its time stamps (default: by its TR or vendor)"
    )
    raw.add_argument("--spoke-interval-s", type=float, metavar="S", help="in place of time stamps")
    raw.add_argument("--voxel-mm", type=float, nargs=2, metavar=("PIXEL", "SLICE"), help="for a BART array")


def _output(arguments: argparse.Namespace, progress: Progress) -> dict[str, Any]:
    return {"out": arguments.out, "overwrite": arguments.overwrite, "progress": progress}


def raw_options(arguments: argparse.Namespace) -> RawOptions | None:
    from organmotion.io.kspace.scan import RawOptions

    given = given_options(arguments, "angles", "tick_ms", "spoke_interval_s", "voxel_mm")
    return RawOptions(**given) if given else None


def _reconstruct(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.prediction.reconstruction import reconstruct_radial

    options = raw_options(arguments)
    run = reconstruct_radial(arguments.raw, until_s=arguments.until_s, options=options, **_output(arguments, progress))
    return (
        f"{len(run.state_depths_mm)} breathing states and {len(run.slow_times_s)} slow states.\n"
        f"Reference: {run.folder / 'reference.nrrd'}\nReport: {run.report}"
    )


def _contours(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.prediction.reconstruction import carry_contours

    run = carry_contours(
        arguments.reconstruction, arguments.image, arguments.segmentation, **_output(arguments, progress)
    )
    return f"Check and edit: {run.folder / 'segmentation.seg.nrrd'}\nReport: {run.report}"


def _simulate(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.prediction.simulation import simulate_radial_scan

    chosen = given_options(arguments, "image", "segmentation", "twin", "trace") | _output(arguments, progress)
    run = simulate_radial_scan(settings=assignments("--set", arguments.set), **chosen)
    return f"Scan: {run.raw}\nStructures at rest: {run.segmentation}\nReport: {run.report}"


def _sample(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.prediction.sample import write_clinic_sample

    write_clinic_sample(arguments.out, overwrite=arguments.overwrite, progress=progress)
    return f"Its report lists the files: {arguments.out / 'report.html'}"
