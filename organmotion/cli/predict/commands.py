"""`organmotion predict`: the group of commands, with train and run."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from organmotion.cli.options import Commands, add_command, add_group, given_options
from organmotion.cli.predict import cine as predict_cine
from organmotion.cli.predict import scans
from organmotion.cli.predict.scans import RAW_HELP, add_raw_options, raw_options
from organmotion.core.errors import SettingError
from organmotion.core.progress import Progress


def add_commands(commands: Commands, summary: str) -> None:
    predict = add_group(commands, "predict", summary)

    scans.add_commands(predict)

    train = add_command(predict, "train", "learn a patient's breathing from the start of a scan", _train, out="MODEL")
    train.add_argument("raw", type=Path, metavar="RAW|PHASES", help=f"{RAW_HELP}; or a 4D scan")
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
    add_raw_options(train)
    add_raw_options(run)


def _train(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.prediction.radial import train_predictor

    if predict_cine.is_asked_for(arguments):
        return predict_cine.train(arguments, progress)
    if arguments.liver is None:
        raise SettingError("A radial scan needs --liver. A 4D scan needs --reference-phase, and --cine or --trace.")
    chosen = given_options(arguments, "liver", "target", "gi", "until_s", "preset") | _output(arguments, progress)
    run = train_predictor(arguments.raw, arguments.segmentation, options=raw_options(arguments), **chosen)
    return f"Trained on {len(run.model.times_s)} spokes, until {run.trained_until_s:.1f} s.\nReport: {run.report}"


def _run(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.prediction.radial import run_predictor
    from organmotion.prediction.runs import METHODS

    chosen = given_options(arguments, "from_s", "until_s", "horizon_s", "margin_mm", "allowed_outside_percent")
    chosen |= _output(arguments, progress)
    run = predict_cine.run(arguments, chosen) or run_predictor(
        arguments.model, arguments.raw, options=raw_options(arguments), **chosen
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


def _output(arguments: argparse.Namespace, progress: Progress) -> dict[str, Any]:
    return {"out": arguments.out, "overwrite": arguments.overwrite, "progress": progress}
