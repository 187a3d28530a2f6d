"""`organmotion predict`: reconstruct, contours, train, run and simulate."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from organmotion.cli import predict_cine
from organmotion.cli.options import Commands, add_command, add_group, assignments, given_options
from organmotion.core.errors import SettingError
from organmotion.core.progress import Progress

if TYPE_CHECKING:
    from organmotion.io.kspace.scan import RawOptions

_RAW_HELP = "a radial stack-of-stars scan: ISMRMRD (.h5), Siemens twix (.dat) or BART (.cfl)"


def add_commands(commands: Commands, summary: str) -> None:
    predict = add_group(commands, "predict", summary)

    summary = "make the reference to contour on, 11 breathing states and the slow series"
    reconstruct = add_command(predict, "reconstruct", summary, _reconstruct)
    reconstruct.add_argument("raw", type=Path, metavar="RAW", help=_RAW_HELP)
    reconstruct.add_argument("--until-s", type=float, metavar="S", help="as you will give it to train (default: all)")

    contours = add_command(predict, "contours", "carry a planning scan's contours onto the reference", _contours)
    contours.add_argument("reconstruction", type=Path, metavar="RUN", help="the folder of `predict reconstruct`")
    contours.add_argument("--image", type=Path, required=True, help="the planning CT or MR")
    contours.add_argument("--segmentation", type=Path, required=True, metavar="SEG", help="drawn on that image")

    train = add_command(predict, "train", "learn a patient's breathing from the start of a scan", _train, out="MODEL")
    train.add_argument("raw", type=Path, metavar="RAW|PHASES", help=f"{_RAW_HELP}; or a 4D scan")
    train.add_argument("--segmentation", type=Path, required=True, metavar="SEG", help="drawn on the reference")
    train.add_argument("--liver", metavar="SEGMENT", help="a name or a label value; a radial scan needs it")
    train.add_argument("--target", metavar="SEGMENT", help="the structure to gate on")
    train.add_argument("--gi", action="append", metavar="SEGMENT", help="an organ that drifts; repeat for more")
    train.add_argument("--until-s", type=float, metavar="S", help="use the spokes before this time (default: all)")
    train.add_argument("--preset", default="default", choices=("default", "paper"))

    run = add_command(predict, "run", "replay a scan through the predictor, and score its forecasts", _run)
    run.add_argument("model", type=Path, metavar="MODEL", help="the folder of `predict train`")
    run.add_argument("raw", type=Path, metavar="RAW|CINE|TRACE", help="of the kind that the model was trained on")
    run.add_argument("--from-s", type=float, metavar="S", help="default: where training ended")
    run.add_argument("--until-s", type=float, metavar="S", help="default: the end of the scan")
    run.add_argument("--horizon-s", type=float, metavar="S", help="past the newest spoke (default: 0.34)")
    run.add_argument("--margin-mm", type=float, metavar="M", help="of the gate around the target (default: 3)")
    run.add_argument("--allowed-outside-percent", type=float, metavar="P", help="of the target (default: 5)")

    predict_cine.add_options(train, run)
    predict_cine.add_commands(predict)
    for parser in (reconstruct, train, run):
        raw = parser.add_argument_group("what the file does not say")
        raw.add_argument("--angles", metavar="SCHEME", help="golden, half-turn, full-turn, or the step in degrees")
        raw.add_argument(
            "--tick-ms", type=float, metavar="MS", help="the unit of its time stamps (default: by its TR or vendor)"
        )
        raw.add_argument("--spoke-interval-s", type=float, metavar="S", help="in place of time stamps")
        raw.add_argument("--voxel-mm", type=float, nargs=2, metavar=("PIXEL", "SLICE"), help="for a BART array")

    simulate = add_command(predict, "simulate", "write a free-breathing radial scan with known motion", _simulate)
    simulate.add_argument("--image", type=Path, help="any volume (default: the built-in torso)")
    simulate.add_argument("--segmentation", type=Path, metavar="SEG", help="drawn on that image")
    simulate.add_argument("--twin", type=Path, metavar="RUN", help="a twin's scan, structures and peristalsis instead")
    simulate.add_argument("--trace", type=Path, metavar="FILE", help="a breathing trace, with inhale upward")
    simulate.add_argument("--set", action="append", metavar="NAME=VALUE", help="such as duration_s=300 or cough_s=150")


def _output(arguments: argparse.Namespace, progress: Progress) -> dict[str, Any]:
    return {"out": arguments.out, "overwrite": arguments.overwrite, "progress": progress}


def _raw_options(arguments: argparse.Namespace) -> RawOptions | None:
    from organmotion.io.kspace.scan import RawOptions

    given = given_options(arguments, "angles", "tick_ms", "spoke_interval_s", "voxel_mm")
    return RawOptions(**given) if given else None


def _reconstruct(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.predict import reconstruct_radial

    options = _raw_options(arguments)
    run = reconstruct_radial(arguments.raw, until_s=arguments.until_s, options=options, **_output(arguments, progress))
    return (
        f"{len(run.state_depths_mm)} breathing states and {len(run.slow_times_s)} slow states.\n"
        f"Reference: {run.folder / 'reference.nrrd'}\nReport: {run.report}"
    )


def _contours(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.predict import carry_contours

    run = carry_contours(
        arguments.reconstruction, arguments.image, arguments.segmentation, **_output(arguments, progress)
    )
    return f"Check and edit: {run.folder / 'segmentation.seg.nrrd'}\nReport: {run.report}"


def _train(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.predict import train_predictor

    if predict_cine.is_asked_for(arguments):
        return predict_cine.train(arguments, progress)
    if arguments.liver is None:
        raise SettingError("A radial scan needs --liver. A 4D scan needs --reference-phase, and --cine or --trace.")
    chosen = given_options(arguments, "liver", "target", "gi", "until_s", "preset") | _output(arguments, progress)
    run = train_predictor(arguments.raw, arguments.segmentation, options=_raw_options(arguments), **chosen)
    return f"Trained on {len(run.model.times_s)} spokes, until {run.trained_until_s:.1f} s.\nReport: {run.report}"


def _run(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.predict import run_predictor
    from organmotion.prediction.runs import METHODS

    chosen = given_options(arguments, "from_s", "until_s", "horizon_s", "margin_mm", "allowed_outside_percent")
    chosen |= _output(arguments, progress)
    run = predict_cine.run(arguments, chosen) or run_predictor(
        arguments.model, arguments.raw, options=_raw_options(arguments), **chosen
    )
    roles = run.training
    names = list(dict.fromkeys([roles.leading, *roles.gi]))
    width = max(map(len, names))
    lines = [
        f"{len(run.times_s)} forecasts, {run.record.results['flagged_percent']:.1f}% flagged. "
        "Mean centroid error in mm, against what was measured afterwards:",
        " " * width + "".join(f"{title:>15}" for title in METHODS.values()),
    ]
    for name in names:
        errors = (run.metrics.get((method, "all", name, "centroid_mean_mm"), float("nan")) for method in METHODS)
        lines.append(name.ljust(width) + "".join(f"{error:15.2f}" for error in errors))
    return "\n".join([*lines, f"Report: {run.report}"])


def _simulate(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.predict_simulation import simulate_radial_scan

    chosen = given_options(arguments, "image", "segmentation", "twin", "trace") | _output(arguments, progress)
    run = simulate_radial_scan(settings=assignments("--set", arguments.set), **chosen)
    return f"Scan: {run.raw}\nStructures at rest: {run.segmentation}\nReport: {run.report}"
