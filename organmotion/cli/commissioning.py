"""`organmotion twin evaluate`."""

from functools import partial
from pathlib import Path

from organmotion.cli.options import Assignments, Commands, add_job, add_settings
from organmotion.commissioning.settings import EvaluationSettings


def add_evaluate(commands: Commands) -> None:
    parser = add_job(commands, "evaluate", "score registrations against a twin's true motion", "evaluate_twin")
    parser.add_argument("twin", type=Path, metavar="RUN", help="the folder of `twin build`")
    parser.add_argument(
        "--method",
        dest="methods",
        action="append",
        metavar="NAME",
        help="none, or one of `register` (default: bspline)",
    )
    parser.add_argument("--weights", action=Assignments, metavar="METHOD=WEIGHTS", help="the folder of `train`")
    parser.add_argument("--dose", type=Path, metavar="FILE", help="the planned dose (default: the twin's)")
    returned = parser.add_argument_group(
        "results of another system", "Files of one NAME are one method. {phase} in FILE stands for 000, 001, ..."
    )
    add_file = partial(returned.add_argument, action=Assignments, metavar="NAME=FILE")
    add_file("--field", dest="fields", help="a DVF, DICOM registration or transform")
    add_file("--inverse-field", dest="inverse_fields", help="the same system's inverse DVF, for inverse consistency")
    add_file("--contours", help="the organs, propagated from the reference to the phase")
    add_file("--warped-dose", dest="warped_doses", help="the dose, mapped from the phase to the reference")
    add_file("--warped-image", dest="warped_images", help="the phase's image, warped to the reference")
    add_settings(parser, EvaluationSettings)
    add_values = partial(parser.add_argument, action=Assignments, metavar="NAME=VALUE")
    add_values("--tolerance", dest="tolerances", help="such as tre_mean_mm=1.5")
    add_values("--set", dest="settings", help="a setting by its name, such as high_dose_gy=30")
