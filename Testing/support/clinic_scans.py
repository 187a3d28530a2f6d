"""A small patient in closed form, for prediction from a 4D scan: organs that slide as one inside a wall at rest."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from organmotion.core.cine import Cine
from organmotion.core.grid import Grid
from organmotion.core.image import Image
from organmotion.core.structures import Structures
from support import dicom_files

INTERVAL_S = 0.2
SET_UP_MM = np.array([0.0, 3.0, -4.0])
INHALE = np.array([0.0, -0.2, -1.0])
BALLS_MM = {"tumour": (0, 5, 10), "bowel": (28, -8, -20)}
RADIUS_MM = 13
DRIFT_MM_PER_S = np.array([0.08, 0.0, 0.04])
N_PHASES, REFERENCE_PHASE = 6, 2


def centred(size, spacing_mm, axes, centre_mm=(0, 0, 0)):
    return Grid(size, spacing_mm, centre_mm - axes @ ((np.array(size) - 1) * spacing_mm / 2), axes)


GRID = centred((46, 42, 30), (3.8, 3.6, 4.2), Rotation.from_euler("xz", (4, 12), degrees=True).as_matrix())
PLANES = {
    "sagittal": centred((54, 44, 1), (2.8, 2.6, 5), np.array([[0, 0, -1], [1, 0, 0], [0, -1, 0]])),
    "coronal": centred((60, 44, 1), (2.8, 2.6, 5), np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])),
}


@cache
def _texture():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(70, 70, 70)), 1.6)
    return Image(np.tanh(noise / noise.std()), centred((70, 70, 70), (3, 3, 3), np.eye(3)))


def scan(grid, depth_mm, set_up_mm=(0, 0, 0), drift_mm=(0, 0, 0), settled_mm=(0, 0, 0)):
    """Brightness from 0 to 1. The drift moves the bowel and its surroundings, and all the organs settle."""
    points_mm = grid.points_mm() - set_up_mm
    radii = np.hypot(points_mm[..., 0] / 80, points_mm[..., 1] / 68)
    rest_mm = points_mm - depth_mm * INHALE - settled_mm
    rest_mm -= np.interp(np.linalg.norm(rest_mm - BALLS_MM["bowel"], axis=-1), (25, 45), (1, 0))[..., None] * drift_mm
    tissue = np.where(radii < 0.68, 0.6 + 0.3 * _texture().at(rest_mm), 0.45 + 0.25 * _texture().at(-points_mm))
    return (tissue * (radii < 1)).astype(np.float32)


def phase_depth_mm(number):
    return 5 + 5 * np.cos(2 * np.pi * number / N_PHASES)


def phases():
    """In HU."""
    return [Image((1400 * scan(GRID, phase_depth_mm(n)) - 1000).astype(np.int16), GRID) for n in range(N_PHASES)]


def depth_mm(times_s):
    """The breaths vary, and the one at 44 s is twice as deep as the 4D scan's."""
    size_mm = 4.7 + 0.4 * np.sin(times_s / 3.1) + 5.5 * np.exp(-(((times_s - 44) / 2) ** 2))
    return size_mm * (1 + np.cos(2 * np.pi * times_s / 4))


def centroid_mm(name, times_s, set_up_mm=SET_UP_MM):
    moved_mm = np.multiply.outer(depth_mm(times_s) - phase_depth_mm(REFERENCE_PHASE), INHALE)
    return GRID.points_mm(structures().mask(name).array).mean(axis=0) + set_up_mm + moved_mm


def structures():
    points_mm = GRID.points_mm() - phase_depth_mm(REFERENCE_PHASE) * INHALE
    masks = ((name, np.linalg.norm(points_mm - centre, axis=-1) < RADIUS_MM) for name, centre in BALLS_MM.items())
    return Structures.from_masks(masks, GRID)


def filling_mm(name):
    """Points that fill a structure's true ball, about the centroid of its voxels."""
    cube_mm = centred((20, 20, 20), (1.4, 1.4, 1.4), np.eye(3)).points_mm().reshape(-1, 3)
    centre_mm = GRID.points_mm(structures().mask(name).array).mean(axis=0)
    return centre_mm + cube_mm[np.linalg.norm(cube_mm, axis=1) < RADIUS_MM]


def cine(plane="sagittal", set_up_mm=SET_UP_MM, start_s=0.0, duration_s=50, drift_mm=(0, 0, 0)):
    """In a contrast that is not the scan's, with noise."""
    grid, times_s = PLANES[plane], start_s + np.arange(0, duration_s, INTERVAL_S)
    frames = np.array([scan(grid, depth, set_up_mm, drift_mm) for depth in depth_mm(times_s)])
    frames = np.interp(frames, (0, 0.2, 0.6, 0.9), (0, 900, 300, 600))
    return Cine((frames + np.random.default_rng(1).normal(0, 15, frames.shape)).astype(np.float32), grid, times_s)


def drifted(time_s, set_up_mm=(0, 0, 0)):
    """A 3D scan in HU, in the reference phase's state of breath, once the bowel has drifted for so long."""
    grid = replace(GRID, origin_mm=tuple(np.add(GRID.origin_mm, set_up_mm)))
    return Image(1400 * scan(grid, phase_depth_mm(REFERENCE_PHASE), set_up_mm, time_s * DRIFT_MM_PER_S) - 1000, grid)


def dose(name="tumour"):
    """60 Gy in and just around a structure as it lies in the reference phase."""
    distance_mm = np.linalg.norm(GRID.points_mm() - centroid_mm(name, 4 / 3, 0), axis=-1)
    return Image(np.interp(distance_mm, (16, 22), (60, 0)).astype(np.float32), GRID)


def save_dicom(folder, images, structures, drawn_on=REFERENCE_PHASE):
    """A series for each phase, an average beside them, and an RTSTRUCT that names the reference phase."""
    from skimage.measure import find_contours

    grid = images[0].grid
    named = {f"4DCT, {100 * n / len(images):.1f}%": image.array for n, image in enumerate(images)}
    series = {name: f"1.2.3.{n + 100000}" for n, name in enumerate([*named, "4DCT Average 0-90%"])}
    for name, array in zip(series, [*named.values(), np.mean(list(named.values()), axis=0)], strict=True):
        dicom_files.save_series(folder, array + 1024, grid, SeriesDescription=name, SeriesInstanceUID=series[name])
    rois = {
        (number, segment.name): [
            grid.to_mm(np.column_stack([line[:-1, ::-1] - 1, np.full(len(line) - 1, z)]))
            for z, plane in enumerate(structures.mask(segment).array)
            for line in find_contours(np.pad(plane, 1), 0.5)
        ]
        for number, segment in enumerate(structures, start=1)
    }
    item = dicom_files.item
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=list(series.values())[drawn_on])])
    frames = [item(FrameOfReferenceUID=dicom_files.FRAME, RTReferencedStudySequence=[study])]
    return dicom_files.save_structures(folder / "rtstruct.dcm", rois, ReferencedFrameOfReferenceSequence=frames)
