"""Registering one pair of images."""

from collections.abc import Mapping, Sequence
from typing import Any

from organmotion.api.inputs import as_region
from organmotion.api.job import job
from organmotion.core.errors import SettingError
from organmotion.core.field import Field
from organmotion.core.progress import Progress
from organmotion.io.images import ImageLike, PathLike, as_image
from organmotion.io.segmentations import StructuresLike, as_structures
from organmotion.learning.weights import Weights, open_weights
from organmotion.registration import methods
from organmotion.registration.bspline.settings import BSplineSettings
from organmotion.registration.regions import paired_masks


@job
def register(
    fixed: ImageLike,
    moving: ImageLike,
    method: str | methods.OwnMethod = "bspline",
    *,
    mask: StructuresLike | None = None,
    sliding_region: StructuresLike | None = None,
    fixed_structures: StructuresLike | None = None,
    moving_structures: StructuresLike | None = None,
    guides: Mapping[str, str] | Sequence[str] | None = None,
    settings: BSplineSettings | Mapping[str, Any] | None = None,
    weights: PathLike | Weights | None = None,
    progress: Progress | None = None,
    **keywords: Any,
) -> Field:
    """The DVF u on the fixed grid with fixed(x) ≈ moving(x + u(x)).

    `mask` lies on the fixed image and says where to compare; `sliding_region` lies on the moving one.
    Given structures on both scans, their surfaces guide the registration. `guides` chooses them, or pairs a fixed
    segment with a moving one of another name. A registration that fails is refused, with its cause.
    `settings`, or their keywords, are for bspline; `weights`, from `train_network`, for voxelmorph and prorseg.
    """
    progress = progress or Progress()
    chosen = BSplineSettings.of(settings, **keywords) if settings or keywords else None
    methods.check_weights(method, weights)
    trained = None if weights is None else open_weights(weights, str(method))
    with progress.stage("Reading", until=0.05):
        fixed, moving = as_image(fixed, warn=progress.warn), as_image(moving, warn=progress.warn)
        mask = None if mask is None else as_region(mask, fixed.grid)
        sliding_region = None if sliding_region is None else as_region(sliding_region, moving.grid)
        masks = []
        if fixed_structures is not None and moving_structures is not None:
            own = as_structures(fixed_structures, fixed.grid, warn=progress.warn)
            theirs = as_structures(moving_structures, moving.grid, warn=progress.warn)
            masks = paired_masks(own, theirs, guides, progress.warn)
        elif fixed_structures is not None or moving_structures is not None or guides:
            raise SettingError(
                "Contours guide a registration only if they are on both scans. Give the structures of each."
            )
    with progress.stage("Registering", until=0.95):
        return methods.register(
            fixed,
            moving,
            method,
            mask=mask,
            sliding_region=sliding_region,
            guides=masks,
            settings=chosen,
            weights=trained,
            progress=progress,
        )
