"""Registering one pair of images."""

from organmotion.api.inputs import ImageLike, StructuresLike, as_image, as_region
from organmotion.core.field import Field
from organmotion.core.progress import Progress
from organmotion.io.images import PathLike
from organmotion.learning.weights import Weights, open_weights
from organmotion.registration import methods
from organmotion.registration.bspline.settings import BSplineSettings


def register(
    fixed: ImageLike,
    moving: ImageLike,
    method: str | methods.OwnMethod = "bspline",
    *,
    mask: StructuresLike | None = None,
    sliding_region: StructuresLike | None = None,
    settings: BSplineSettings | None = None,
    weights: PathLike | Weights | None = None,
    progress: Progress | None = None,
) -> Field:
    """The field u on the fixed grid with fixed(x) ≈ moving(x + u(x)).

    `mask` lies on the fixed image and says where to compare; `sliding_region` lies on the moving one.
    `settings` are for the method bspline, and `weights`, from `train_network`, for voxelmorph and prorseg.
    """
    progress = progress or Progress()
    methods.check_weights(method, weights)
    folder = None if weights is None else open_weights(weights, str(method)).folder
    with progress.stage("Reading", until=0.05):
        fixed, moving = as_image(fixed, warn=progress.warn), as_image(moving, warn=progress.warn)
        mask = None if mask is None else as_region(mask, fixed.grid)
        sliding_region = None if sliding_region is None else as_region(sliding_region, moving.grid)
    with progress.stage("Registering", until=0.95):
        return methods.register(
            fixed,
            moving,
            method,
            mask=mask,
            sliding_region=sliding_region,
            settings=settings,
            weights=folder,
            progress=progress,
        )
