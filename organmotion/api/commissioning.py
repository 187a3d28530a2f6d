"""Scoring registrations against a twin."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from organmotion.api.inputs import FieldLike, ImageLike, StructuresLike, planned_dose
from organmotion.api.runs import as_run, check_apart, load_run
from organmotion.api.submissions import CONTOURS, DOSE, FIELD, IMAGE, INVERSE, Submissions
from organmotion.commissioning.evaluate import evaluate_into
from organmotion.commissioning.result import NO_REGISTRATION, TRUTH, EvaluationRun
from organmotion.commissioning.scoring import Estimate, Estimator, Truth
from organmotion.commissioning.settings import SIDES, EvaluationSettings, check_label
from organmotion.core.changes import changed
from organmotion.core.checks import check_choice, check_count
from organmotion.core.errors import SettingError
from organmotion.core.field_formats import FIELD_FORMATS
from organmotion.core.progress import Progress
from organmotion.evaluation.readings import DIRECTIONS
from organmotion.evaluation.tolerances import Tolerances
from organmotion.io.images import PathLike
from organmotion.learning.settings import NETWORKS
from organmotion.learning.weights import Weights, open_weights
from organmotion.registration.methods import METHODS, OwnMethod, check_weights, register
from organmotion.report.twin_evaluation import write_evaluation_report
from organmotion.runs.record import content_hash, new_run_folder, write_record
from organmotion.twin.result import TwinRun


def evaluate_twin(
    twin: PathLike | TwinRun,
    out: PathLike,
    *,
    methods: Sequence[str] | Mapping[str, str | OwnMethod] | None = None,
    weights: Mapping[str, PathLike | Weights] | None = None,
    fields: Mapping[str, FieldLike] | None = None,
    inverse_fields: Mapping[str, FieldLike] | None = None,
    contours: Mapping[str, StructuresLike] | None = None,
    warped_doses: Mapping[str, ImageLike] | None = None,
    warped_images: Mapping[str, ImageLike] | None = None,
    field_direction: str | None = None,
    field_format: str = "auto",
    lies_on: str | None = None,
    as_given: bool = False,
    phase: int | None = None,
    all_phases: bool = False,
    dose: ImageLike | None = None,
    tolerances: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    case: str = "",
    system: str = "",
    system_version: str = "",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> EvaluationRun:
    """Score registration `methods`, and what other systems returned as {name: file}, beside no registration.

    One phase is scored: the one that returned DICOM cites, or else the worst. With `all_phases`, each path holds
    `{phase}`, which stands for the phase's three digits. With nothing to score, the B-spline engine runs.
    `weights` gives each learned method its folder from `train_network`, by the name that it has in `methods`.

    A field estimates `forward`, as `register(reference, phase)` does, unless `field_direction` is "backward". One that
    fits clearly better when read another way is refused, unless `as_given`. Contours lie on the phase, and warped doses
    and images on the reference, unless `lies_on` says otherwise. `dose` is the planned dose: by default the twin's.
    `tolerances` are as in {"tre_mean_mm": 1.5}; `settings` may hold `dose_threshold_gy` and `high_dose_gy`.
    """
    progress, run = progress or Progress(), as_run(twin, TwinRun, "the folder of `twin build`")
    by_role = {FIELD: fields, INVERSE: inverse_fields, CONTOURS: contours, DOSE: warped_doses, IMAGE: warped_images}
    given: dict[str, dict[str, Any]] = {}
    for role, by_name in by_role.items():
        for name, value in (by_name or {}).items():
            given.setdefault(name, {})[role] = value
    weights = weights or {}
    named = _named_methods(methods or list(weights) or (() if given else ("bspline",)), weights)
    trained = {name: open_weights(weights[name], str(named[name])) for name in named if name in weights}
    _check_names([*given, *named])
    check_choice("field direction", field_direction or DIRECTIONS[0], DIRECTIONS)
    check_choice("field format", field_format, FIELD_FORMATS)
    check_choice("side", lies_on or SIDES[0], SIDES)
    chosen = EvaluationSettings(case, system, system_version, changed(Tolerances(), tolerances or {}))
    chosen = changed(chosen, settings or {}, allowed=("dose_threshold_gy", "high_dose_gy"))
    check_apart(out, run, dose, *trained.values(), *(value for roles in given.values() for value in roles.values()))

    with new_run_folder(out, overwrite=overwrite) as folder:
        planned = planned_dose(run, dose, progress.warn)
        returned = Submissions(run, given, planned, field_direction, field_format, lies_on, as_given, progress)
        returned.check(many_phases=all_phases)
        phases = _chosen_phases(run, returned.own_phase() if phase is None else phase, all_phases)
        # Files come first, so that a bad one is refused before any registration runs.
        estimators = {name: returned.estimator(name, try_phases=not all_phases) for name in given}
        estimators |= {name: _registering(method, trained.get(name), progress) for name, method in named.items()}
        learned = {name: _training_of(name, own, run, progress) for name, own in trained.items()}
        record = evaluate_into(folder, run, estimators, phases, planned, chosen, progress)
        record.inputs.update(
            returned.hashes, **({"dose": content_hash(planned.grid, planned.array)} if planned else {})
        )
        record.settings.update(field_format=field_format, as_given=as_given, returned=returned.readings)
        record.inputs.update({f"weights of {name}": own.content_hash for name, own in trained.items()})
        record.results.update(software=_software(learned=bool(trained)), learned=learned)
        with progress.stage("Writing the report", until=1):
            write_evaluation_report(EvaluationRun(folder, record), run)
        write_record(folder, record)
    return load_run(out)


def _registering(method: str | OwnMethod, weights: Weights | None, progress: Progress) -> Estimator:
    folder = weights.folder if weights else None

    def estimate(truth: Truth) -> Estimate:
        moving, began = truth.image, time.perf_counter()
        forward = register(truth.motion.reference, moving, method, weights=folder, progress=progress, judged=False)
        return Estimate(forward, time_s=time.perf_counter() - began)

    return estimate


def _training_of(name: str, weights: Weights, twin: TwinRun, progress: Progress) -> dict[str, Any]:
    same_patient = weights.saw(twin.reference, twin.record.results.get("frame_hash", ""))
    if same_patient:
        progress.warn(f"The scores of {name} are not independent: it was trained on this patient.")
    return {"trained_on": weights.summary, "same_patient": same_patient}


def _chosen_phases(run: TwinRun, phase: int | None, all_phases: bool) -> list[int]:
    if phase is None:
        return list(range(len(run.times_s))) if all_phases else [run.worst_phase]
    if all_phases:
        raise SettingError("Choose one phase or all phases, not both.")
    check_count("The phase", phase, 0, len(run.times_s) - 1)
    return [int(phase)]


def _named_methods(
    methods: Sequence[str] | Mapping[str, str | OwnMethod], weights: Mapping[str, object]
) -> dict[str, str | OwnMethod]:
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) else methods
        methods = {getattr(method, "__name__", method): method for method in listed}
    for name in weights.keys() - methods.keys():
        check_choice("learned method", name, NETWORKS)  # a study gives all its weights to each of its methods
    for name, method in methods.items():
        if isinstance(method, str):
            check_choice("method", method, (NO_REGISTRATION, *METHODS))
        if method != NO_REGISTRATION:
            check_weights(method, weights.get(name))
        if method in METHODS:
            _ = METHODS[str(method)].function  # a missing extra is named now, and importing is not timed
    return {name: method for name, method in methods.items() if method != NO_REGISTRATION}


def _check_names(names: list[str]) -> None:
    for name in names:
        check_label("name of a method", name)
        if name in (NO_REGISTRATION, TRUTH) or names.count(name) > 1 or not name.strip():
            raise SettingError(f"The name {name!r} is taken. Choose another.")


def _software(learned: bool) -> dict[str, str]:
    import platform
    from importlib.metadata import distributions

    names = ("numpy", "scipy", "numba", "SimpleITK", "itk-elastix", *(("torch", "voxelmorph") if learned else ()))
    found = (each for name in names for each in distributions(name=name))
    return {"Python": platform.python_version()} | {each.name: each.version for each in found}
