"""Score surrogate models against motion that they did not measure, in the test frames.

python Testing/benchmarks/surrogate_accuracy.py known DIR ...     each DIR has cine.nrrd, sliding_region.nrrd, truth.npz
python Testing/benchmarks/surrogate_accuracy.py vessels CINE REFERENCE_FRAME INTERVAL_S TRACKER.py
python Testing/benchmarks/surrogate_accuracy.py phantom
PYTHONPATH=Testing python Testing/benchmarks/surrogate_accuracy.py volumes SEED

truth.npz holds `backward` [frame, row, column, LPS mm] and the masks `body` and `interface`; frames are 0.34 s apart.
TRACKER.py defines track_vessels(frames, reference), which gives points [n, 2] and tracks [frame, n, 2] in pixels.
"""

import runpy
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import organmotion


def fit(cine, **options):
    with tempfile.TemporaryDirectory() as folder:
        run = organmotion.fit_surrogate_model(cine, Path(folder) / "run", **options)
        motions = {"model": run.motion, "registration": run.measured, "none": run.motion_of("none")}
        return run.model, run.test_frames, motions


def field_errors(label, cine, truth, masks, **options):
    model, frames, motions = fit(cine, reference_frame=0, build_frames=80, **options)
    line = f"{label:42}{model:32}"
    for name, motion in motions.items():
        errors_mm = np.stack([np.linalg.norm(motion.backward(i).vectors_mm[0] - truth[i], axis=-1) for i in frames])
        line += f"  {name} " + " / ".join(f"{errors_mm[mask[frames]].mean():.2f}" for mask in masks)
    print(line, flush=True)


def known(*folders):
    print("Mean error in mm: body / interface")
    for folder in map(Path, folders):
        cine, truth = organmotion.read_cine(folder / "cine.nrrd", 0.34), dict(np.load(folder / "truth.npz"))
        region = {"sliding_region": folder / "sliding_region.nrrd"}
        cases = {"region supplied": region, "region proposed": {}, "paper": {**region, "preset": "paper"}}
        for case, options in cases.items():
            field_errors(
                f"{folder.name}, {case}", cine, truth["backward"], (truth["body"], truth["interface"]), **options
            )


def phantom():
    print("Mean error in mm: body")
    for plane in ("sagittal", "coronal"):
        sample = organmotion.make_cine(plane, seed=1)
        truth = [sample.backward(frame).vectors_mm[0] for frame in range(len(sample.cine))]
        body = np.repeat(sample.body.array, len(truth), axis=0)
        field_errors(f"{plane}, region proposed", sample.cine, truth, (body,))


def volumes(seed):
    from support.breathing_volumes import record

    made = record(30, 2.1, (2.8, 3, 4), seed=int(seed))
    grid, region = made.volumes.grid, {"sliding_region": made.sliding_region}
    points_mm, tumour_mm = grid.points_mm(made.body.array)[::37], grid.points_mm(made.structures.mask("tumour").array)
    print(f"{grid.size}. Mean error in mm: body / the tumour's centre")
    cases = {"region supplied": region, "region proposed": {}, "paper": {**region, "preset": "paper"}}
    for case, options in cases.items():
        began = time.perf_counter()
        options = {"motion": made.volumes, "reference_frame": 0, "segmentation": made.structures, **options}
        model, frames, motions = fit(made.cine, **options)
        line = f"{case:18}{model:32}{time.perf_counter() - began:.0f} s"
        for name, motion in motions.items():
            misses_mm = [
                (
                    points_mm + motion.backward(i).at(points_mm) - made.breaths[i].at_rest(points_mm),
                    motion.shapes(i).centroids_mm["tumour"] - made.breaths[i].moved(tumour_mm).mean(axis=0),
                )
                for i in frames
            ]
            means_mm = (np.linalg.norm(part, axis=-1).mean() for part in zip(*misses_mm, strict=True))
            line += f"  {name} " + " / ".join(f"{mean_mm:.2f}" for mean_mm in means_mm)
        print(line, flush=True)


def vessels(path, reference, interval_s, tracker):
    cine = organmotion.read_cine(path, float(interval_s))
    points, tracks = runpy.run_path(tracker)["track_vessels"](cine.frames[:, 0], int(reference))
    points_mm, tracks_mm = (
        pixels[..., ::-1] @ cine.grid.affine[:3, :2].T + cine.grid.origin_mm for pixels in (points, tracks)
    )
    run = organmotion.fit_surrogate_model(cine, reference_frame=int(reference))
    test = np.array(run.test_frames)
    print(f"{len(points)} vessels in {len(test)} test frames, without contours; {run.model}. Mean error in mm:")

    def report(label, motion, states, shift_mm=0):
        moved_mm = np.array([motion.moved(state, points_mm) for state in states]) - shift_mm
        print(f"  {label} {np.nanmean(np.linalg.norm(moved_mm - tracks_mm[test], axis=-1)):.2f}", flush=True)

    for name, motion in {"none": run.motion_of("none"), "model": run.motion, "registration": run.measured}.items():
        report(name, motion, test)
    for down_mm, across_mm in ((0, 0), (5, 0), (0, 5)):
        pixels = np.divide((down_mm, across_mm), cine.grid.spacing_mm[1::-1])
        frames = [ndimage.shift(frame, pixels, np.float32, order=1, mode="nearest") for frame in cine.frames[test, 0]]
        later = replace(cine[test], frames=np.array(frames)[:, None])
        tracked = organmotion.apply_surrogate_model(run, later)
        flagged = sum(bool(row.flags) for row in tracked.frames)
        label = f"tracker, shifted by {down_mm} and {across_mm} mm ({flagged} flagged. {tracked.baseline_in_words})"
        report(label, tracked.motion, range(len(test)), cine.grid.axes[:, :2] @ (across_mm, down_mm))
    live, took_ms = run.tracker(), []
    for frame, time_s in enumerate(later.times_s):
        began = time.perf_counter()
        live.step(later.frame(frame), time_s)
        took_ms.append(1000 * (time.perf_counter() - began))
    print(f"  ms a frame: median {np.median(took_ms):.1f}, 99th percentile {np.percentile(took_ms, 99):.1f}")


if __name__ == "__main__":
    commands = {"known": known, "vessels": vessels, "phantom": phantom, "volumes": volumes}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        raise SystemExit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
