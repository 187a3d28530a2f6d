"""Training a predictor on the first minutes of a radial scan."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from organmotion.anatomy.belonging import check_belongs
from organmotion.core.arrays import Array, Mask
from organmotion.core.errors import InputError
from organmotion.core.field import Field
from organmotion.core.image import Image
from organmotion.core.progress import Progress
from organmotion.core.structures import Structures
from organmotion.io.kspace.scan import RawScan
from organmotion.prediction import reconstruction
from organmotion.prediction.breathing import BreathingModel, coarse_box, fit_principal_model
from organmotion.prediction.model import MotionModel, model_errors_mm
from organmotion.prediction.paper import NavigatorRegression
from organmotion.prediction.registering import register_states
from organmotion.prediction.registration_check import RegistrationCheck
from organmotion.prediction.settings import TrainingSettings
from organmotion.prediction.stream import RadialModel
from organmotion.radial.calibration import calibrate
from organmotion.radial.gridding import coil_maps
from organmotion.radial.navigators import Navigators
from organmotion.radial.sorting import breathing_states
from organmotion.radial.store import SpokeStore

_SPOKES_AT_ONCE = 100
_LEAST_LIVER_CM3 = 20


def check_roles(structures: Structures, settings: TrainingSettings) -> None:
    roles = {settings.liver: "liver", **dict.fromkeys(settings.gi, "GI organ")}
    for name, role in (roles | ({settings.target: "target"} if settings.target else {})).items():
        if not structures.mask(name).array.any():
            raise InputError(
                f"The {role} mask {name!r} is empty within the scan. Draw it on the reconstructed reference."
            )
    volume_cm3 = np.count_nonzero(structures.mask(settings.liver).array) * structures.grid.voxel_volume_mm3 / 1000
    if volume_cm3 < _LEAST_LIVER_CM3:
        raise InputError(f"The liver mask {settings.liver!r} holds only {volume_cm3:.1f} cm³. Draw the whole liver.")


def train(
    scan: RawScan, spokes: range, structures: Structures, settings: TrainingSettings, scratch: Path, progress: Progress
) -> tuple[RadialModel, RegistrationCheck]:
    if reason := reconstruction.why_no_breathing(scan, spokes):
        raise InputError(f"{scan.path}: {reason}")
    share = 0.4 if settings.is_paper else 1
    with SpokeStore(calibrate(scan, spokes), scratch) as store:
        with progress.stage("Reading the spokes", until=0.3 * share):
            profiles, angles_rad = reconstruction.load_spokes(scan, spokes, store, progress)
            coil_spectra = reconstruction.measure_coils(store)
            maps = coil_maps(coil_spectra, scan.encoding)
        with progress.stage("Registering breathing states", until=0.8 * share):
            found = reconstruction.find_breathing(store, maps, profiles, angles_rad, progress)
        if found.is_still:
            raise InputError(f"{scan.path}: {reconstruction.NOTHING_BREATHES}")
        reconstruction.check_pace(scan, found.times_s, found.depths_mm)
        with progress.stage("Making the reference", until=0.9 * share):
            blocks = islice(reconstruction.slow_blocks(store, maps, found), reconstruction.REFERENCE_BLOCKS)
            reference = reconstruction.make_reference(list(blocks), scan.encoding.grid)
        check_belongs(structures, reference)

        if settings.is_paper:
            liver = structures.mask(settings.liver).array
            fit = _fit_as_published(found, reference, liver, store, maps, angles_rad, progress)
        else:
            fit = _fit_to_bins(found, store, maps)

    errors_mm = model_errors_mm(structures, fit.fields, fit.regressors)
    motion = MotionModel(settings, reference, structures, fit.breathing, found.times_s, fit.depths_mm, errors_mm)
    check = RegistrationCheck(Image(fit.deepest, reference.grid), fit.breathing.field(fit.regressors[-1, :2]))
    return RadialModel(motion, store.calibration, coil_spectra, found.centre, found.readout, fit.navigators), check


@dataclass(frozen=True, eq=False)
class _Fit:
    breathing: BreathingModel
    depths_mm: Array
    fields: list[Field]
    regressors: Array
    """For each of the `fields` that the model was fitted to: its two weights, and perhaps its time."""
    deepest: Array
    """The image of the last field."""
    navigators: NavigatorRegression | None = None


def _fit_to_bins(found: reconstruction.ScanBreathing, store: SpokeStore, maps: Array) -> _Fit:
    bins = found.bins
    regressors = bins.means(found.model.weights(found.times_s, found.depths_mm))
    if (periods_s := bins.periods_s(found.times_s)) is not None:
        regressors = np.column_stack([regressors, periods_s])
    order = np.argsort(regressors[:, 0])
    fields, deepest = [bins.fields[i] for i in order], store.image(bins.spokes[order[-1]], maps)
    return _Fit(found.model, found.depths_mm, fields, regressors[order], deepest)


def _fit_as_published(
    found: reconstruction.ScanBreathing,
    reference: Image,
    liver: Mask,
    store: SpokeStore,
    maps: Array,
    angles_rad: Array,
    progress: Progress,
) -> _Fit:
    with progress.stage("Making 11 breathing states", until=0.45):
        states = breathing_states(store, maps, found.depths_mm, progress)
    with progress.stage("Registering them with the reference", until=0.85):
        fields = register_states(reference, states, progress)
    breathing, scores = fit_principal_model(fields, liver[coarse_box(reference.grid)])
    ranks = np.argsort(np.argsort(found.depths_mm)) / (len(found.depths_mm) - 1)
    depths_mm = np.interp(ranks, np.linspace(0, 1, len(scores)), scores)
    with progress.stage("Making navigators", until=0.9):
        volumes = _navigator_volumes(Navigators(maps, liver), store, angles_rad)
        navigators = NavigatorRegression(volumes, depths_mm[1:-1])
    return _Fit(breathing, depths_mm, fields, breathing.weights(scores, scores), states[-1], navigators)


def _navigator_volumes(navigators: Navigators, store: SpokeStore, angles_rad: Array) -> Array:
    """For every spoke but the first and the last."""
    batches = np.array_split(np.arange(len(angles_rad)), len(angles_rad) // _SPOKES_AT_ONCE)
    centres = np.concatenate([navigators.centre_of(store.views(batch).spectra) for batch in batches])
    return np.array([navigators.volume(centres[i : i + 3], angles_rad[i : i + 3]) for i in range(len(centres) - 2)])
