"""Running the user's own TotalSegmentator (Wasserthal et al. 2023), version 2.2 or newer."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, cast

import numpy as np

from organmotion.anatomy.gi_organs import KINDS, check_scan, organs_by_name
from organmotion.anatomy.segmentation_settings import SegmentationSettings
from organmotion.core.errors import InputError, MissingPackageError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.images import write_image
from organmotion.io.segmentations import read_segmentation
from organmotion.runs.workspace import workspace

FILE_NAME = "totalsegmentator.seg.nrrd"
_TASKS = {"ct": "total", "mr": "total_mr"}
_FINE_MM = 1.5
_NO_GPU, _SAVED = "No GPU detected", "Saved in "
_PART = re.compile(r"Predicting(?: part (\d+) of (\d+))? ?\.\.\.")
_CONFIG = {"totalseg_id": "", "prediction_counter": 0, "send_usage_stats": False, "statistics_disclaimer_shown": True}


def has_package() -> bool:
    """Whether TotalSegmentator is installed in this Python, as Slicer's extension does it. Nothing is imported."""
    return find_spec("totalsegmentator") is not None


def segment(scan: Image, settings: SegmentationSettings, progress: Progress) -> Structures:
    """All the structures that TotalSegmentator finds, on the scan's grid and under its own names."""
    check_scan(scan)
    modality, resolution = settings.modality, settings.resolution
    if modality == "auto":
        modality = "ct" if scan.is_ct else "mr"
    command = [*_program(), "--task", _TASKS[modality], "--ml"]
    with (
        progress.stage(f"Segmenting the {modality.upper()}", until=1),
        workspace(Path(tempfile.gettempdir())) as watched,  # so that a killed job leaves no scan
        tempfile.TemporaryDirectory(dir=watched, ignore_cleanup_errors=True) as temporary,  # for this user alone
    ):
        folder = Path(temporary)
        write_image(_unsheared(scan), folder / "scan.nii")
        command += ["-i", str(folder / "scan.nii"), "-o", str(folder / "labels.nii")]
        environment, fast = _without_statistics(folder), ["--fast"]
        if not _run(command + fast * (resolution == "fast"), environment, progress, needs_gpu=resolution == "auto"):
            progress.warn("There is no GPU, so TotalSegmentator used its fast model, with 3 mm voxels.")
            _run(command + fast, environment, progress)
        structures = read_segmentation(folder / "labels.nii", scan.grid)
    if missing := [kind for kind in KINDS if kind not in organs_by_name(structures)]:
        progress.warn(f"TotalSegmentator took the scan for {modality.upper()}, and found no {' or '.join(missing)}.")
    if not structures.segments:
        raise InputError(f"TotalSegmentator found nothing in the scan. Is it a 3D {modality.upper()} of a body?")
    return structures


def _program() -> list[str]:
    if has_package():
        return [sys.executable, "-P", "-m", "totalsegmentator.bin.TotalSegmentator"]
    if program := shutil.which("TotalSegmentator"):
        return [program]
    raise MissingPackageError(
        "TotalSegmentator is not installed. Run `pip install TotalSegmentator`, here or in another environment whose "
        "commands are on the PATH. Or give a segmentation of your own."
    )


def _unsheared(scan: Image) -> Image:
    """The scan on an orthogonal grid. TotalSegmentator reads NIfTI, which loses the shear of a tilted gantry."""
    if np.allclose(scan.grid.axes.T @ scan.grid.axes, np.eye(3), atol=1e-3):
        return scan
    return scan.on(scan.grid.isotropic_around(scan.grid.corners_mm, _FINE_MM), outside=float(scan.array.min()))


def _without_statistics(folder: Path) -> dict[str, str]:
    """The environment in which TotalSegmentator sends no usage statistics.

    Only its config.json can turn them off, so it gets a temporary home folder, with the user's own weights.
    """
    home = Path(os.environ.get("TOTALSEG_HOME_DIR") or Path.home() / ".totalsegmentator")
    (folder / "config.json").write_text(json.dumps(_CONFIG), encoding="utf-8")
    ours = {"TOTALSEG_HOME_DIR": str(folder), "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    return {"TOTALSEG_WEIGHTS_PATH": str(home / "nnunet" / "results"), **os.environ, **ours}


def _run(command: list[str], environment: dict[str, str], progress: Progress, needs_gpu: bool = False) -> bool:
    """Run it until it has saved, since on macOS it can hang afterwards. False if it `needs_gpu` and found none."""
    last = "it said nothing"
    with _output_of(command, environment) as lines:
        for line in filter(None, map(str.strip, lines)):
            if line.startswith(_SAVED):
                return True
            if needs_gpu and line.startswith(_NO_GPU):
                return False
            if part := _PART.fullmatch(line):
                progress.advance(int(part[1] or 1) / (int(part[2] or 1) + 1))
            last = line
    raise InputError(
        f"TotalSegmentator stopped: {last.rstrip('.')}. Its first run needs the internet, to fetch its weights. If "
        "memory ran out, crop the scan or choose the fast resolution."
    )


@contextmanager
def _output_of(command: list[str], environment: dict[str, str]) -> Iterator[IO[str]]:
    """Run a command and yield its output. It is ended with the block, or with this process."""
    with subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("end_with_parent.py")), *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    ) as child:
        yield cast(IO[str], child.stdout)
