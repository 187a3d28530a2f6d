"""SimpleITK's diffeomorphic Demons (Vercauteren et al. 2009), coarse to fine."""

import numpy as np
import SimpleITK as sitk

from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.registration.fixed_axes import MaskedPair, along_fixed_axes, for_itk, in_patient_space, pyramid

_ITERATIONS_FINEST, _ITERATIONS_COARSER = 12, 40
_SMOOTHING_VOXELS = 1.2


def register_demons(fixed: Image, moving: Image, *, progress: Progress) -> Field:
    pair = along_fixed_axes(fixed, moving)
    levels = pyramid(pair)
    coarsest = for_itk(levels[0].fixed)
    field = sitk.Image(coarsest.GetSize(), sitk.sitkVectorFloat64)
    for level in progress.steps(levels):
        demons = sitk.DiffeomorphicDemonsRegistrationFilter()
        demons.SetNumberOfIterations(_ITERATIONS_FINEST if level is levels[-1] else _ITERATIONS_COARSER)
        demons.SetStandardDeviations(_SMOOTHING_VOXELS)
        demons.SetMaximumRMSError(0)
        target = for_itk(level.fixed)
        field = demons.Execute(target, for_itk(_moving_on_fixed_grid(level)), _resampled(field, target))
    whole = _resampled(sitk.Cast(field, sitk.sitkVectorFloat32), for_itk(pair.fixed))
    return in_patient_space(sitk.GetArrayViewFromImage(whole), fixed.grid)


def _moving_on_fixed_grid(level: MaskedPair) -> Image:
    """The moving image on the fixed grid. Beyond its border it takes the fixed one's values, to add no false edge."""
    array = level.moving.on(level.fixed.grid, outside=np.nan).array
    return Image(np.where(np.isnan(array), level.fixed.array, array), level.fixed.grid)


def _resampled(field: sitk.Image, like: sitk.Image) -> sitk.Image:
    return sitk.Resample(field, like, useNearestNeighborExtrapolator=True)
