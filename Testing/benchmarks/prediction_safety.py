"""On the built-in simulator, against its truth: drift, flags, gating through breath-holds, and the interval.

Usage: python Testing/benchmarks/prediction_safety.py [SEED]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import organmotion as om
from organmotion.api.prediction.simulation import make_patient
from organmotion.phantom.radial_patient import GUT
from organmotion.phantom.settings import SimulationSettings

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.prediction_checks import drift_errors_mm, first_flag_s, target_errors_mm, truly_inside


def predict(folder, settings, model=None):
    scan = om.simulate_radial_scan(folder / "scan", settings=settings, overwrite=True)
    roles = {"liver": "liver", "target": "tumour", "gi": GUT, "until_s": 100}
    model = model or om.train_predictor(scan.raw, scan.segmentation, folder / "model", **roles)
    run = om.run_predictor(
        model, scan.raw, folder / "run", from_s=100 if settings["duration_s"] > 100 else 0, overwrite=True
    )
    return scan, model, run, make_patient(SimulationSettings(**settings))[0]


def main(seed=0):
    with tempfile.TemporaryDirectory() as scratch:
        scan, model, run, patient = predict(Path(scratch), {"duration_s": 220, "seed": int(seed)})
        errors_mm, intervals_mm = target_errors_mm(run, scan)
        print(f"Regular breathing: {run.flagged_percent:.1f}% flagged. The tumour's mean error is")
        print(f"{errors_mm.mean():.2f} mm, and its 95% interval covers {np.mean(errors_mm <= intervals_mm):.1%}.")
        shares = [np.mean(np.less_equal(*target_errors_mm(run, scan, name))) for name in run.names]
        print("All structures:", *(f"{name} {share:.1%}" for name, share in zip(run.names, shares, strict=True)))
        print(f"Together {np.mean(shares):.1%}. The gate is open for {run.gate_open.mean():.0%} of the forecasts.")
        print("Drift, in mm: centroid error and mean surface distance")
        for organ in GUT:
            found = drift_errors_mm(run, patient, organ, n_moments=8).items()
            print(f"  {organ:12}", *(f"{method} {errors[0]:.2f} {errors[1]:.2f}  " for method, errors in found))

        # Later scans of the same patient, with other breaths. They are too short for a model that awaits drift.
        roles = {"liver": "liver", "target": "tumour", "until_s": 100, "overwrite": True}
        model = om.train_predictor(scan.raw, scan.segmentation, model.folder, **roles)
        events = {"duration_s": 42, "drift_mm": 0, "cough_s": 8, "shift_s": 39}
        for number, level_mm in enumerate((0, 4, 6, 9), start=1):  # at exhale, by the gate's boundary, and at inhale
            events["seed"] = int(seed) + number
            free = make_patient(SimulationSettings(**events | {"hold_s": 0}))[0]
            events["hold_s"] = float(
                free.times_s[(free.times_s > 12) & (abs(free.modes.weights[:, 0] - level_mm) < 0.8)][0]
            )
            _, _, run, patient = predict(Path(scratch), events, model)
            during = (run.times_s >= events["hold_s"] - 1) & (
                run.times_s < events["hold_s"] + SimulationSettings.hold_for_s + 2
            )
            wrong = run.gate_open[during] & ~truly_inside(run, patient, np.flatnonzero(during))
            cough_s, shift_s = (first_flag_s(run, events[event]) for event in ("cough_s", "shift_s"))
            print(
                f"Hold at {level_mm} mm: the gate is open for {run.gate_open[during].sum()} forecasts, wrongly for "
                f"{wrong.sum()}. The cough is flagged after {cough_s:.2f} s, and the shift after {shift_s:.2f} s.",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
