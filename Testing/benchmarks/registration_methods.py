"""Time and score each registration method: on a pair with a known field, or on twins.

python Testing/benchmarks/registration_methods.py --pair PAIR [--method NAME ...]
python Testing/benchmarks/registration_methods.py --twin RUN ... [--weights METHOD=WEIGHTS ...]

PAIR is a folder of fixed.nii, moving.nii, truth.nrrd and regions.nrrd (1: body, 2: bowel).
A twin is scored in the phase that moves most. Its dose is a Gaussian around the duodenum, as for a pancreatic tumour.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import organmotion as om
from organmotion.cli.options import Assignments
from organmotion.registration.methods import METHODS

PEAK_GY, SIGMA_MM = 50, 40


def warm_up(fixed, moving, methods, weights):
    """Loading and compiling are not timed."""
    middle = tuple(slice(count // 2 - 12, count // 2 + 12) for count in fixed.grid.shape)
    for method in methods:
        om.register(fixed.crop(middle), moving.crop(middle), method, weights=weights.get(method))


def on_pair(folder, methods, weights):
    fixed, moving, regions = (om.read_image(folder / name) for name in ("fixed.nii", "moving.nii", "regions.nrrd"))
    truth = om.read_field(folder / "truth.nrrd")

    def errors(field):
        error_mm = np.linalg.norm(field.vectors_mm - truth.vectors_mm, axis=-1)
        return f"{error_mm[regions.array > 0].mean():.2f} / {error_mm[regions.array == 2].mean():.2f} mm"

    print(f"{'none':10} {'':7} {errors(om.Field.zero(fixed.grid))}")
    warm_up(fixed, moving, methods, weights)
    for method in methods:
        began = time.perf_counter()
        field = om.register(fixed, moving, method, weights=weights.get(method))
        print(f"{method:10} {time.perf_counter() - began:5.1f} s {errors(field)}", flush=True)


def on_twin(twin, methods, weights):
    grid, duodenum = twin.reference.grid, twin.structures.mask(twin.organ_segments["duodenum"])
    squares = np.square(grid.points_mm() - grid.points_mm(duodenum.array).mean(axis=0)).sum(axis=-1)
    dose = om.Image((PEAK_GY * np.exp(-squares / (2 * SIGMA_MM**2))).astype(np.float32), grid)
    warm_up(twin.reference, twin.motion.image(twin.worst_phase), methods, weights)
    with tempfile.TemporaryDirectory() as folder:
        run = om.evaluate_twin(twin, Path(folder, "scores"), methods=methods, weights=weights, dose=dose)
        metrics = run.metrics

    def mean(method, metric):
        return np.mean([metrics[method, organ, metric] for organ in run.organs])

    print(f"| **`{twin.settings.preset}`** | | | | | | |")
    for method in run.methods:
        cells = (
            f"`{method}`{' †' * (method in run.not_independent)}",
            " / ".join(f"{metrics[method, organ, 'tre_mean_mm']:.2f}" for organ in run.organs),
            f"{1 - mean(method, 'tre_mean_mm') / mean('none', 'tre_mean_mm'):.0%}",
            f"{mean(method, 'dice'):.3f}",
            f"{mean(method, 'hd95_mm'):.2f}",
            f"{metrics[method, 'all organs', 'dwe_mean_percent']:.2f}",
            "" if method == "none" else f"{metrics[method, 'all organs', 'time_s']:.1f}",
        )
        print("|", " | ".join(cells), "|", flush=True)
    return run.warnings


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pair", type=Path)
    parser.add_argument("--twin", type=om.load_run, action="append", default=[])
    parser.add_argument("--method", action="append", help="default: all, but for networks without weights")
    parser.add_argument("--weights", action=Assignments, default={}, metavar="METHOD=WEIGHTS")
    arguments = parser.parse_args()
    weights = arguments.weights
    methods = arguments.method or [name for name, own in METHODS.items() if name in weights or not own.needs_weights]
    if arguments.pair:
        on_pair(arguments.pair, methods, weights)
    if arguments.twin:
        print("| Twin and method | TRE, mm | Cut | Dice | HD95, mm | Dose error, % | Seconds |\n" + "|---" * 7 + "|")
        warnings = [(twin.settings.preset, on_twin(twin, methods, weights)) for twin in arguments.twin]
        print(*(f"{preset}: {warning}" for preset, own in warnings for warning in own), sep="\n")


if __name__ == "__main__":
    main()
