"""Exporting a run's states."""

from collections.abc import Collection, Sequence
from pathlib import Path

from organmotion.api.inputs import ImageLike, planned_dose
from organmotion.api.runs import as_motion_result, check_apart
from organmotion.core.checks import check_choice
from organmotion.core.errors import SettingError
from organmotion.core.progress import Progress
from organmotion.exchange.states import Selection, Writer, export_states
from organmotion.exchange.uids import run_key
from organmotion.exchange.volumes import ENDINGS, VolumeWriter
from organmotion.io.images import PathLike
from organmotion.runs.motion_result import MotionResult
from organmotion.runs.motion_run import MotionRun


def export(
    run: PathLike | MotionRun | MotionResult,
    out: PathLike,
    *,
    states: Sequence[int] | None = None,
    model: str | None = None,
    what: Collection[str] | None = None,
    format: str = "nrrd",
    dose: ImageLike | None = None,
    blind: bool = False,
    identity_from: PathLike | None = None,
    frames: str = "one",
    modality: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Write the reference and, for each state, any of `image`, `segmentation`, `forward`, `backward` and `dose`.

    By default: images, segmentations, and the `dose` if one is given here; as DICOM, the run's own dose too.
    A surrogate run follows the `model` of its ranking, by default the best.
    A `blind` export has the reference's contours, but neither the states' nor any field.
    DICOM goes out under a QA identity, or that of the patient's DICOM at `identity_from`; in `one` frame of
    reference, or in `several`, one for each series; as the `modality` CT or MR, by default judged from the values.
    """
    progress = progress or Progress()
    check_choice("format", format, (*ENDINGS, "dicom"))
    if format != "dicom" and (identity_from or modality or frames != "one"):
        raise SettingError("--identity-from, --frames and --modality apply only to DICOM. Add --format dicom.")
    loaded = as_motion_result(run, "a run that holds motion, such as a twin")
    check_apart(out, dose, identity_from)
    if model is not None:
        if not hasattr(loaded, "following"):
            raise SettingError(f"A {loaded.record.kind} run has no models. Give a surrogate run, or no `model`.")
        loaded = loaded.following(model)
    motion = loaded.motion
    dose_gy = planned_dose(loaded, dose, progress.warn)
    if what is None:
        what = ["image", "segmentation"] + ["dose"] * (dose_gy is not None and (dose is not None or format == "dicom"))
    what = [what] if isinstance(what, str) else what
    if dose is not None and "dose" not in what:
        raise SettingError("--dose is given, but --what leaves the dose out. Add dose to it.")
    selection = Selection(states, what, blind, dose_gy)

    writer: Writer
    if format == "dicom":
        from organmotion.exchange.dicom import DicomWriter

        if "image" not in what:
            progress.warn("Every export has new UIDs, so these objects cite images that no export holds. Add image.")
        patient = None if identity_from is None else Path(identity_from)
        key = run_key(loaded.record)
        writer = DicomWriter(motion.reference, key, frames=frames, modality=modality, identity_from=patient)
    else:
        writer = VolumeWriter(motion.reference, ENDINGS[format], with_reference_structures=blind)
    export_states(motion, out, selection, writer, overwrite, progress)
    return Path(out)
