"""Forecasts from a 4D scan and a cine, against the known motion of the scans that make_clinic_scans.py writes.

Usage: python Testing/benchmarks/clinic_accuracy.py SCANS OUT
"""

import csv
import sys
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np

from organmotion import run_cine_predictor, train_cine_predictor

LABELS = {"tumour": "2", "liver": "1", "stomach": "3", "duodenum": "4", "colon": "5", "small_bowel": "6"}
SET_UP_MM = (0, 3, -4)


def true_tracks(path):
    tracks = {}
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            tracks.setdefault(row["structure"], []).append([float(row[k]) for k in ("time_s", "x_mm", "y_mm", "z_mm")])
    return {name: np.array(rows) for name, rows in tracks.items()}


def print_errors(run, truth):
    flags = {flag: f"{100 * n / len(run.flags):.0f}%" for flag, n in Counter(chain(*run.flags)).items()}
    print(f"{run.flagged_percent:.0f}% flagged {flags}; the gate is open {run.gate_open.mean():.0%}")
    for name, track in true_tracks(truth).items():
        known = run.times_s <= track[-1, 0] + 1e-6
        then, now = (
            np.column_stack([np.interp(times_s[known], track[:, 0], axis) for axis in track.T[1:]])
            for times_s in (run.times_s, run.issued_s)
        )
        key = name if name in run.names else LABELS[name]
        errors_mm = np.linalg.norm(run.centroids_mm(key)[known] - then, axis=1)
        held_mm = np.linalg.norm(now - then, axis=1).mean()
        covered = 100 * np.mean(errors_mm <= run.intervals_mm(key)[known])
        print(
            f"{name:12} {errors_mm.mean():.2f} mm; holding the last true position {held_mm:.2f} mm; "
            f"reported {run.independent.errors_mm[key]['forecast']:.2f} mm; "
            f"{covered:.0f}% within a median radius of {np.median(run.intervals_mm(key)):.1f} mm"
        )
        if name == "tumour":
            planned_mm = run.structures.grid.points_mm(run.structures.mask(key).array).mean(axis=0)
            away_mm = np.linalg.norm(then - (planned_mm - run.offset_mm + SET_UP_MM), axis=1)
            is_open = run.gate_open[known]
            print(
                f"The gate is open for {is_open[away_mm < 2].mean():.0%} of the time within 2 mm, and the tumour is "
                f"over 5 mm away for {np.mean(away_mm[is_open] > 5):.1%} of its open time"
            )


def main(scans, out):
    cine = scans / "cine.nrrd"
    chosen = {"reference_phase": 5, "cine": cine, "frame_interval_s": 0.17, "target": 2, "until_s": 60}
    model = train_cine_predictor(scans / "phases", scans / "labels.nrrd", out / "model", overwrite=True, **chosen)
    print(f"Set-up offset {model.offset_mm.round(2)} mm; {model.warnings}; {model.timings_s}")
    print_errors(run_cine_predictor(model, cine, out / "run", overwrite=True), scans / "truth.csv")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
