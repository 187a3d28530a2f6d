"""The forecaster on recorded traces, and on vessels that an independent tracker follows through real liver cines.

Usage: python Testing/benchmarks/prediction_traces.py
"""

import os
import sys
from pathlib import Path

import numpy as np

import organmotion as om
from organmotion.signals.baselines import linear_forecasts
from organmotion.signals.forecast import Forecaster

SHARED = Path(os.environ.get("ORGANMOTION_SHARED", "../shared"))
COLUMNS = {
    "lung_paired/*external.txt": 1,
    "lung_paired/*target.txt": 2,
    "liver_targets/*.txt": 2,
    "skin_markers/*.csv": "z",
    "varian_rpm.vxp": None,
}


def rms(values):
    return np.sqrt(np.square(values).mean())


def print_traces(horizon_s=0.4):
    print(f"{1000 * horizon_s:.0f} ms ahead, from 60 s on: the RMSE over hold-last's and the linear filter's")
    for pattern, column in COLUMNS.items():
        for path in sorted((SHARED / "data/traces").glob(pattern)):
            trace = om.read_trace(path, column, warn=lambda message: None)
            times_s, values = trace.times_s, trace.values
            ours, spreads = Forecaster(horizon_s, np.median(np.diff(times_s))).follow(times_s, values)
            scored = (times_s >= times_s[0] + 60) & (times_s + horizon_s <= times_s[-1])
            forecasts = np.array([ours[:, 0], values, linear_forecasts(times_s, values, horizon_s)])
            miss, held, linear = (forecasts - np.interp(times_s + horizon_s, times_s, values))[:, scored]
            covered = np.mean(np.abs(miss) <= spreads[scored])
            ratios = f"{rms(miss) / rms(held):.2f} {rms(miss) / rms(linear):.2f}"
            print(f"  {path.stem:30} {ratios}; the interval holds {covered:.0%}")


def print_vessels(horizon_s=0.34):
    sys.path.insert(0, str(SHARED / "tools"))
    from vessel_tracker import track_vessels

    print(f"{1000 * horizon_s:.0f} ms ahead, from 30 s on: the mean error in the plane, over hold-last's")
    for folder in sorted((SHARED / "data/cine").glob("liver_*")):
        cine = om.read_cine(folder / "cine.nrrd", frame_interval_s=1 / 6).upright()
        times_s, tracks = np.loadtxt(folder / "times_s.txt"), track_vessels(cine.frames[:, 0], 0)[1]
        if not (tracks := tracks[:, np.isfinite(tracks).all(axis=(0, 2))]).size:
            print(f"  {folder.name}: the tracker follows no vessel")
            continue
        signals, interval_s = tracks.reshape(len(tracks), -1), np.median(np.diff(times_s))
        leading = np.column_stack([tracks[..., 0].mean(axis=1), signals])
        together = Forecaster(horizon_s, interval_s, leading.shape[1]).follow(times_s, leading)[0][:, 1:]
        alone = np.hstack(
            [Forecaster(horizon_s, interval_s, 2).follow(times_s, own)[0] for own in tracks.swapaxes(0, 1)]
        )
        true = np.column_stack([np.interp(times_s + horizon_s, times_s, own) for own in signals.T])
        scored = (times_s >= times_s[0] + 30) & (times_s + horizon_s <= times_s[-1])
        errors = [
            np.linalg.norm((own - true).reshape(tracks.shape)[scored], axis=2).mean()
            for own in (together, alone, signals)
        ]
        ratios = f"{errors[0] / errors[2]:.2f} forecast together, {errors[1] / errors[2]:.2f} each alone"
        print(f"  {folder.name}, {tracks.shape[1]} vessels: {ratios}")


if __name__ == "__main__":
    print_traces()
    print_vessels()
