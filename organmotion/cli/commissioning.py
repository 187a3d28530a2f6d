"""`organmotion twin evaluate`."""

import argparse
from pathlib import Path

from organmotion.cli.options import Commands, add_command, assignments
from organmotion.cli.register import add_weights, given_weights
from organmotion.core.field_formats import FIELD_FORMATS
from organmotion.core.progress import Progress

# Each option, with its keyword of `evaluate_twin` and its help.
_RETURNED = {
    "--field": ("fields", "a displacement field, DICOM registration or transform"),
    "--inverse-field": ("inverse_fields", "the same system's field the other way, for inverse consistency"),
    "--contours": ("contours", "the organs, propagated from the reference to the phase"),
    "--warped-dose": ("warped_doses", "the dose, mapped from the phase to the reference"),
    "--warped-image": ("warped_images", "the phase's image, warped on to the reference"),
}
_SUMMARY = {
    "tre_mean_mm": "Mean TRE in mm",
    "mean_distance_mm": "Mean distance to agreement in mm",
    "dose_error_mean_gy": "Mean dose error in Gy",
    "image_rmse": "Image RMSE",
}


def add_evaluate(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "score registrations against a twin's true motion", _evaluate)
    parser.add_argument("twin", type=Path, metavar="RUN", help="the folder of `twin build`")
    phases = parser.add_mutually_exclusive_group()
    phases.add_argument("--phase", type=int, metavar="N", help="default: the one that DICOM cites, or that moves most")
    phases.add_argument("--all-phases", action="store_true", help="and accumulate the dose over them")
    parser.add_argument(
        "--method", action="append", metavar="NAME", help="none, or a method of `register` (default: bspline)"
    )
    add_weights(parser)
    parser.add_argument("--dose", type=Path, metavar="FILE", help="the planned dose (default: the twin's)")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="dose_threshold_gy or high_dose_gy")

    returned = parser.add_argument_group(
        "results of another system", "Files of one NAME are one method. {phase} in FILE stands for 000, 001, ..."
    )
    for option, (keyword, text) in _RETURNED.items():
        returned.add_argument(option, dest=keyword, action="append", metavar="NAME=FILE", help=text)
    returned.add_argument(
        "--field-direction", choices=("forward", "backward"), help="forward (default): the reference was fixed"
    )
    returned.add_argument("--field-format", default="auto", choices=FIELD_FORMATS, help="default: by content")
    returned.add_argument(
        "--lies-on", choices=("reference", "phase"), help="if the contours, dose or image went the other way"
    )
    returned.add_argument("--as-given", action="store_true", help="score even what fits better when read another way")

    report = parser.add_argument_group("report")
    report.add_argument("--tolerance", action="append", metavar="NAME=VALUE", help="such as tre_mean_mm=1.5")
    report.add_argument("--case", default="", metavar="TEXT", help="a label, which should not name the patient")
    report.add_argument("--system", default="", metavar="TEXT", help="the name of the tested system")
    report.add_argument("--system-version", default="", metavar="TEXT")


def _evaluate(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.commissioning import evaluate_twin

    same = ("field_direction", "field_format", "lies_on", "as_given", "phase", "all_phases", "dose", "overwrite")
    options = {name: getattr(arguments, name) for name in (*same, "case", "system", "system_version")}
    options |= {keyword: assignments(option, getattr(arguments, keyword)) for option, (keyword, _) in _RETURNED.items()}
    run = evaluate_twin(
        arguments.twin,
        arguments.out,
        methods=arguments.method,
        weights=given_weights(arguments),
        tolerances=assignments("--tolerance", arguments.tolerance),
        settings=assignments("--set", arguments.set),
        progress=progress,
        **options,
    )
    width, lines, shown = max(map(len, run.methods)), [], set[str]()
    for metric, title in _SUMMARY.items():
        rows = {method: [run.metrics.get((method, kind, metric)) for kind in run.organs] for method in run.methods}
        rows = {method: values for method, values in rows.items() if any(value is not None for value in values)}
        if rows and (set(rows) - shown or metric.startswith("dose")):
            shown |= set(rows)
            lines += [f"{title}, {run.states}:", " " * width + "".join(f"{kind:>13}" for kind in run.organs)]
            lines += [method.ljust(width) + "".join(map(_cell, values)) for method, values in rows.items()]
    for method in run.methods[1:]:
        caveat = " (patient not recognised: rule out another scan of them)" if method in run.trained_on else ""
        caveat = " (not independent)" if method in run.not_independent else caveat
        lines.append(f"Verdict on {method}: {run.verdict(method)}{caveat}")
    return "\n".join([*lines, f"Report: {run.report}"])


def _cell(value: float | None) -> str:
    return f"{'-' if value is None else f'{value:.2f}':>13}"
