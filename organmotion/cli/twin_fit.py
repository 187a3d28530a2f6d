"""`organmotion twin fit`."""

import argparse
from pathlib import Path

from organmotion.cli.options import Commands, add_command
from organmotion.core.field_formats import FIELD_FORMATS
from organmotion.core.progress import Progress


def add_fit(commands: Commands) -> None:
    parser = add_command(commands, "fit", "fit a wave to an organ's measured motion", _fit)
    parser.add_argument("twin", type=Path, metavar="RUN", help="a twin of the reference scan, with any wave")
    measured = parser.add_argument_group("what was measured", "With both, the images check how the fields are read.")
    measured.add_argument("--fields", nargs="+", metavar="FILE", help="in order, or one with {phase} for 000, 001, ...")
    measured.add_argument("--images", nargs="+", metavar="FILE", help="the phases of a breathing-free 4D series")
    parser.add_argument("--interval-s", type=float, required=True, metavar="S", help="the time between phases")
    parser.add_argument("--organ", metavar="KIND", help="default: the twin's first")
    parser.add_argument("--per-phase", action="store_true", help="fit the wave's height and place to each phase alone")
    parser.add_argument(
        "--field-direction",
        choices=("forward", "backward"),
        help="forward if the scan was fixed (default: if they show it)",
    )
    parser.add_argument("--field-format", default="auto", choices=FIELD_FORMATS, help="the fields' units and axes")
    parser.add_argument("--as-given", action="store_true", help="fit fields that seem to be read the wrong way")
    parser.add_argument("--method", default="bspline", metavar="NAME", help="how to register the images")


def _fit(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.fitting import fit_twin

    names = ("interval_s", "fields", "images", "organ", "per_phase", "field_direction", "field_format", "method")
    options = {name: getattr(arguments, name) for name in (*names, "as_given", "overwrite")}
    run = fit_twin(arguments.twin, arguments.out, progress=progress, **options)
    wave, metrics = run.wave, run.metrics
    return (
        f"{run.organ}: {wave.amplitude_mm:.1f} mm high, {wave.wavelength_mm:.1f} mm long, {wave.speed_mm_s:.2f} mm/s\n"
        f"Largest differences: mean {metrics['mean_difference_mm']:.2f} mm, maximum "
        f"{metrics['max_difference_mm']:.2f} mm, log-Jacobian {metrics['log_jacobian_difference']:.3f}\n"
        f"Report: {run.report}"
    )
