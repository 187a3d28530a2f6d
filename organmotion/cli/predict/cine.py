"""`organmotion predict` from images: `train` and `run` for a 4D scan with a cine or a trace, and `drift`."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from organmotion.cli.options import Commands, add_command, given_options
from organmotion.core.errors import SettingError
from organmotion.core.progress import Progress

if TYPE_CHECKING:
    from organmotion.prediction.runs import PredictionRun

_TIMING = ("frame_interval_s", "trace_offset_s")
_TRAINING = ("reference_phase", "cine", "trace", "dose", "sliding_region", *_TIMING)
_RADIAL = ("angles", "tick_ms", "spoke_interval_s", "voxel_mm")
_TIMED_SCAN = re.compile(r"(?P<time>[-+]?\d*\.?\d+(e[-+]?\d+)?)\s*s?\s*=\s*(?P<path>.+)", re.IGNORECASE)


def add_options(train: argparse.ArgumentParser, run: argparse.ArgumentParser) -> None:
    phases = train.add_argument_group("for a 4D scan")
    phases.add_argument(
        "--reference-phase",
        type=int,
        metavar="N",
        help="the phase that SEG is drawn on, from 0 (default: the one that an RTSTRUCT names)",
    )
    phases.add_argument("--cine", type=Path, help="in one plane or several")
    phases.add_argument("--trace", metavar="FILE[#COLUMN]", help="an external signal to follow instead of a cine")
    phases.add_argument("--dose", type=Path, metavar="FILE", help="planned on the 4D scan, for each run's DVHs")
    phases.add_argument("--sliding-region", type=Path, metavar="FILE", help="on the reference phase (default: found)")
    replay = run.add_argument_group("for a model from a 4D scan")
    replay.add_argument("--scan", action="append", metavar="S=IMAGE", help="a 3D scan at that time, for drift; repeat")
    for group in (phases, replay):
        group.add_argument("--frame-interval-s", type=float, metavar="S", help="if the cine has no times")
        group.add_argument("--trace-offset-s", type=float, metavar="S", help="the cine's time at the trace's time 0")


def add_commands(predict: Commands) -> None:
    drift = add_command(predict, "drift", "forecast drift alone, from a few timed 3D scans", _drift)
    scan_help = "a 3D scan and its time in seconds; repeat, in any order"
    drift.add_argument("--scan", action="append", required=True, metavar="S=IMAGE", help=scan_help)
    drift.add_argument("--segmentation", type=Path, required=True, metavar="SEG", help="drawn on the earliest scan")
    drift.add_argument("--target", metavar="SEGMENT", help="the structure to gate on")
    drift.add_argument("--gi", action="append", metavar="SEGMENT", help="an organ to follow; repeat (default: all)")
    drift.add_argument("--dose", type=Path, metavar="FILE", help="planned on the earliest scan, for DVHs")
    drift.add_argument("--until-s", type=float, metavar="S", help="default: past the last scan by the mean gap")
    drift.add_argument("--margin-mm", type=float, metavar="M", help="of the gate around the target (default: 3)")
    drift.add_argument("--allowed-outside-percent", type=float, metavar="P", help="of the target (default: 5)")


def is_asked_for(arguments: argparse.Namespace) -> bool:
    return bool(given_options(arguments, *_TRAINING))


def train(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.prediction.cine import train_cine_predictor

    _refuse(arguments, "a radial scan", "liver", *_RADIAL)
    if arguments.preset != "default":
        raise SettingError("--preset paper is for a radial scan. Leave it out.")
    chosen = given_options(arguments, *_TRAINING, "target", "gi", "until_s", "overwrite")
    model = train_cine_predictor(arguments.raw, arguments.segmentation, arguments.out, progress=progress, **chosen)
    return f"Trained until {model.trained_until_s:.1f} s.\n{model.set_up}\nReport: {model.report}"


def run(arguments: argparse.Namespace, chosen: dict[str, Any]) -> PredictionRun | None:
    """None if the model is not from a 4D scan."""
    from organmotion.runs.record import read_record

    if read_record(arguments.model).kind != "cine-model":
        _refuse(arguments, "a model from a 4D scan", "scan", *_TIMING)
        return None
    from organmotion.api.prediction.cine import run_cine_predictor

    _refuse(arguments, "a radial scan", *_RADIAL)
    chosen = chosen | given_options(arguments, *_TIMING)
    return run_cine_predictor(arguments.model, arguments.raw, scans=_timed_scans(arguments.scan), **chosen)


def _drift(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.prediction.drift import predict_drift
    from organmotion.prediction.runs import METHODS

    options = ("target", "gi", "dose", "until_s", "margin_mm", "allowed_outside_percent", "overwrite")
    scans, chosen = _timed_scans(arguments.scan), given_options(arguments, *options)
    run = predict_drift(scans, arguments.segmentation, arguments.out, progress=progress, **chosen)
    width = max(map(len, run.names))
    lines = [
        f"{len(run.times_s)} forecasts, until {run.times_s[-1]:g} s. "
        f"Centroid error in mm at the last scan, {run.scan_times_s[-1]:g} s, from those before it:",
        " " * width + "".join(f"{title:>15}" for title in METHODS.values()),
    ]
    for name in run.names:
        lines.append(name.ljust(width) + "".join(f"{run.scan_errors_mm(name, each)[-1]:15.2f}" for each in METHODS))
    return "\n".join([*lines, f"Report: {run.report}"])


def _timed_scans(texts: list[str] | None) -> dict[float, Path]:
    scans: dict[float, Path] = {}
    for text in texts or ():
        if not (match := _TIMED_SCAN.fullmatch(text.strip())):
            raise SettingError(f"--scan takes a time in seconds and an image, as in 120.5=scan.nrrd, not {text!r}.")
        if (time_s := float(match["time"])) in scans:
            raise SettingError(f"Two scans are at {time_s:g} s. Give each its own time.")
        scans[time_s] = Path(os.path.expanduser(match["path"]))  # noqa: PTH111, Path's raises on "~typo"
    return scans


def _refuse(arguments: argparse.Namespace, purpose: str, *names: str) -> None:
    for name in given_options(arguments, *names):
        raise SettingError(f"--{name.replace('_', '-')} is for {purpose}. Leave it out.")
