"""Seeded pairs from real scans: good ones that are degraded as a clinic's are, and wrong ones that must be refused.

A good pair has points whose true places are known, from a field that scipy applied or from the experts' landmarks.
"""

import csv
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.io.images import read_image

PATHS = {
    "abdomen": "abdomen/ct/image.nii.gz",
    "planning": "pairs/pancreas/planning",
    "cbct": "pairs/pancreas/cbct",
    "slab": "abdomen/mr_slab/image.nii.gz",
    "inhale": "lung_4dct/phases/10",
    "exhale": "lung_4dct/phases/60",
    **{f"{state}{n}": f"pairs/liver_mr/subject_{n}/{state}.nrrd" for n in (1, 2) for state in ("exhale", "inhale_1")},
}
FLIPS = {"mirrored": (0,), "prone": (0, 1), "feet first": (0, 2), "slices reversed": (2,), "prone, feet first": (1, 2)}


@dataclass
class Case:
    name: str
    fixed: Image
    moving: Image
    fixed_mm: np.ndarray | None = None
    moving_mm: np.ndarray | None = None
    """The true places of `fixed_mm`. None in a wrong pair."""

    def swapped(self):
        return Case(f"{self.name}, as the moving scan", self.moving, self.fixed, self.moving_mm, self.fixed_mm)

    def errors_mm(self, field):
        return np.linalg.norm(self.fixed_mm + field.held_at(self.fixed_mm) - self.moving_mm, axis=1)


@cache
def scan(data, name):
    image = read_image(data / PATHS[name])
    if name in ("planning", "cbct"):  # at a quarter of the size, for speed
        blocks = image.array.reshape(-1, 256, 2, 256, 2).mean(axis=(2, 4))
        grid = image.grid.crop(np.s_[0:999, 0:512:2, 0:512:2])
        image = Image(blocks, replace(grid, origin_mm=image.grid.to_mm((0.5, 0.5, 0))))
    return Image(image.array.astype(np.float32), replace(image.grid, frame=""))


