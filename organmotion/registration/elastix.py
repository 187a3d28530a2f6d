"""Elastix's B-spline registration with Mattes mutual information (Klein et al. 2010), through itk-elastix.

Never import this in Slicer's own process: itk brings another copy of ITK.
"""

from typing import Any

import itk
import numpy as np
import SimpleITK as sitk

from organmotion.core.errors import RegistrationError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.registration.fixed_axes import along_fixed_axes, for_itk, in_patient_space, pyramid

_CONTROL_SPACING_MM = 12.0
_RESOLUTIONS = 3
_FEWEST_SAMPLES, _MOST_SAMPLES, _VOXELS_PER_SAMPLE = 2000, 16000, 20
# What differs from Elastix's default B-spline parameters.
_PARAMETERS = {
    "Registration": "MultiResolutionRegistration",
    "Metric": "AdvancedMattesMutualInformation",
    "Transform": "RecursiveBSplineTransform",
    "NumberOfHistogramBins": "64",
    "MaximumNumberOfIterations": "150",
    "ASGDParameterEstimationMethod": "DisplacementDistribution",
    "Interpolator": "LinearInterpolator",
    "RequiredRatioOfValidSamples": "0.02",
    "WriteResultImage": "false",
}


def register_elastix(fixed: Image, moving: Image, *, mask: Image | None = None, progress: Progress) -> Field:
    pair = along_fixed_axes(fixed, moving, mask)
    finest = pyramid(pair)[-1]
    fixed_itk, moving_itk = _to_itk(_spread(finest.fixed)), _to_itk(_spread(finest.moving))
    parameters = itk.ParameterObject.New()
    settings = parameters.GetDefaultParameterMap("bspline", _RESOLUTIONS, _CONTROL_SPACING_MM)
    for name, value in _PARAMETERS.items():
        settings[name] = [value]
    samples = np.clip(finest.fixed.grid.n_voxels // _VOXELS_PER_SAMPLE, _FEWEST_SAMPLES, _MOST_SAMPLES)
    settings["NumberOfSpatialSamples"] = [str(samples)]
    elastix = itk.ElastixRegistrationMethod.New(fixed_itk, moving_itk)
    if mask is not None:
        elastix.SetFixedMask(_to_itk(Image((finest.mask.array > 0).astype(np.uint8), finest.mask.grid)))
        settings["ImageSampler"] = ["RandomSparseMask"]  # the default gives up on a small mask
    parameters.AddParameterMap(settings)
    elastix.SetParameterObject(parameters)
    elastix.SetLogToConsole(False)
    progress.advance(0.4)
    try:
        elastix.Update()
    except RuntimeError as error:
        raise RegistrationError("Elastix failed. Check that the images show the same region, and line up.") from error
    progress.advance(0.9)
    spline = _spline(elastix.GetTransformParameterObject().GetParameterMap(0))
    grid = for_itk(pair.fixed)
    field = sitk.TransformToDisplacementField(
        spline, sitk.sitkVectorFloat32, grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    )
    progress.advance(1)
    return in_patient_space(sitk.GetArrayViewFromImage(field), fixed.grid)


def _spread(image: Image) -> Image:
    """The image with its histogram half equalised. In a CT, Elastix would put all soft tissue in one bin."""
    ranks = np.linspace(0.002, 0.998, 64)
    values, first = np.unique(np.quantile(image.array[::2, ::2, ::2], ranks), return_index=True)
    if len(values) < 2:
        return image
    spread = ranks[first] + (values - values[0]) / np.ptp(values)
    return Image(np.interp(image.array, values, spread).astype(np.float32), image.grid)


def _to_itk(image: Image) -> Any:
    source = for_itk(image)
    result = itk.image_from_array(sitk.GetArrayViewFromImage(source))
    result.SetSpacing(source.GetSpacing())
    result.SetOrigin(source.GetOrigin())
    result.SetDirection(itk.matrix_from_array(np.reshape(source.GetDirection(), (source.GetDimension(), -1))))
    return result


def _spline(found: Any) -> sitk.BSplineTransform:
    """Elastix's result in SimpleITK, which gives its field without the files that Transformix writes."""
    spline = sitk.BSplineTransform(len(found["GridSize"]))
    layout = ("GridSize", "GridOrigin", "GridSpacing", "GridDirection")
    spline.SetFixedParameters([float(value) for name in layout for value in found[name]])
    spline.SetParameters([float(value) for value in found["TransformParameters"]])
    return spline
