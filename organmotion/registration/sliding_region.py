"""The sliding region of a breathing patient, from a reference and a few other states of one acquisition."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from organmotion.anatomy.body import lung_mask
from organmotion.anatomy.masks import largest_pieces
from organmotion.core.image import Image
from organmotion.kernels.slabs import one_blas_thread
from organmotion.registration.bspline.descent import fit_spline
from organmotion.registration.bspline.lattice import control_lattice
from organmotion.registration.bspline.pair import Cropped, prepare
from organmotion.registration.bspline.penalties import Penalties
from organmotion.registration.bspline.settings import BSplineSettings
from organmotion.registration.bspline.sliding import SlidingSearch, SlidingTest
from organmotion.registration.bspline.whole_scans import fit_coarsely, levels_of
from organmotion.registration.orientation import oriented

_TEST = SlidingTest(share=0.04, different_mm=1.2, gain=-0.008, match=0.15)
"""Sliding is expected in breathing, and its two splines are stiffer than one. So they need only match as well."""
_LEAST_PIECE = 0.1


def find_sliding_region(reference: Image, states: Sequence[Image], grid_spacing_mm: float = 10) -> Image | None:
    """The lungs and the organs that slide along the body wall, as a mask on the reference, in 2D or 3D.

    `states` are other states of the breath, on the reference's grid. The deeper they are, the clearer the border.
    The result is None if one smooth spline, with control points `grid_spacing_mm` apart, gives the same field or a
    better match.
    """
    settings, centre_mm = BSplineSettings(grid_spacing_mm=grid_spacing_mm), reference.grid.centre_mm
    voxels_mm = settings.voxels_mm(reference.grid)
    with one_blas_thread():
        fixed, *moving = (
            Cropped(oriented(image, centre_mm), None, reference.is_ct, reference.grid) for image in (reference, *states)
        )
        lattice = control_lattice(fixed.image.grid, settings.spacing_by_axis_mm)
        pairs = [prepare(fixed, own, centre_mm, voxels_mm, prealign="none") for own in moving]
        levels = [levels_of(pair, lattice) for pair in pairs]
        fits = [fit_coarsely(pair, own, settings) for pair, own in zip(pairs, levels, strict=True)]
        stiffness = float(np.median([fit.stiffness for fit in fits]))
        search = SlidingSearch(
            pairs[0].uncorrected[0],
            [own[:2] for own in levels],
            [fit.spline for fit in fits],
            settings,
            stiffness,
            is_breath=True,
            lungs=Image(lung_mask(scan := pairs[0].fixed[0].intensities()), scan.grid),
        )
        search.refine()
        smooth = [
            fit_spline(own[:1], [Penalties(own[0].lattice, settings, stiffness=stiffness)], settings, fit.spline)
            for own, fit in zip(levels, fits, strict=True)
        ]
        if not search.is_better_than(smooth, 0, _TEST):
            return None
    share = search.share
    placed = Image(share.array, replace(share.grid, origin_mm=tuple(share.grid.origin_mm + centre_mm)))
    region = largest_pieces(placed.on(reference.grid).array > 0.5, _LEAST_PIECE)
    return Image(region, reference.grid) if region.any() and not region.all() else None
