"""Training a predictor on the first breaths of a cine, with contours on one of its frames. All lies in that plane."""

import numpy as np

from organmotion.core.arrays import Array
from organmotion.core.cine import Cine, Trace
from organmotion.core.errors import InputError
from organmotion.core.image import Dose, Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.prediction.breathing import BreathingModel, coarse_box
from organmotion.prediction.following import TrackedPlane, follow_planes, shown_structures
from organmotion.prediction.model import MotionModel
from organmotion.prediction.phases import period_of
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.settings import ContourPredictorSettings
from organmotion.prediction.trained import ContourPredictorModel
from organmotion.signals.tracker_training import ContourTracking, track_contours

_MOST_MODES = 6


def train_on_contours(
    cine: Cine,
    reference: Image,
    structures: Structures,
    dose: Dose | None,
    settings: ContourPredictorSettings,
    progress: Progress,
) -> ContourPredictorModel:
    """Learn the tracker and a 2D motion model. The cine is upright; the structures are drawn on `reference`."""
    grid, regions = cine.grid, shown_structures(structures, cine.grid, settings)
    if settings.target not in regions:
        raise InputError(f"The target {settings.target!r} is too small to track. Draw it on at least 4 pixels.")
    with progress.stage("Learning to track", until=0.6):
        tracking = track_contours(cine, reference, list(regions.values()))
    with progress.stage("Measuring the breath", until=0.9):
        modes_mm = np.moveaxis(_leading_modes_mm(tracking), 1, -1) @ grid.axes[:, 1::-1].T
        box = coarse_box(grid)
        breathing = BreathingModel(grid.crop(box), modes_mm[:, None][:, *box].astype(np.float32))
        plane = TrackedPlane(cine, tracking, np.ones(grid.shape[1:], bool), 0 * tracking.modes_mm[0], regions)
        breathing, readers, times_s, weights = follow_planes(breathing, structures, [plane], np.zeros(1), progress)
        period_of(Trace(times_s, weights[:, 0]))
    model = MotionModel(settings, reference, structures, breathing, times_s, weights, readers[0].steady_mm)
    farthest = int(abs(weights[:, 0]).argmax())
    return ContourPredictorModel(
        **ContourPredictorModel.fields_of(model),
        dose=dose,
        check=RegistrationCheck(cine.frame(farthest), breathing.field(weights[farthest])),
        templates={0: tracking.matcher.template},
        plane_arrays={0: readers[0].arrays},
    )


def _leading_modes_mm(tracking: ContourTracking) -> Array:
    """The PCA modes of the motion in training, for as long as each moves more than the frames' noise can explain."""
    matcher = tracking.matcher
    moves = matcher.modes.reshape(len(matcher.modes), -1).astype(float)
    spread = np.linalg.cholesky(matcher.prior)
    overlaps = moves @ moves.T
    variances, mixtures = (part[..., ::-1][..., :_MOST_MODES] for part in np.linalg.eigh(spread.T @ overlaps @ spread))
    axes = (spread @ mixtures / np.sqrt(variances)).T
    noises = np.einsum("ij,jk,ik->i", axes @ overlaps, matcher.covariance, axes @ overlaps)
    modes = np.tensordot(axes[: max(int(np.cumprod(variances > 2 * noises).sum()), 1)], tracking.modes_mm, 1)
    sizes = np.percentile(np.linalg.norm(modes, axis=1), 95, axis=(1, 2))
    return modes / np.copysign(sizes, modes[:, 0].sum(axis=(1, 2)))[:, None, None, None]  # inhale is down
