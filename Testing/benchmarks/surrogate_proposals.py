"""Where the diaphragm and the skin are proposed on the real cines, and on dimmed, noisy and cropped copies.

python Testing/benchmarks/surrogate_proposals.py PICTURE.png [SEED]
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import organmotion
from organmotion.core.errors import OrganMotionError
from organmotion.surrogate.preprocessing import preprocess

DOMES = {
    "liver_KS81": {45: 58, 60: 47, 80: 43, 95: 47, 110: 60},
    "liver_JY02": {50: 56, 62: 47, 80: 43, 95: 46, 110: 58},
    "liver_ON65": {60: 52, 70: 46, 82: 44, 95: 47, 105: 53},
    "thorax_sl010": {85: 196, 100: 183, 130: 173, 160: 184, 180: 203},
}
"""The dome's row at exhale in some columns, model-labelled."""


def copies(cine, dome_row, rng):
    frames, (height, width) = cine.frames.astype(np.float32), cine.frames.shape[2:]
    liver = np.median(frames[:, 0, dome_row + 8 : dome_row + 16, width // 2])

    def noisy(values, share):
        real, imaginary = share * liver * rng.standard_normal((2, *values.shape), np.float32)
        return replace(cine, frames=np.hypot(values + real, imaginary))

    def cropped(top, bottom, left, right):
        box = slice(0, 1), slice(top, height - bottom), slice(left, width - right)
        return replace(cine, frames=frames[:, *box], grid=cine.grid.crop(box))

    mm = round(10 / cine.grid.spacing_mm[1]) / 10
    yield "as it is", cine
    yield "dim at the top", noisy(frames * np.linspace(0.2, 1, height, dtype=np.float32)[:, None], 0.05)
    yield "dim at the front", noisy(frames * np.linspace(0.1, 1, width, dtype=np.float32) ** 2, 0.05)
    yield "noise 20%", noisy(frames, 0.2)
    yield "noise 40%", noisy(frames, 0.4)
    yield "30 mm of lung", cropped(dome_row - int(30 * mm), 0, 0, 0)
    yield "cropped all round", cropped(height // 10, height // 5, width // 3, width // 6)
    yield "no dome", cropped(dome_row + int(35 * mm), 0, 0, 0)


def main(picture, seed=0):
    folder, rng = (
        Path(os.environ.get("ORGANMOTION_SHARED", "../shared")) / "data/cine",
        np.random.default_rng(int(seed)),
    )
    figure = Figure((20, 11), layout="tight")
    for panels, (name, dome) in zip(figure.subplots(len(DOMES), 8), DOMES.items(), strict=True):
        whole = organmotion.read_cine(folder / name / "cine.nrrd", 0.1675 if "liver" in name else 0.315).upright()
        count = 200 if "liver" in name else 100
        start = rng.integers(len(whole) - count) if int(seed) else 0
        for axes, (label, cine) in zip(
            panels, copies(whole[start : start + count], min(dome.values()), rng), strict=True
        ):
            try:
                dataset = preprocess(cine)
            except OrganMotionError as error:
                print(name, label, error)
                continue
            axes.imshow(np.sqrt(cine.frames[dataset.points_frame, 0]), cmap="gray")
            said = "left out"
            for kind, edge in dataset.edges.items():
                axes.plot(*cine.grid.to_index(edge.point_mm)[:2], "ro" if kind == "diaphragm" else "co")
                if kind == "diaphragm":
                    column, row, _ = whole.grid.to_index(edge.point_mm)
                    below_mm = (row - np.interp(column, list(dome), list(dome.values()))) * cine.grid.spacing_mm[1]
                    said = f"{below_mm:+.0f} mm from the dome"
            axes.set(title=f"{label}\n{said}", xticks=[], yticks=[])
            print(f"{name}, {label}: {said}; skin {'found' if 'skin' in dataset.edges else 'left out'}", flush=True)
    figure.savefig(picture, dpi=85)


if __name__ == "__main__":
    main(*sys.argv[1:])
