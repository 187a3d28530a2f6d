"""Stands in for TotalSegmentator's command, whose weights the tests lack.

It takes the options and settings that version 2.2 to 2.18 take for this job, prints what they print, and saves the real
output that STAND_IN_LABELS names. It notes each run in the file STAND_IN_LOG.
"""

import argparse
import gzip
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path


def install(folder, monkeypatch, labels, *, as_package=True):
    """Make this the TotalSegmentator that is found. Returns a function that gives the runs so far."""
    script = folder / ("totalsegmentator/bin/TotalSegmentator.py" if as_package else "TotalSegmentator")
    script.parent.mkdir(parents=True)
    script.write_text(f"#!{sys.executable}\n{Path(__file__).read_text(encoding='utf-8')}", encoding="utf-8")
    script.chmod(0o755)
    if as_package:
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH" if as_package else "PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("TOTALSEG_HOME_DIR", str(folder / "home"))
    monkeypatch.setenv("STAND_IN_LABELS", str(labels))
    monkeypatch.setenv("STAND_IN_LOG", str(log := folder / "log"))
    log.touch()
    return lambda: [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("-i", dest="input", type=Path, required=True)
    parser.add_argument("-o", dest="output", type=Path, required=True)
    parser.add_argument("-ml", "--ml", action="store_true", required=True)
    parser.add_argument("-f", "--fast", action="store_true")
    parser.add_argument("-ta", "--task", choices=("total", "total_mr"), default="total")
    arguments = parser.parse_args()
    assert arguments.input.name.endswith((".nii", ".nii.gz")), "anything else is taken for DICOM"
    assert arguments.output.name.endswith((".nii", ".nii.gz"))

    home = Path(os.environ["TOTALSEG_HOME_DIR"])
    config = json.loads((home / "config.json").read_text()) if (home / "config.json").exists() else {}
    scratch = shutil.copy(arguments.input, tempfile.mkdtemp(prefix="nnunet_tmp_"))
    shutil.copy(arguments.input, Path(os.environ["STAND_IN_LOG"]).with_name("seen.nii"))
    run = {"task": arguments.task, "fast": arguments.fast, "pid": os.getpid(), "scratch": scratch}
    run["statistics"] = config.get("send_usage_stats", True)
    run["weights"] = os.environ.get("TOTALSEG_WEIGHTS_PATH", str(home / "nnunet/results"))
    with Path(os.environ["STAND_IN_LOG"]).open("a") as log:
        print(json.dumps(run), file=log)

    if "STAND_IN_GPU" not in os.environ:
        print("No GPU detected. Running on CPU. This can be very slow.")
    print("Predicting..." if arguments.fast else "Predicting part 1 of 5 ...")
    time.sleep(float(os.environ.get("STAND_IN_SECONDS", "0")))

    with gzip.open(os.environ["STAND_IN_LABELS"]) as labels:
        content = labels.read()
    arguments.output.write_bytes(gzip.compress(content) if arguments.output.suffix == ".gz" else content)
    print("  Saved in 0.01s")
    time.sleep(600)  # as on macOS


if __name__ == "__main__":
    main()
