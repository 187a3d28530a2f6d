"""Time and memory of the commands at full size, a spoke's latency at the scanner's pace, and gridding against BART.

Usage: python Testing/benchmarks/prediction_speed.py SCAN OUT [commands|live|gridding|memory ...]
SCAN is the folder that ../shared/tools/make_radial_scan.py wrote. `live` and `memory` need the model that `commands`
leaves in OUT. `memory` runs only when named. Linux only; `gridding` needs Debian's bart.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import organmotion as om

HALF_S = 297.5


def timed(title, *command):
    began = time.perf_counter()
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0, command
    elapsed_s = time.perf_counter() - began
    print(f"{title}: {elapsed_s:.1f} s, {usage.ru_maxrss / 1e6:.3f} GB", flush=True)
    return elapsed_s


def commands(scan, out):
    predict, raw = (sys.executable, "-m", "organmotion", "predict"), scan / "scan.h5"
    roles = f"--liver 1 --target 2 --gi 3 --gi 4 --gi 5 --gi 6 --until-s {HALF_S} --overwrite".split()
    timed(
        "Training",
        *predict,
        "train",
        raw,
        "--segmentation",
        scan / "labels.nrrd",
        *roles,
        "--out",
        out / "default-model",
    )
    elapsed_s = timed("Replay", *predict, "run", out / "default-model", raw, "--overwrite", "--out", out / "default")
    record = om.load_run(out / "default").record
    print(f"{HALF_S / elapsed_s:.1f} times real time, with its warm-up, scoring and report", record.timings_s)
    print({name: round(value, 1) for name, value in record.results["speed"].items()})


def memory(scan, out):
    """A third of the replay above, and then a small matrix for up to 15 minutes.

    A child's peak counts its parent's memory too, so all the work is done in children.
    """
    predict, small = (sys.executable, "-m", "organmotion", "predict"), out / "small"
    replay, raw = ("--overwrite", "--out", out / "part", "--until-s"), small / "scan/scan.h5"
    timed("Replay of 603 spokes", *predict, "run", out / "default-model", scan / "scan.h5", *replay, HALF_S + 102.5)
    settings = (f"--set={each}" for each in ("duration_s=1000", "matrix=32", "slices=20", "coils=2"))
    timed("Small scan", *predict, "simulate", *settings, "--overwrite", "--out", raw.parent)
    roles = ("--liver=liver", "--target=tumour", "--gi=stomach", "--gi=colon", "--until-s=100", "--overwrite")
    contours = ("--segmentation", raw.with_name("segmentation.seg.nrrd"))
    timed("Its training", *predict, "train", raw, *roles, *contours, "--out", small / "model")
    for until_s in (400, 1000):
        timed(f"Its replay of {until_s - 100} s", *predict, "run", small / "model", raw, *replay, until_s)


def live(scan, out, warm_s=52, paced_s=24):
    """The first blocks are hurried through. In the paced part, two drift updates run."""
    model, latencies_ms = om.load_run(out / "default-model"), []
    with om.open_raw(scan / "scan.h5") as raw, model.stream() as predictor:
        start_s = 306
        for spoke in raw.spokes(start_s, start_s + warm_s + 15):
            predictor.wait_for_drift(spoke.time_s)
            predictor.push(spoke)
        began = time.perf_counter() - spoke.time_s
        for spoke in raw.spokes(start_s + warm_s + 15, start_s + warm_s + 15 + paced_s):
            time.sleep(max(began + spoke.time_s - time.perf_counter(), 0))
            arrived = time.perf_counter()
            predictor.push(spoke)
            latencies_ms.append(1000 * (time.perf_counter() - arrived))
    median, p99, most = np.percentile(latencies_ms, (50, 99, 100))
    print(f"{len(latencies_ms)} paced spokes: median {median:.1f}, 99th percentile {p99:.1f}, most {most:.1f} ms")
    print("Drift updates:", ", ".join(f"{each:.1f} s" for each in predictor.drift.update_times_s[-2:]))


def gridding(scan, out, n_spokes=350):
    """Both get the same density-compensated samples of all 8 coils, from memory or the page cache. Scale is ignored."""
    from organmotion.radial.calibration import Calibration
    from organmotion.radial.gridding import PreparedSpokes, angular_widths_rad, grid_coils

    def write_cfl(name, array):
        (out / f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
        (out / f"{name}.cfl").write_bytes(array.astype(np.complex64).tobytes(order="F"))

    with om.open_raw(scan / "scan.h5") as raw:
        plain = Calibration(raw.encoding, np.eye(raw.encoding.n_coils, dtype=np.complex64), np.zeros(3))
        spokes = [(plain.prepare(spoke), spoke.angle_rad) for spoke in map(raw.spoke, range(n_spokes))]
    spectra, angles = (np.array(part) for part in zip(*spokes, strict=True))
    views, n = PreparedSpokes(spectra, angles, angular_widths_rad(angles)), spectra.shape[-1]
    began = time.perf_counter()
    ours = grid_coils(views)
    ours_s = time.perf_counter() - began
    radii = np.fft.fftfreq(n, 1 / n)[:, None]
    write_cfl("trajectory", np.stack([radii * np.cos(angles), radii * np.sin(angles), 0 * radii * angles]))
    weighted = spectra.reshape(n_spokes, -1, n) * views.widths_rad[:, None, None].astype(np.float32)
    write_cfl("samples", weighted.transpose(2, 0, 1)[None])
    files = (out / name for name in ("trajectory", "samples", "image"))
    bart_s = timed("bart nufft -a", "bart", "nufft", "-a", "-d", f"{n}:{n}:1", *files)
    theirs = np.fromfile(out / "image.cfl", np.complex64).reshape(ours.shape)
    scale = np.vdot(theirs, ours) / np.vdot(theirs, theirs)
    difference = np.linalg.norm(ours - scale * theirs) / np.linalg.norm(ours)
    print(f"Ours: {ours_s:.2f} s, {bart_s / ours_s:.1f} times as fast. They differ by {difference:.2%}.")


if __name__ == "__main__":
    scan, out = map(Path, sys.argv[1:3])
    out.mkdir(exist_ok=True)
    for part in sys.argv[3:] or ("commands", "live", "gridding"):
        {"commands": commands, "live": live, "gridding": gridding, "memory": memory}[part](scan, out)