def landmarks(path):
    """Positions, and whether each is in the liver."""
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    points_mm = np.array([[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in rows])
    return points_mm, np.array([row.get("region") == "liver" for row in rows])


def smooth_noise(rng, grid, length_mm):
    """Of unit standard deviation."""
    counts = np.ceil(np.multiply(grid.shape, grid.spacing_mm[::-1]) / length_mm).astype(int) + 2
    values = rng.normal(size=counts)
    for axis, (count, wanted) in enumerate(zip(counts, grid.shape, strict=True)):
        weights = np.exp(-((np.linspace(0.5, count - 1.5, wanted)[:, None] - np.arange(count)) ** 2))
        values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
    return (values / values.std()).astype(np.float32)


def tissue(image):
    return image.array > (-300 if image.is_ct else 0.15 * np.percentile(image.array, 99))


def deformed(rng, name, image):
    """The fixed scan is `image` on another day: deformed by about 6 mm, and with noise of its own."""
    grid = image.grid
    field_mm = np.stack([3.5 * smooth_noise(rng, grid, 90) + smooth_noise(rng, grid, 35) for _ in range(3)], axis=-1)
    places_mm = grid.points_mm() + field_mm
    array = ndimage.map_coordinates(
        image.array, np.moveaxis(grid.to_index(places_mm)[..., ::-1], -1, 0), order=2, mode="nearest"
    )
    fixed = Image(array + rng.normal(0, 0.01 * np.percentile(abs(array), 99), grid.shape).astype(np.float32), grid)
    inner = ndimage.binary_erosion(
        ndimage.binary_opening(tissue(fixed), iterations=2) & grid.contains(places_mm), iterations=2
    )
    chosen = inner & (rng.random(grid.shape) < 0.02)
    return Case(name, fixed, image, grid.points_mm(chosen), places_mm[chosen])


def _changed(case, what, array=None, keeps=None):
    fixed = case.fixed if array is None else Image(array.astype(np.float32), case.fixed.grid)
    case = replace(case, name=f"{case.name}, {what}", fixed=fixed)
    if keeps is None or case.fixed_mm is None:
        return case
    kept = Image(keeps.astype(np.float32), fixed.grid).at(case.fixed_mm) > 0.99
    return replace(case, fixed_mm=case.fixed_mm[kept], moving_mm=case.moving_mm[kept])


def _from_middle_mm(image):
    return image.grid.points_mm() - image.grid.points_mm(tissue(image)).mean(axis=0)


def cone(rng, case):
    """A CBCT's field of view: a cylinder with conical ends, padded as one vendor or another does."""
    x, y, z = np.moveaxis(_from_middle_mm(case.fixed) - rng.uniform(-25, 25, 3), -1, 0)
    depth_mm = np.minimum(rng.uniform(115, 135) - np.hypot(x, y), rng.uniform(80, 95) - abs(z) - 0.12 * np.hypot(x, y))
    padding = rng.choice([-1000, -1024, -2000, 0]) if case.fixed.is_ct else 0
    return _changed(case, f"cone in {padding}", np.where(depth_mm > 0, case.fixed.array, padding), depth_mm > 8)


def slab(rng, case):
    grid = case.fixed.grid
    count = round(rng.uniform(55, 90) / grid.spacing_mm[2])
    areas = np.convolve((tissue(case.fixed) & (case.fixed.array != 0)).sum(axis=(1, 2)), np.ones(count), "valid")
    first = rng.choice(np.flatnonzero(areas > 0.6 * areas.max()))  # not in the padding
    keeps = np.zeros(grid.shape, bool)
    keeps[first + 2 : first + count - 2] = True
    case = _changed(case, "slab", keeps=keeps)
    return replace(case, fixed=case.fixed.crop((slice(first, first + count), slice(0, 999), slice(0, 999))))


def shaded(rng, case):
    """Cupping, a slope, streaks and noise in a CT; a coil's bias in an MR."""
    image = case.fixed
    bias = smooth_noise(rng, image.grid, 110)
    if not image.is_ct:
        return _changed(case, "bias", image.array * np.exp(0.35 * bias))
    x, y, z = np.moveaxis(_from_middle_mm(image) - rng.uniform(-40, 40, 3), -1, 0)
    angles = np.arctan2(y, x)
    streaks = sum(np.sin(turns * angles + rng.uniform(0, 7) + z / 15) for turns in rng.integers(8, 50, 6))
    gain = 0.85 + 0.15 * (np.hypot(x, y) / 140) ** 2 + 0.08 * bias + 0.02 * streaks * np.exp(-np.hypot(x, y) / 90)
    blurred = ndimage.gaussian_filter(image.array, 1.2 / np.array(image.grid.spacing_mm[::-1]))
    return _changed(case, "shading", (blurred + 1000) * gain - 1000 + rng.normal(0, 25, image.grid.shape))


def _pockets(rng, image, count, radii_mm):
    soft = ndimage.binary_erosion(tissue(image) & (image.array < 150), iterations=4)
    inside = np.zeros(image.grid.shape, bool)
    for centre_mm in rng.choice(image.grid.points_mm(soft), count):
        inside |= np.linalg.norm((image.grid.points_mm() - centre_mm) / rng.uniform(*radii_mm, 3), axis=-1) < 1
    return ndimage.gaussian_filter((inside & ndimage.binary_dilation(soft, iterations=2)).astype(np.float32), 0.6)


def gas(rng, case):
    share = _pockets(rng, case.fixed, 8, (8, 28))
    return _changed(case, "gas", case.fixed.array * (1 - share) - 980 * share)


def enhanced(rng, case):
    """Contrast agent: in the denser soft tissue, and in pockets of the gut."""
    array = case.fixed.array
    uptake = np.interp(ndimage.gaussian_filter(array, 1), [30, 90, 200], [0, 110, 0])
    return _changed(case, "contrast agent", array + uptake + 500 * _pockets(rng, case.fixed, 5, (6, 18)))


def as_mr(rng, case):
    array = np.interp(case.fixed.array, [-1000, -150, -80, 20, 80, 300, 700], [0, 700, 900, 250, 500, 100, 50])
    return shaded(rng, _changed(case, "as an MR", abs(array + rng.normal(0, 20, array.shape))))


def displaced(rng, case, most_mm=300, degrees=8):
    """The moving scan in another frame of reference."""
    grid, axis = case.moving.grid, rng.normal(size=3)
    turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * degrees * rng.uniform(0.5, 1), degrees=True).as_matrix()
    shift_mm = grid.centre_mm - turn @ grid.centre_mm + rng.uniform(-most_mm, most_mm, 3)
    moving = Image(
        case.moving.array, Grid(grid.size, grid.spacing_mm, turn @ grid.origin_mm + shift_mm, turn @ grid.axes)
    )
    moving_mm = None if case.moving_mm is None else case.moving_mm @ turn.T + shift_mm
    return replace(case, name=f"{case.name}, up to {most_mm} mm apart", moving=moving, moving_mm=moving_mm)


