"""Time the paper's whole study, the tracker with each model, and a long cine, all on frames of 192 × 192.

python Testing/benchmarks/surrogate_speed.py DIR [study] [tracker] [long] [--long-frames 5000]

DIR keeps the cine and the runs. The tracker needs the study's. Run it twice: the first time compiles.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from twin_speed import timed_command

import organmotion

PIXEL_MM = 380 / 192


def fit(folder, cine, name, *options):
    masks = ("--reference-frame", 0, "--segmentation", folder / "organs.seg.nrrd")
    out = ("--out", folder / name, "--overwrite", "--progress", "none")
    seconds, peak_gb = timed_command("surrogate", "fit", folder / cine, *masks, *options, *out)
    run = organmotion.load_run(folder / name)
    print(
        f"{name}: {len(run.times_s)} frames in {seconds:.1f} s and {peak_gb:.2f} GB; {run.record.timings_s}", flush=True
    )


def track(run, cine):
    for score in run.ranking[:-1]:
        tracker, times_ms = run.tracker(score.model, follow=False), []
        for frame in range(len(cine)):
            began = time.perf_counter()
            _ = tracker.step(cine.frame(frame), cine.times_s[frame]).backward
            times_ms.append(1000 * (time.perf_counter() - began))
        median_ms, p99_ms = np.percentile(times_ms, (50, 99))
        print(f"{run.settings.preset:8}{score.model:34} median {median_ms:4.1f} ms, 99th percentile {p99_ms:4.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["study", "tracker", "long"])
    parser.add_argument("--long-frames", type=int, default=5000)
    arguments = parser.parse_args()
    folder = arguments.folder
    if not (folder / "cine.nrrd").exists():
        folder.mkdir(parents=True, exist_ok=True)
        sample = organmotion.make_cine("coronal", 180, pixel_mm=PIXEL_MM)
        organmotion.write_cine(sample.cine, folder / "cine.nrrd")
        organmotion.write_segmentation(sample.structures, folder / "organs.seg.nrrd")
    cine = organmotion.read_cine(folder / "cine.nrrd")
    if "study" in arguments.parts:
        for preset in ("paper", "default"):
            fit(folder, "cine.nrrd", preset, "--preset", preset)
    if "tracker" in arguments.parts:
        for preset in ("paper", "default"):
            track(organmotion.load_run(folder / preset), cine)
    if "long" in arguments.parts:
        order = np.arange(arguments.long_frames)
        repeated = organmotion.Cine(
            cine.frames[order % len(cine)].astype(np.float32), cine.grid, cine.interval_s * order
        )
        organmotion.write_cine(repeated, folder / "long.nrrd")
        del repeated
        fit(folder, "long.nrrd", "long")


if __name__ == "__main__":
    main()
