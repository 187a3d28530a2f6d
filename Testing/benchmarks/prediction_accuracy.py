"""Both presets against the known motion of an independent generator, trained on the scan's first half.

Usage: python Testing/benchmarks/prediction_accuracy.py SCAN OUT [default|paper ...]
SCAN is the folder that ../shared/tools/make_radial_scan.py wrote. A run that is already in OUT is scored again.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

import organmotion as om
from organmotion.runs.tables import read_table
from organmotion.signals.baselines import kernel_regression

LABELS = {"tumour": 2, "liver": 1, "stomach": 3, "duodenum": 4, "colon": 5, "small_bowel": 6}


def read_truth(path):
    rows = read_table(path)
    columns = ("time_s", "x_mm", "y_mm", "z_mm")
    return {name: np.array([[float(r[c]) for c in columns] for r in rows if r["structure"] == name]) for name in LABELS}


def at(track, times_s):
    return np.column_stack([np.interp(times_s, track[:, 0], axis) for axis in track.T[1:]])


def published_bound_mm(track):
    """The least that the paper's Equation 3 can err: on the true trace, along its main axis alone, at the best width.

    Its newest navigator is centred on the spoke before the newest, so 340 ms past that is three spokes ahead.
    """
    centred = track[:, 1:] - track[:, 1:].mean(axis=0)
    windows = sliding_window_view(centred @ np.linalg.svd(centred, full_matrices=False)[2][0], 6)
    known, later = np.array_split(windows, 2)
    distances = cdist(later[:, :3], known[:, :3])
    forecasts = (kernel_regression(distances, known[:, 5], width_mm) for width_mm in np.geomspace(0.05, 2, 12))
    return min(np.abs(each - later[:, 5]).mean() for each in forecasts), np.abs(later[:, 2] - later[:, 5]).mean()


def predict(scan, out, preset, half_s):
    if (out / preset).exists():
        return om.load_run(out / preset)
    roles = {"liver": 1, "target": 2, "until_s": half_s, "preset": preset}
    model = om.train_predictor(scan / "scan.h5", scan / "labels.nrrd", out / f"{preset}-model", overwrite=True, **roles)
    return om.run_predictor(model, scan / "scan.h5", out / preset, from_s=half_s)


def main(scan, out, *presets):
    scan, out = Path(scan), Path(out)
    truth = read_truth(scan / "truth.csv")
    times_s = truth["tumour"][:, 0]
    for preset in presets or ("default", "paper"):
        run = predict(scan, out, preset, times_s[len(times_s) // 2])
        known = run.times_s <= times_s[-1] + 1e-6
        then_s, issued_s = run.times_s[known], run.issued_s[known]
        labels = dict(list(LABELS.items())[: None if preset == "default" else 2])
        errors = {name: run.centroids_mm(str(label))[known] - at(truth[name], then_s) for name, label in labels.items()}
        print(
            f"\n{preset}: {known.sum()} forecasts, {run.flagged_percent:.1f}% flagged (all scored). Mean errors in mm:"
        )
        print(f"{'':12}{'true':>7}{'reported':>10}{'hold last':>11}{'in interval':>13}{'its median':>12}")
        for name, label in labels.items():
            error, radii = np.linalg.norm(errors[name], axis=1), run.intervals_mm(str(label))[known]
            held = np.linalg.norm(at(truth[name], issued_s) - at(truth[name], then_s), axis=1).mean()
            means = f"{error.mean():7.2f}{run.headline[1][str(label)][0]:10.2f}{held:11.2f}"
            print(f"{name:12}{means}{np.mean(error <= radii):13.1%}{np.median(radii):12.2f}")
        planned_mm = run.reference.grid.points_mm(run.structures.mask("2").array).mean(axis=0)
        away_mm, is_open = np.linalg.norm(at(truth["tumour"], then_s) - planned_mm, axis=1), run.gate_open[known]
        print(f"The gate is open for {is_open[away_mm < 2].mean():.0%} of the time that the tumour is within 2 mm.")
        print(
            f"It is over 5 mm away for {(is_open & (away_mm > 5)).sum() / max(is_open.sum(), 1):.1%} of the open time."
        )
        if preset == "paper":
            bound_mm, late_mm = published_bound_mm(truth["tumour"])
            print(f"On the tumour's true trace, its forecaster errs by {bound_mm:.2f} mm at best.")
            print(f"Holding the true position of its newest navigator errs by {late_mm:.2f} mm.")


if __name__ == "__main__":
    main(*sys.argv[1:])
