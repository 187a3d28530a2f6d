"""The cases of a suite: what each twin is built with, and the blind images that go out."""

from pathlib import Path
from typing import Any

import numpy as np

from organmotion.commissioning.suite import CASES, Suite
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.exchange.settings import ExportSettings
from organmotion.exchange.states import Writer, export_states
from organmotion.exchange.uids import run_key
from organmotion.exchange.volumes import VolumeWriter

_CT_NOISE_HU, _MR_NOISE_SHARE = 10.0, 0.01
_INSTRUCTIONS = """A blind test of image registration, made by OrganMotion. The images are synthetic: not for treatment.

Register each case to the reference, with the reference as the fixed image, and with the settings that you use in the
clinic. The cases:

{cases}

Put the results in one folder: for each case, its DVF or DICOM registration. You may add the inverse DVF, the
reference's contours propagated to the case, and an RTDOSE mapped to the reference. Name each file or subfolder after
its case, unless it is DICOM that cites the case's images. Then score the folder with `organmotion twin commission`.
"""


def case_settings(scan: Image, seed: int) -> dict[str, dict[str, Any]]:
    """The `settings` of `build_twin` for each case. Each has its own seed, so that no case gives away another.

    Fresh noise hides which voxels have stayed where they were. ORGAN stands for the first organ.
    """
    rng = np.random.default_rng(seed)
    noise_sd = _CT_NOISE_HU if scan.is_ct else _MR_NOISE_SHARE * float(np.percentile(scan.array[::2, ::4, ::4], 99))
    fraction = {"preset": "daily", "phases": 1, "noise_sd": noise_sd}
    waves = {"preset": "paper", "phases": 3, "noise_sd": noise_sd, "hold_bone": True, "hold_skin": True}
    setup = {"daily.setup_mm": rng.uniform(8, 12), "daily.setup_deg": rng.uniform(2, 4)}
    cases: dict[str, dict[str, Any]] = {
        "rigid": fraction | setup | {"daily.only": "setup"},
        "peristalsis": waves | {"ORGAN.wavelength_mm": rng.uniform(45, 60)},
        "breathing": fraction | {"daily.only": "breath", "daily.breath_mm": rng.uniform(12, 16)},
        "daily": fraction,
        "cbct" if scan.is_ct else "contrast": fraction | {"appearance": "cbct" if scan.is_ct else "mr", "noise_sd": 0},
    }
    return {case: own | {"seed": int(rng.integers(2**31))} for case, own in cases.items()}


def write_blind(suite: Suite, folder: Path, progress: Progress) -> None:
    """The reference with its contours and dose, and each case's image. Nothing else in them depends on the truth."""
    chosen = suite.settings
    what = ("image", "segmentation", *["dose"] * bool(suite.dose))
    settings = ExportSettings(what=what, format=chosen.format, blind=True, frames=chosen.frames)
    writer: Writer = VolumeWriter(suite.reference, settings)
    if chosen.format == "dicom":
        from organmotion.exchange.dicom import DicomWriter

        writer = DicomWriter(suite.reference, run_key(suite.record), settings, state_names=suite.cases)
    export_states(suite.motion, suite.dose, settings, writer, folder, progress)
    (folder / "states.csv").unlink()
    for state, case in enumerate(suite.cases):
        for path in folder.glob(f"image_{state:03}.*"):
            path.rename(path.with_stem(case))
    cases = "\n".join(f"  {case}: {CASES[case]}" for case in suite.cases)
    (folder / "README.txt").write_text(_INSTRUCTIONS.format(cases=cases), encoding="utf-8")