def set_up(rng, case):
    return displaced(rng, case, 20, 4)


def wrong(case, what, moving):
    return Case(f"{case.name}, {what}", case.fixed, moving)


def flipped(case, what):
    """The moving scan with a wrong header."""
    axes = [2 - int(np.abs(case.moving.grid.axes[axis]).argmax()) for axis in FLIPS[what]]
    return wrong(case, what, Image(np.flip(case.moving.array, axes), case.moving.grid))


def real_pair(data, name):
    if name == "cbct":
        return Case(name, scan(data, "cbct"), scan(data, "planning"))
    if name == "lung":
        names, paths = ("inhale", "exhale"), [data / f"lung_4dct/landmarks/{phase}.csv" for phase in (10, 60)]
    else:
        names = (f"exhale{name[-1]}", f"inhale_1{name[-1]}")
        paths = [(data / PATHS[own]).with_suffix(".csv") for own in names]
    return Case(name, *(scan(data, own) for own in names), *(landmarks(path)[0] for path in paths))


GOOD = [
    *(
        (source, steps)
        for source in ("abdomen", "planning")
        for steps in [
            (cone,),
            (slab, set_up),
            (shaded, cone, set_up),
            (gas, shaded, cone, displaced),
            (gas, enhanced),
            (shaded, cone, slab),
            (slab, displaced),
            (as_mr, displaced),
        ]
    ),
    ("slab", (shaded, set_up)),
    ("slab", (cone,)),
    ("lung", (shaded, set_up)),
    ("lung", (cone, displaced)),
    ("lung", (shaded, cone)),
    ("liver 1", (displaced,)),
    ("liver 1", (shaded, set_up)),
    ("liver 2", (shaded, displaced)),
    ("liver 2", (slab, set_up)),
]
WRONG = [
    *((source, (), what) for source in ("abdomen", "planning") for what in FLIPS),
    *((source, (), "mirrored") for source in ("lung", "liver 1", "liver 2", "slab", "cbct")),
    ("cbct", (), "feet first"),
    ("lung", (), "prone"),
    ("liver 1", (), "feet first"),
    ("abdomen", (shaded, cone), "mirrored"),
    ("planning", (slab,), "mirrored"),
    ("planning", (shaded, cone), "prone"),
    ("abdomen", (), "planning"),
    ("abdomen", (shaded, cone), "planning"),
    ("planning", (slab,), "abdomen"),
    ("planning", (), "exhale"),
    ("lung", (cone,), "planning"),
    ("lung", (), "abdomen"),
    ("cbct", (), "abdomen"),
    ("cbct", (), "exhale"),
    ("liver 1", (), "exhale2"),
    ("liver 2", (), "inhale_11"),
    ("slab", (), "planning"),
    ("liver 1", (), "slab"),
]
N_CASES = len(GOOD) + len(WRONG)


def make_case(data, number, seed):
    """The good pairs come first. In about half of all, the degraded scan is the moving one."""
    rng = np.random.default_rng([seed, number])
    source, steps, *fault = (GOOD + WRONG)[number]
    case = (
        deformed(rng, source, scan(data, source))
        if source in ("abdomen", "planning", "slab")
        else real_pair(data, source)
    )
    for step in steps:
        case = step(rng, case)
    if fault:
        case = (
            flipped(case, *fault)
            if fault[0] in FLIPS
            else wrong(case, f"another patient ({fault[0]})", scan(data, *fault))
        )
    return case.swapped() if (number + seed) % 2 else case
