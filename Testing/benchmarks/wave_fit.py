"""How well `twin fit` recovers a hidden wave in the real CT's stomach, from noisy fields and from noisy images.

Usage: python Testing/benchmarks/wave_fit.py ../shared/data/abdomen/ct
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import organmotion as om
from organmotion.core.arrays import bounding_box

HIDDEN = {"amplitude_mm": 7.0, "wavelength_mm": 47.0, "speed_mm_s": 2.6, "quiet_share": 0.15}
PHASES, FIELD_NOISE_MM, IMAGE_NOISE_HU = 21, 0.5, 20


def summary(twin, inside):
    """[phase, (mean displacement, maximum, mean log-Jacobian)] of a twin's exact fields."""
    fields = (twin.motion.forward(phase).on(inside.grid) for phase in range(PHASES))
    pairs = ((f.magnitude().array[inside.array], f.jacobian().array[inside.array]) for f in fields)
    return np.array([(sizes.mean(), sizes.max(), np.log(jacobians).mean()) for sizes, jacobians in pairs])


def main(data, work, sources):
    scan = om.read_image(data / "image.nii.gz")
    structures = om.read_segmentation(data / "labels.nii.gz", scan.grid)
    scan = scan.crop(bounding_box(structures.mask(6).array, np.ceil(40 / np.array(scan.grid.spacing_mm[::-1]))))

    def build(name, settings):
        return om.build_twin(scan, structures, {"stomach": 6}, work / name, phases=PHASES, settings=settings)

    hidden = build(
        "hidden", {f"stomach.{name}": value for name, value in HIDDEN.items()} | {"noise_sd": IMAGE_NOISE_HU}
    )
    template, inside, rng = build("template", {}), hidden.structures.mask(6), np.random.default_rng(0)
    true = summary(hidden, inside)
    print("hidden:", HIDDEN)
    for source in sources:
        if source == "fields":
            exact = (hidden.motion.forward(phase).on(scan.grid).vectors_mm for phase in range(PHASES))
            given = [om.Field(each + rng.normal(0, FIELD_NOISE_MM, each.shape), scan.grid) for each in exact]
        else:
            given = [hidden.motion.image(phase) for phase in range(PHASES)]
        began = time.perf_counter()
        fit = om.fit_twin(template, work / source, interval_s=hidden.times_s[1], **{source: given})
        print(f"from {source}, in {time.perf_counter() - began:.0f} s:", fit.metrics, *fit.warnings, sep="\n")
        differences = np.abs(summary(build(f"from-{source}", fit.twin_settings), inside) - true).max(axis=0)
        print(
            "  its twin against the hidden one: mean {:.2f} mm, maximum {:.2f} mm, log-Jacobian {:.4f}".format(
                *differences
            )
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder), sys.argv[2:] or ("fields", "images"))
