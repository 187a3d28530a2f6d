"""A prediction run against the simulator's own truth."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from organmotion.core.arrays import bounding_box
from organmotion.evaluation.surfaces import distances_mm, surface_of


def spokes_at(times_s, interval_s=0.17):
    return np.rint(times_s / interval_s).astype(int)


def target_errors_mm(run, scan, name="tumour"):
    """The 3D error and the stated interval of each forecast whose moment lies within the scan."""
    truth_mm, spokes = scan.true_centroids_mm[name], spokes_at(run.times_s)
    known = spokes < len(truth_mm)
    return np.linalg.norm(run.centroids_mm(name)[known] - truth_mm[spokes[known]], axis=1), run.intervals_mm(name)[
        known
    ]


def first_flag_s(run, after_s):
    return min(
        issued_s - after_s
        for issued_s, flags in zip(run.issued_s, run.flags, strict=True)
        if flags and issued_s >= after_s
    )


def truly_inside(run, patient, states):
    """Whether the gate's rule holds for the true tumour, by distances to a fine filling of its voxels."""
    grid, rng = run.reference.grid, np.random.default_rng(0)
    voxels = np.argwhere(run.structures.mask("tumour").array)[:, ::-1]
    filling_mm = grid.to_mm(rng.choice(voxels, 60_000) + rng.uniform(-0.5, 0.5, (60_000, 3)))
    moved_mm = patient.moved(filling_mm[:1000], spokes_at(run.times_s[states]))
    outside = KDTree(filling_mm).query(moved_mm)[0] > run.settings.margin_mm
    return 100 * outside.mean(axis=1) <= run.settings.allowed_outside_percent


def drift_errors_mm(run, patient, organ, n_moments):
    """(centroid error, mean surface distance) of the forecast drift, the last measured drift, and none."""
    mask = run.structures.mask(organ)
    surface = surface_of(mask.crop(bounding_box(mask.array, 3)))
    points_mm, n_discs = np.vstack([surface.points_mm, mask.grid.points_mm(mask.array)]), len(surface.points_mm)
    exhaled = replace(patient, modes=replace(patient.modes, weights=patient.modes.weights * (0, 0, 1, 0)))
    terms, found = run.motion.terms, {}
    usable = np.flatnonzero(terms.drift_weights.any(axis=1) & (run.times_s <= patient.times_s[-1]))
    for state in usable[np.linspace(0, len(usable) - 1, n_moments).astype(int)]:
        truth_mm = exhaled.moved(points_mm, spokes_at(run.times_s[[state]]))[0]
        newest = terms.drift_field(int(np.flatnonzero(terms.drift_weights[state])[-1]))
        for method, field in (("forecast", terms.drift(state)), ("hold last", newest), ("none", None)):
            moved_mm = points_mm + (field.at(points_mm) if field else 0)
            apart_mm = distances_mm(*(replace(surface, points_mm=each[:n_discs]) for each in (moved_mm, truth_mm)))
            centroid_mm = np.linalg.norm((moved_mm - truth_mm)[n_discs:].mean(axis=0))
            found.setdefault(method, []).append((centroid_mm, np.average(apart_mm, weights=surface.areas_mm2)))
    return {method: np.mean(rows, axis=0) for method, rows in found.items()}
