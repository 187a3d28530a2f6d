"""Does the suite's CBCT case predict a real CBCT? Each method registers both to the same real planning CT.

PYTHONPATH=Testing python Testing/benchmarks/suite_reality.py ../shared/data/pairs/pancreas [--released CHECKOUT]

CHECKOUT holds release 0.1.0, whose engine is then run too. All scans are resampled to 2 × 2 × 3 mm, to save time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import organmotion as om
from organmotion.anatomy.field_of_view import field_of_view
from organmotion.commissioning.cases import case_settings
from organmotion.registration.methods import register

OLD_ENGINE = """import sys, organmotion as om
om.write_field(om.register(*map(om.read_image, sys.argv[1:3])), sys.argv[3])"""


def released_engine(checkout, scratch):
    def method(fixed, moving):
        paths = [scratch / f"{name}.nrrd" for name in ("fixed", "moving", "field")]
        for image, path in zip((fixed, moving), paths, strict=False):
            om.write_image(image, path)
        cache = Path(tempfile.gettempdir(), "organmotion-0.1.0-kernels")
        own = os.environ | {"PYTHONPATH": str(checkout.absolute()), "NUMBA_CACHE_DIR": str(cache)}
        done = subprocess.run([sys.executable, "-c", OLD_ENGINE, *paths], env=own, cwd=scratch, capture_output=True)
        if b"RegistrationError" in done.stderr:
            print("0.1.0 refuses this pair, and is scored as no registration")
            return om.Field.zero(fixed.grid)
        done.check_returncode()
        return om.read_field(paths[2])

    return method


def scan_and_organs(folder, name):
    scan = om.read_image(folder / name)
    drawn = om.read_segmentation(folder / f"{name}_rtstruct.dcm", scan.grid)
    corners_mm = scan.grid.points_mm(scan.array > -300)[::997]
    whole = scan.grid.crop(scan.grid.box_around(corners_mm, 25))
    grid = om.Grid(np.multiply(whole.size, whole.spacing_mm) // (2, 2, 3), (2, 2, 3), whole.origin_mm, whole.direction)
    masks = [
        (kind, drawn.mask(own).on(grid).array > 0.5)
        for kind in ("Stomach", "Bowel")
        for own in drawn
        if own.name.startswith(kind)
    ]
    return om.Image(scan.on(grid, outside=-1000).array.astype(np.int16), grid), om.Structures.from_masks(masks, grid)


def real_dice(field, planned, drawn, view):
    """On the planning CT, where the CBCT has data and the experts' contours."""
    where = om.Image(view & drawn.array.any(axis=(1, 2), keepdims=True), drawn.grid)
    carried, shown = (field.lands_in(mask, field.grid) for mask in (drawn, where))
    return 2 * (carried & planned.array & shown).sum() / ((carried & shown).sum() + (planned.array & shown).sum())


def main(arguments, scratch):
    (ct, planned), (cbct, drawn) = (scan_and_organs(arguments.folder, name) for name in ("planning", "cbct"))
    view = field_of_view(cbct).on(cbct.grid, nearest=True).array
    methods = {name: name for name in arguments.methods}
    methods |= {"0.1.0": released_engine(arguments.released, scratch)} if arguments.released else {}
    on_real = {"none": lambda fixed, moving: om.Field.zero(fixed.grid), **methods}
    for name, method in () if arguments.twins_only else on_real.items():
        field = register(ct, cbct, method, judged=False)
        cells = (f"{own} {real_dice(field, planned.mask(own), drawn.mask(own), view):.2f}" for own in planned.names)
        print(f"real CBCT, {name}: Dice", *cells, flush=True)
    for seed in arguments.seeds:
        twin = om.build_twin(ct, planned, {"stomach": "Stomach"}, settings=case_settings(ct, seed)["cbct"])
        scores = om.evaluate_twin(twin, methods=methods)
        for name in scores.methods:
            dices = (f"{own} {scores.metrics[name, own, 'dice']:.2f}" for own in scores.segments)
            errors = (f"{scores.metrics[name, own, 'tre_worse_mean_mm']:.1f}" for own in scores.segments)
            print(f"seed {seed}, {name}: Dice", *dices, "· mean TRE", *errors, "·", scores.verdict(name), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--released", type=Path)
    parser.add_argument("--methods", nargs="+", default=["bspline", "demons", "hsof", "evolution"])
    parser.add_argument("--twins-only", action="store_true")
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12])
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
