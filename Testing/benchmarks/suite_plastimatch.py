"""Take Plastimatch round a whole blind suite through DICOM, as a clinic would take its own system.

python Testing/benchmarks/suite_plastimatch.py SENT RETURNED
organmotion twin commission SUITE RETURNED --system Plastimatch --out RUN

SENT is the --send of `organmotion twin suite`. Plastimatch writes no deformable REG, so its DVFs come back as MHA,
and the propagated contours as RTSTRUCT. Needs plastimatch and dciodvfy.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

REGISTRATION = """[GLOBAL]
fixed={fixed}
moving={moving}
moving_roi={view}
vf_out={field}
[STAGE]
xform=bspline
optim=lbfgsb
impl=plastimatch
metric={metric}
max_its=20
res=3 3 3
grid_spac=120 120 120
regularization_lambda={weight}
[STAGE]
res=2 2 2
grid_spac=40 40 40
[STAGE]
max_its=12
res=1 1 1
grid_spac=15 15 15
"""


def run(*command):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def main(sent, returned, scratch):
    files = [path for path in sorted(sent.rglob("*.dcm")) if path.name.startswith("RT") or path.stem.endswith("1")]
    print(f"dciodvfy: {sum(run('dciodvfy', path).count('Error') for path in files)} errors in {len(files)} files")
    returned.mkdir()
    reference = sent / "reference"
    for number, case in enumerate(path for path in sorted(sent.iterdir()) if path.is_dir() and path != reference):
        field, view = returned / f"{case.name}.mha", scratch / "view.mha"
        metric, weight, least = ("mi", 0.02, -999) if case.name in ("cbct", "contrast") else ("mse", 0.1, -5000)
        run("plastimatch", "threshold", "--input", case, "--above", least, "--output", view)
        names = {"fixed": reference, "moving": case, "view": view, "field": field, "metric": metric, "weight": weight}
        (scratch / "job.txt").write_text(REGISTRATION.format(**names))
        run("plastimatch", "register", scratch / "job.txt")
        run("plastimatch", "xf-invert", "--input", field, "--output", scratch / "inverse.mha", "--iterations", 5)
        contours = "--input", reference / "RTSTRUCT.dcm", "--xf", scratch / "inverse.mha", "--referenced-ct", case
        run("plastimatch", "warp", *contours, "--output-dicom", returned / f"contours{number}")
        print(f"{case.name}: done", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(*(Path(argument).absolute() for argument in sys.argv[1:3]), Path(folder))
