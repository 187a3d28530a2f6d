"""Forecasts from a cine and one contour, on real livers, against the vessels that vessel_tracker.py follows.

Usage: python Testing/benchmarks/clinic_real_cines.py [NAME:REFERENCE_FRAME ...]
Each vessel in turn is the target, as a disc of 8 mm radius. Training takes the first 30 s.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import ndimage

import organmotion as om

SHARED = Path(os.environ.get("ORGANMOTION_SHARED", "../shared"))
RADIUS_MM, UNTIL_S, MOST_VESSELS = 8, 30, 4
FAINT_VESSELS = {"ON65:10": (73, 70)}
"""By row and column. The other tracker rejects them, and follows them only with a wider patch and a lower threshold."""


def scores(cine, reference, point, track):
    """The mean errors of the forecast, of hold-last and as reported, the coverage, the median radius and the flags."""
    grid = cine.grid
    true_mm = grid.to_mm(np.column_stack([track[:, ::-1], np.zeros(len(track))]))
    disc = np.linalg.norm(grid.points_mm() - grid.to_mm([*point[::-1], 0]), axis=-1) < RADIUS_MM
    contour = om.Structures.from_masks([("vessel", disc)], grid)
    model = om.train_contour_predictor(cine, contour, reference_frame=reference, until_s=UNTIL_S)
    run = om.run_cine_predictor(model, cine)
    then, now = (
        np.column_stack([np.interp(times_s, cine.times_s, axis, right=np.nan) for axis in true_mm.T])
        for times_s in (run.times_s, run.issued_s)
    )
    known = np.isfinite(then - now).all(axis=1)
    errors_mm, held_mm = (np.linalg.norm(each - then, axis=1)[known] for each in (run.centroids_mm("vessel"), now))
    radii_mm, reported_mm = run.intervals_mm("vessel")[known], run.headline[1]["vessel"][0]
    covered = 100 * np.mean(errors_mm <= radii_mm)
    return errors_mm.mean(), held_mm.mean(), reported_mm, covered, np.median(radii_mm), run.flagged_percent


def main(cases):
    sys.path.append(str(SHARED / "tools"))
    from vessel_tracker import _follow, track_vessels

    warnings.simplefilter("ignore", om.OrganMotionWarning)
    for name, reference in (case.split(":") for case in cases):
        folder = SHARED / f"data/cine/liver_{name}"
        cine = om.read_cine(folder / "cine.nrrd", times=np.loadtxt(folder / "times_s.txt")).upright()
        points, tracks = track_vessels(cine.frames[:, 0], int(reference))
        vessels = list(zip(points, tracks.swapaxes(0, 1), strict=True))[:MOST_VESSELS]
        if faint := FAINT_VESSELS.get(f"{name}:{reference}"):
            frames, still = ndimage.gaussian_filter(cine.frames[:, 0], (0, 0.6, 0.6), output=float), (len(cine), 2)
            vessels.append((faint, _follow(frames, int(reference), np.array(faint), 8, np.zeros(still), (10, 4), 0.4)))
        for point, track in vessels:
            found = scores(cine, int(reference), point, track)
            line = "{:.2f} mm, hold-last {:.2f}, reported {:.2f}; {:.0f}% within {:.1f} mm; {:.0f}% flagged"
            print(f"{name}:{reference} at {point}: ratio {found[0] / found[1]:.2f};", line.format(*found), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["KS81:26", "JY02:20", "ON65:10"])
