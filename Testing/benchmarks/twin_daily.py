"""How much daily twins of the two real CTs change, measured on their states with numpy and scipy alone.

python Testing/benchmarks/twin_daily.py [--seeds 0 20 21] [--picture FILE.png]
"""

import argparse
import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support import twin_checks

import organmotion
from organmotion.report import slices

DATA = Path(os.environ.get("ORGANMOTION_SHARED", "../shared")) / "data"
ABDOMEN, PANCREAS = DATA / "abdomen/ct", DATA / "pairs/pancreas"
CASES = {
    "abdomen": (ABDOMEN / "image.nii.gz", ABDOMEN / "labels.nii.gz", {"stomach": 6, "duodenum": 19, "colon": 20}),
    "pancreas": (PANCREAS / "planning", PANCREAS / "planning_rtstruct.dcm", {"stomach": "Stomach_duo_planCT"}),
}
SOLID_LABELS, SPINE_LABELS = (2, 3, 5), range(26, 34)  # kidneys and liver, and vertebrae, of the abdomen


def bend_mm(points_mm, vectors_mm):
    """The largest distance from the rigid motion that fits best."""
    before, after = (each - each.mean(axis=0) for each in (points_mm, points_mm + vectors_mm))
    return np.linalg.norm(Rotation.align_vectors(after, before)[0].apply(before) - after, axis=1).max()


def spine_of(case, twin):
    if case == "abdomen":
        return np.isin(twin.structures.layers[0], SPINE_LABELS)
    spine = twin.reference.array > 350  # above the aorta's contrast agent
    x, y, _ = twin.reference.grid.points_mm(spine).T
    spine[spine] = (abs(x - 15) < 30) & (y > 105) & (y < 190)
    pieces = ndimage.label(spine)[0]
    return pieces == np.bincount(pieces[spine]).argmax()  # without specks of noise in the heart


def measure(case, twin):
    grid, stomach = twin.reference.grid, twin.organ_segments["stomach"]
    planned, spine, rows = twin.structures.mask(stomach).array, spine_of(case, twin), []
    for state in range(len(twin.motion)):
        backward = twin.motion.backward(state)
        today = twin.motion.contours(state, backward).mask(stomach).array
        forward = backward.invert(check=False)
        box = grid.box_around(grid.points_mm(planned), 50)
        near = np.zeros_like(forward.vectors_mm)
        near[box] = forward.vectors_mm[box]
        steps = grid.affine[:3, 2::-1]
        errors_mm = twin_checks.inverse_errors_mm(near, backward.vectors_mm, steps)
        solids = [0]
        if case == "abdomen":
            jacobians, inside = forward.jacobian().array, grid.contains(grid.points_mm() + forward.vectors_mm)
            solids = [abs(jacobians[inside & (twin.structures.layers[0] == n)].mean() - 1) for n in SOLID_LABELS]
        rows.append(
            (
                2 * (planned & today).sum() / (planned.sum() + today.sum()),
                100 * today.sum() / planned.sum(),
                bend_mm(grid.points_mm(spine), forward.vectors_mm[spine]),
                100 * max(solids),
                errors_mm.max(),
            )
        )
    dice, volume, bend, solid, inverse = np.transpose(rows)
    return (
        f"Dice {dice.mean():.2f}, volume {volume.min():.0f} to {volume.max():.0f}%, spine bends {bend.max():.2f} mm, "
        + (f"liver and kidneys change {solid.max():.1f}%, " if case == "abdomen" else "")
        + f"least Jacobian {twin.least_jacobian:.2f}, inverse within {inverse.max():.3f} mm"
    )


def draw_beside_the_real_cbct(path):
    twin = organmotion.build_twin(*CASES["pancreas"], preset="daily", appearance="cbct")
    images = {"Planning CT": twin.reference, "Real CBCT": organmotion.read_image(PANCREAS / "cbct")}
    images |= {f"Twin, fraction {state}": twin.motion.image(state) for state in (0, 4)}
    point_mm = np.array([20, 60, 310])
    figure = Figure((12, 6.2), layout="constrained")
    for column, (title, image) in zip(figure.subplots(2, 4).T, images.items(), strict=True):
        for axes, name in zip(column, ("axial", "sagittal"), strict=True):
            plane = slices.plane_through(name, point_mm, np.add((5, 75, 350), [[-150] * 3, [150] * 3]))
            slices.draw_scan(axes, plane, image, (-500, 300))
            axes.set_axis_off()
        column[0].set_title(title)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 20, 21])
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    for case in arguments.cases:
        for seed in arguments.seeds:
            twin = organmotion.build_twin(*CASES[case], preset="daily", seed=seed)
            print(f"{case}, seed {seed}: {measure(case, twin)}", flush=True)
    if arguments.picture:
        draw_beside_the_real_cbct(arguments.picture)


if __name__ == "__main__":
    main()
