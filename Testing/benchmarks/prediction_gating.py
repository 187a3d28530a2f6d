"""The gate against the known motion of the scans that make_clinic_scans.py writes.

Usage: python Testing/benchmarks/prediction_gating.py SCANS OUT
For breath-holds, give that generator the trace that this writes: prediction_gating.py --holds TRACE NEW_TRACE
"""

import csv
import sys
from pathlib import Path

import numpy as np
from scipy import ndimage

import organmotion as om

HOLDS_FROM_S, HOLD_S = (150, 200), 20


def write_holds(source, path):
    """A recorded liver trace that stops twice on its way to exhale, a quarter of a breath short of it."""
    rows = np.loadtxt(source)
    for from_s in HOLDS_FROM_S:
        heights_mm = rows[:, 2]
        is_near = heights_mm > np.dot(np.percentile(heights_mm, (5, 95)), (0.25, 0.75))
        at = np.flatnonzero(is_near & ~np.roll(is_near, 1) & (0.2 * np.arange(len(rows)) > from_s))[0]
        rows = np.insert(rows, at, np.tile(rows[at], (5 * HOLD_S, 1)), axis=0)
    rows[:, 0] = 0.2 * np.arange(len(rows))
    np.savetxt(path, rows)


def print_gate(run, truth):
    with truth.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["structure"] == "tumour"]
    times_s, *axes = np.array([[float(row[key]) for key in ("time_s", "x_mm", "y_mm", "z_mm")] for row in rows]).T
    known = run.times_s <= times_s[-1]
    true_mm = np.column_stack([np.interp(run.times_s[known], times_s, axis) for axis in axes])
    planned_mm = run.reference.grid.points_mm(run.structures.mask(run.training.target).array).mean(axis=0)
    away_mm, is_open = np.linalg.norm(true_mm - planned_mm, axis=1), run.gate_open[known]
    print(
        f"  open {is_open.mean():.0%}; {is_open[away_mm < 2].mean():.1%} of the time within 2 mm; "
        f"{np.mean(away_mm[is_open] > 5):.2%} of it beyond 5 mm; {run.flagged_percent:.1f}% flagged"
    )
    is_still = np.linalg.norm(np.gradient(true_mm, run.times_s[known], axis=0), axis=1) < 0.5
    for (span,) in ndimage.find_objects(ndimage.label(is_still)[0]):
        if (length_s := np.ptp(run.times_s[span])) > HOLD_S / 2:
            print(f"  a hold of {length_s:.0f} s, {away_mm[span].mean():.1f} mm away: open {is_open[span].mean():.0%}")


def main(scans, out):
    cine = scans / "cine.nrrd"
    chosen = {"reference_phase": 5, "cine": cine, "frame_interval_s": 0.17, "target": 2, "until_s": 60}
    model = om.train_cine_predictor(scans / "phases", scans / "labels.nrrd", out / "model", overwrite=True, **chosen)
    for name, hold_s in (("free", None), ("held", 1)):
        print(f"Gating on {name} breathing")
        print_gate(
            om.run_cine_predictor(model, cine, out / name, breath_hold_s=hold_s, overwrite=True), scans / "truth.csv"
        )


if __name__ == "__main__":
    (write_holds if sys.argv[1] == "--holds" else main)(*map(Path, sys.argv[-2:]))
