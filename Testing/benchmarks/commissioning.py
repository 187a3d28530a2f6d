"""On a twin of the real CT: dose errors against their analytic values, and whether misread registrations are caught.

Usage: python Testing/benchmarks/commissioning.py ../shared/data/abdomen/ct
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np

import organmotion as om
from organmotion.commissioning.returned import check_reading
from organmotion.commissioning.scoring import Truth
from organmotion.core.errors import InputError

GRADIENT_GY_MM, SHIFT_MM = np.array([0.05, -0.04, 0.06]), np.array([2.0, -3.0, 1.0])


def dose_errors(twin, truth, out):
    grid = twin.reference.grid
    dose = om.Image(40 + (grid.points_mm() - grid.centre_mm) @ GRADIENT_GY_MM, grid)
    shifted = om.Field(truth.forward.vectors_mm + SHIFT_MM, grid)
    fields = {"true": truth.forward, "shifted": shifted, "zero": om.Field.zero(grid)}
    run = om.evaluate_twin(twin, out, fields=fields, dose=dose)
    print(f"Mean dose error in Gy. The shift's analytic value is {GRADIENT_GY_MM @ SHIFT_MM:.4f}.")
    for method in run.methods:
        errors = (f"{kind} {run.metrics[method, kind, 'dose_error_mean_gy']:.4f}" for kind in run.organs)
        passes = sum(row.verdict == "pass" for row in run.verdicts if row.method == method)
        print(f"  {method}:", *errors, f"· {passes} measures passed · {run.verdict(method)}")


def readings(twin, truth):
    def is_stopped(field, direction):
        try:
            check_reading("field", field, direction, twin, truth, try_phases=True)
        except InputError:
            return True
        return False

    pairs = {"forward": (twin.reference, truth.image), "backward": (truth.image, twin.reference)}
    for method, (direction, pair) in itertools.product(("bspline", "demons", "hsof"), pairs.items()):
        field = om.register(*pair, method)
        flips = (om.Field(field.vectors_mm * signs, field.grid) for signs in itertools.product((1, -1), repeat=3))
        right, *wrong = (is_stopped(flipped, direction) for flipped in flips)
        wrong.append(is_stopped(field, "backward" if direction == "forward" else "forward"))
        print(
            f"{method}, {direction}: {'STOPPED' if right else 'accepted'} as it is; {sum(wrong)} of 8 wrong ones caught"
        )


if __name__ == "__main__":
    data, organs = Path(sys.argv[1]), {"stomach": 6, "duodenum": 19, "colon": 20}
    with tempfile.TemporaryDirectory() as folder:
        twin = om.build_twin(data / "image.nii.gz", data / "labels.nii.gz", organs, Path(folder, "twin"))
        truth = Truth(twin.motion, twin.worst_phase)
        dose_errors(twin, truth, Path(folder, "scores"))
        readings(twin, truth)
