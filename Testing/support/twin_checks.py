"""What makes a twin ground truth, measured on its exported files with numpy, scipy and SimpleITK alone."""

import itertools

import numpy as np
import SimpleITK as sitk
from scipy import ndimage


def read(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def index_to_mm(image):
    """As a matrix from a step in array order (z, y, x) to LPS."""
    return (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]


def least_corner_jacobian(backward, steps):
    cells = np.argwhere(ndimage.binary_dilation(backward.any(axis=-1), np.ones((2, 2, 2)))[:-1, :-1, :-1]).T
    corners = {}
    for corner in itertools.product((0, 1), repeat=3):
        corners[corner] = backward[tuple(cells + np.array(corner)[:, None])] + (steps @ corner).astype(np.float32)
    least = np.inf
    for z, y, x in corners:
        a, b = corners[1, y, x] - corners[0, y, x], corners[z, 1, x] - corners[z, 0, x]
        volumes = (a * np.cross(b, corners[z, y, 1] - corners[z, y, 0])).sum(axis=-1)
        least = min(least, (volumes / np.linalg.det(steps)).min())
    return float(least)


def inverse_errors_mm(forward, backward, steps):
    """|f(x) + b(x + f(x))| at each moving voxel."""
    moving = forward.any(axis=-1)
    landed = np.argwhere(moving) + forward[moving] @ np.linalg.inv(steps).T
    back = [ndimage.map_coordinates(backward[..., i], landed.T, order=1, mode="nearest") for i in range(3)]
    return np.linalg.norm(forward[moving] + np.stack(back, axis=-1), axis=-1)


def resampled_by_itk(reference, backward_path):
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(backward_path, sitk.sitkVectorFloat64))
    scan = sitk.Cast(reference, sitk.sitkFloat32)
    return sitk.GetArrayFromImage(sitk.Resample(scan, transform, useNearestNeighborExtrapolator=True))


def measure_state(folder, state):
    """The figures of one state, exported with its image and both fields."""
    reference = sitk.ReadImage(folder / "reference.nrrd")
    forward, backward, image = (read(folder / f"{name}_{state:03}.nrrd") for name in ("forward", "backward", "image"))
    steps = index_to_mm(reference)
    return {
        "image_error": np.abs(image - resampled_by_itk(reference, folder / f"backward_{state:03}.nrrd")).max(),
        "least_jacobian": least_corner_jacobian(backward, steps),
        "inverse_p99_mm": np.percentile(inverse_errors_mm(forward, backward, steps), 99),
        "touched": forward.any(axis=-1) | backward.any(axis=-1) | (image != sitk.GetArrayFromImage(reference)),
        "size_mm": np.linalg.norm(forward, axis=-1),
    }


def distance_from_mm(mask, grid):
    return ndimage.distance_transform_edt(~mask, sampling=grid.spacing_mm[::-1])


def wall_of(mask):
    return mask & ~ndimage.binary_erosion(mask, border_value=1)
