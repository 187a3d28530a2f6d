"""Score the registration, at its default settings, on real patients and beside its peers.

PYTHONPATH=Testing python Testing/benchmarks/registration_patients.py pancreas | liver | lung [--peers greedy elastix]
PYTHONPATH=Testing python Testing/benchmarks/registration_patients.py suite [--seeds N ...]

ORGANMOTION_SHARED names the folder of real data. Peers are given the same field of view and rigid alignment.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import registration_peers
from registration_engine import SHARED, timed
from support import degraded_pairs

import organmotion as om
from organmotion.anatomy.field_of_view import field_of_view
from organmotion.core.errors import RegistrationError
from organmotion.core.progress import Progress
from organmotion.io.segmentations import read_segmentation
from organmotion.registration import methods
from organmotion.registration.other_methods import register_aligned

DATA = SHARED / "data"
WRONG_MM = 3


def greedy(fixed, moving):
    def method(own, theirs, mask):
        images = (image.on(image.grid).to_sitk() for image in (own, theirs))
        return om.Field(registration_peers.greedy(*images)[0], own.grid)

    return register_aligned(method, fixed, moving, None, one_contrast=True, judged=False)


def contenders(arguments):
    yield "none", lambda fixed, moving: om.Field.zero(fixed.grid)
    yield "engine", om.register
    for name in arguments.peers:
        yield name, greedy if name == "greedy" else lambda *pair, name=name: methods.register(*pair, name, judged=False)


def dice(first, second, where=True):
    return 2 * (first & second & where).sum() / ((first & where).sum() + (second & where).sum())


def pancreas(arguments):
    """Dice of the whole contours, and of their parts on the slices where both scans have data and contours."""
    folder, scans, organs = DATA / "pairs/pancreas", {}, {}
    for name in ("cbct", "planning"):
        scans[name] = om.read_image(folder / name)
        drawn = read_segmentation(folder / f"{name}_rtstruct.dcm", scans[name].grid)
        organs[name] = [
            drawn.mask(own) for start in ("Stomach", "Bowel") for own in drawn if own.name.startswith(start)
        ]
    grid = scans["cbct"].grid
    shared = field_of_view(scans["cbct"]).on(grid, nearest=True).array
    shared &= om.Image(np.ones(scans["planning"].grid.shape, bool), scans["planning"].grid).on(grid, nearest=True).array
    drawn_in = [om.Image(shared & own.array.any(axis=(1, 2), keepdims=True), grid) for own in organs["cbct"]]
    for fixed, moving in (("cbct", "planning"), ("planning", "cbct")):
        for name, method in contenders(arguments):
            field, seconds = timed(lambda method=method, f=fixed, m=moving: method(scans[f], scans[m]))
            carried = [carry(own, field) for own in organs[moving]]
            parts = [own.array if fixed == "cbct" else carry(own, field) for own in drawn_in]
            cells = [
                f"{dice(own.array, theirs):.2f} ({dice(own.array, theirs, part):.2f})"
                for own, theirs, part in zip(organs[fixed], carried, parts, strict=True)
            ]
            print(f"on the {fixed:8} {name:8} stomach {cells[0]}, small bowel {cells[1]}, {seconds:.1f} s", flush=True)
            if arguments.pictures and name == "engine":
                overlay(
                    scans[fixed],
                    om.warp_image(scans[moving], field),
                    organs[fixed],
                    carried,
                    arguments.pictures / f"{fixed}.png",
                )


def carry(mask, field):
    """Nothing enters from beyond the scan."""
    return om.warp_image(om.Dose(mask.array.astype(np.float32), mask.grid), field, outside=0).array > 0.5


def overlay(fixed, warped, drawn, carried, path):
    """Both scans, with the fixed one's contours in red and the carried ones in cyan."""
    from matplotlib.figure import Figure

    slices = np.flatnonzero(drawn[0].array.any(axis=(1, 2)))
    figure = Figure((20, 8), layout="tight")
    for row, image in zip(figure.subplots(2, 5), (fixed, warped), strict=True):
        for axes, z in zip(row, slices[len(slices) // 10 :: len(slices) // 5], strict=False):
            axes.imshow(image.array[z], cmap="gray", vmin=-450, vmax=300)
            for own, theirs in zip(drawn, carried, strict=True):
                for mask, colour in ((own.array, "r"), (theirs, "c")):
                    axes.contour(mask[z], [0.5], colors=colour, linewidths=0.8)
            axes.set(xlim=(100, 410), ylim=(370, 100), xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


def at_landmarks(arguments, pairs):
    """`pairs` hold the paths of two images and of their landmarks."""
    cases = [(*map(om.read_image, paths[:2]), *map(degraded_pairs.landmarks, paths[2:])) for paths in pairs]
    for name, method in contenders(arguments):
        if name != "greedy":
            method(*cases[0][:2])  # loading and compiling are not timed
        rows = []
        for fixed, moving, (start_mm, in_liver), (end_mm, _) in cases:
            field, seconds = timed(lambda f=fixed, m=moving, method=method: method(f, m), 3 if name == "engine" else 1)
            errors_mm = np.linalg.norm(start_mm + field.held_at(start_mm) - end_mm, axis=1)
            rows.append([*(errors_mm[part].mean() for part in (in_liver, ~in_liver) if part.any()), seconds])
        *means_mm, seconds = np.mean(rows, axis=0)
        errors = " / ".join(f"{mean_mm:.2f}" for mean_mm in means_mm)
        print(f"{name:8} {errors} mm, {seconds:.2f} s a pair, at most {np.max(rows, axis=0)[-1]:.2f} s", flush=True)


def liver(arguments):
    """In the liver / outside it."""
    pairs = [
        [folder / f"{state}.{ending}" for ending in ("nrrd", "csv") for state in ("exhale", f"inhale_{number}")]
        for folder in sorted((DATA / "pairs/liver_mr").iterdir())
        for number in (1, 2)
    ]
    at_landmarks(arguments, pairs)


def lung(arguments):
    patterns = ("lung_4dct/phases/{}", "lung_4dct/landmarks/{}.csv")
    pairs = [[DATA / pattern.format(own) for pattern in patterns for own in (10, phase)] for phase in range(40, 90, 10)]
    at_landmarks(arguments, pairs)


def suite(arguments):
    """A good pair must be registered within 3 mm on average, with no warning. A wrong pair must be refused."""
    failures = 0
    for seed in arguments.seeds:
        for number in range(degraded_pairs.N_CASES):
            case, progress = degraded_pairs.make_case(DATA, number, seed), Progress()
            try:
                field = om.register(case.fixed, case.moving, progress=progress)
            except RegistrationError as error:
                is_right, outcome = case.fixed_mm is None, f"refused: {str(error)[:70]}"
            else:
                error_mm = np.inf if case.fixed_mm is None else case.errors_mm(field).mean()
                is_right, outcome = error_mm < WRONG_MM and not progress.warnings, f"{error_mm:.1f} mm"
            failures += not is_right
            print("right" if is_right else "WRONG", seed, number, f"{case.name}: {outcome}", flush=True)
    print(f"{failures} wrong outcomes in {degraded_pairs.N_CASES * len(arguments.seeds)} pairs")
    sys.exit(failures > 0)


def main():
    cases = {case.__name__: case for case in (pancreas, liver, lung, suite)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--peers", nargs="*", choices=["greedy", "elastix", "demons"], default=[])
    parser.add_argument("--seeds", type=int, nargs="+", default=[2])
    parser.add_argument("--pictures", type=Path, help="a folder for the overlays of the pancreas")
    arguments = parser.parse_args()
    cases[arguments.case](arguments)


if __name__ == "__main__":
    main()
