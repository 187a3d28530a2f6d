"""3D models from unsorted slices: the method of McClelland et al. 2017 (Phys. Med. Biol. 62, 4273), step by step."""

from dataclasses import replace

import numpy as np

from organmotion.anatomy.body import body_mask
from organmotion.core.arrays import Array, Mask
from organmotion.core.cine import Cine
from organmotion.core.errors import InputError
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.slices import Slices
from organmotion.core.structures import Structures
from organmotion.fields.shrink import shrunk_grid
from organmotion.kernels.slabs import one_blas_thread
from organmotion.registration.bspline.space import SplineSpace
from organmotion.runs.record import content_hash
from organmotion.signals.names import CONTROL_POINTS
from organmotion.surrogate.annotations import Annotations
from organmotion.surrogate.contours import choose_target, reference_contours
from organmotion.surrogate.fit import input_hashes
from organmotion.surrogate.masks import on_reference
from organmotion.surrogate.models import signal_combinations
from organmotion.surrogate.result import SurrogateModel
from organmotion.surrogate.settings import SurrogateSettings
from organmotion.surrogate.slices.alternation import COARSE_MM, FINE_MM, Alternation, views_of
from organmotion.surrogate.slices.choice import check_slices, held_out, usable
from organmotion.surrogate.slices.navigator import Navigator
from organmotion.surrogate.slices.outcome import SliceOutcome
from organmotion.surrogate.slices.projection import LinearMotion, SliceViews
from organmotion.surrogate.slices.ranking import SliceRanking

_COARSE_LEVELS = (3, 2, 2, 1)
_FINE_ROUNDS, _SLIDING_ROUNDS, _FINAL_ROUNDS = 2, 3, 2
_SHARPENING_STEPS = 6
_LEAST_MOTION_MM = 1.0
_MOVING_SHARE = 1 / 3


def fit_to_slices(
    cine: Cine,
    scan: Slices,
    annotations: Annotations,
    external: dict[str, Array],
    settings: SurrogateSettings,
    progress: Progress,
) -> SurrogateModel:
    """Fit models of the motion to all slices at once, and rank them. The signals come from the navigator `cine`."""
    check_slices(scan, cine, settings)
    with progress.stage("Measuring the signals", until=0.2):  # 1. The navigator's signals, at each slice's moment
        navigator = Navigator.measure(cine, annotations, external, settings, progress)
        slices = usable(scan, navigator, settings, progress)
        is_test, (views, scale) = held_out(len(slices)), views_of(slices)
    with one_blas_thread():
        with progress.stage("Fitting the slices", until=0.42):  # 2. Motion and reference in turn, without test slices
            state, fine = _alternate(views, slices, navigator, ~is_test, annotations, settings, progress)
        with progress.stage("Ranking the models", until=0.55):  # 3. Every choice of signals, on the test slices
            patches, blurred = state.compare(fine, ~is_test, steps=2), state.reference(fine, ~is_test)
            blurred = blurred.on(state.motion.space.grid)
            mask = annotations.evaluation_mask or _moving_body(blurred, state.motion)
            mask = on_reference(mask, blurred, "evaluation mask")
            choices = signal_combinations(navigator.signals.in_cine, external)
            designs = {names: navigator.design(names, slices.times_s) for names in choices}
            ranking = SliceRanking.of(patches, state.weights, designs, mask, is_test, progress)
        with progress.stage("Reconstructing the reference", until=0.8):  # 4. The best model, on every slice
            state.motion, every = ranking.motions[ranking.best], np.ones(len(slices), bool)
            for _ in range(_FINAL_ROUNDS):
                state.advance(fine, every, state.motion.design, steps=2)
            sharp = state.reference(views, every, _SHARPENING_STEPS, progress)
            reference = Image((scale * sharp.array).clip(min=0), sharp.grid)
    with progress.stage("Carrying the contours", until=0.88):  # 5. The contours, from the planning scan
        drawn = annotations.structures
        if drawn is not None and annotations.planning_scan is None:
            annotations = replace(annotations, structures=drawn.on(reference.grid))
        contours = reference_contours(annotations, reference, state.motion.space.sliding_region, progress)
        target = choose_target(contours.structures, annotations.target, progress)
        hashes = _hashes(cine, scan, external, annotations, reference, contours.structures)
        outcome = SliceOutcome(navigator, slices, views, ranking, state.motion, reference)
        return outcome.as_run(contours, target, navigator.following(progress), hashes, settings)


def _alternate(
    views: SliceViews,
    slices: Slices,
    navigator: Navigator,
    used: Mask,
    annotations: Annotations,
    settings: SurrogateSettings,
    progress: Progress,
) -> tuple[Alternation, SliceViews]:
    """From coarse to fine, and from one signal to three. Sliding is sought once the breath is known."""
    space = SplineSpace(shrunk_grid(views.grid, settings.volume_voxel_mm), (settings.volume_grid_spacing_mm,) * 3)
    state = Alternation(LinearMotion.at_rest(space, len(slices)), slices.stacks)
    coarse, fine = views.shrunk(COARSE_MM), views.shrunk(FINE_MM)
    depth: tuple[str, ...] = CONTROL_POINTS[:1]
    rounds = [(coarse, depth, level, 0) for level in _COARSE_LEVELS]
    rounds += [(fine, CONTROL_POINTS, 0, 1)] * (_FINE_ROUNDS + _SLIDING_ROUNDS)
    for number, (own, names, level, steps) in enumerate(progress.steps(rounds)):
        if number == len(rounds) - _SLIDING_ROUNDS:
            _check_moves(state.motion)
            if settings.sliding and (region := annotations.sliding_region or state.sliding_region(fine, used)):
                blank = Image(np.zeros(space.grid.shape, np.uint8), space.grid)
                state.motion = state.motion.with_region(on_reference(region, blank, "sliding region"))
        state.advance(own, used, navigator.design(names, slices.times_s), level, steps)
        state.motion = state.motion.through(navigator.at_reference(names))
    return state, fine


def _breath_mm(motion: LinearMotion) -> Array:
    """How far a usual breath moves each voxel of the motion's grid."""
    first_only = motion.driven_by(motion.design[:, :2]).coefficients_mm[1]
    return motion.space.field(first_only * np.ptp(np.percentile(motion.design[:, 1], (5, 95)))).magnitude().array


def _moving_body(reference: Image, motion: LinearMotion) -> Image:
    """The tissue that breathing moves. Every model is right about the back, which would hide their errors."""
    body, breath_mm = body_mask(reference), _breath_mm(motion)
    return Image(body & (breath_mm >= _MOVING_SHARE * np.percentile(breath_mm[body], 95)), reference.grid)


def _check_moves(motion: LinearMotion) -> None:
    if not np.percentile(_breath_mm(motion), 95) >= _LEAST_MOTION_MM:
        raise InputError(
            "The slices do not move as the navigator breathes. "
            "Check that they were recorded together, and `motion_delay_s`."
        )


def _hashes(
    cine: Cine,
    slices: Slices,
    external: dict[str, Array],
    annotations: Annotations,
    reference: Image,
    structures: Structures,
) -> dict[str, str]:
    masks = {"sliding_region": annotations.sliding_region, "evaluation_mask": annotations.evaluation_mask}
    images = {"image": reference, **masks, "planning scan": annotations.planning_scan}
    of_slices = content_hash(reference.grid, slices.times_s, *(image.array for image in slices.images))
    return input_hashes(cine, external, images, structures) | {"slices": of_slices}
