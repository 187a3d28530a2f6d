"""Exporting a result's states."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from organmotion.api.inputs import planned_dose
from organmotion.api.job import as_result, job
from organmotion.core.errors import SettingError
from organmotion.core.progress import Progress
from organmotion.exchange.settings import ExportSettings
from organmotion.exchange.states import Writer, chosen_states, export_states
from organmotion.exchange.uids import run_key
from organmotion.exchange.volumes import VolumeWriter
from organmotion.io.images import ImageLike, PathLike, write_image
from organmotion.propagation.result import Propagation
from organmotion.runs.motion_result import MotionResult
from organmotion.runs.staging import new_result_folder


@job
def export(
    run: PathLike | MotionResult,
    out: PathLike,
    *,
    dose: ImageLike | None = None,
    identity_from: PathLike | Sequence[PathLike] | None = None,
    settings: ExportSettings | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **keywords: Any,
) -> Path:
    """Write the reference and each state of a result, saved or not. `keywords` are `ExportSettings`.

    A `dose` is written instead of the result's own. DICOM goes out under a QA identity, or under that of the patient
    whose DICOM is at `identity_from`. The result of `propagate` goes out as objects that cite the patient's own
    series, so there `identity_from` lists the folders that hold those.
    """
    chosen, progress = ExportSettings.of(settings, **keywords), progress or Progress()
    is_dicom = chosen.format == "dicom"
    if not is_dicom and (identity_from or chosen.modality or chosen.frames != "one"):
        raise SettingError("`identity_from`, `frames` and `modality` apply only to DICOM. Add `format='dicom'`.")
    result = as_result(run, MotionResult, "a run that holds motion, such as a twin")
    sources = [Path(identity_from)] if isinstance(identity_from, str | Path) else list(map(Path, identity_from or ()))
    if chosen.model is not None:
        if not hasattr(result, "following"):
            raise SettingError(f"A {result.record.kind} run has no models. Give a surrogate run, or no `model`.")
        result = result.following(chosen.model)
    if isinstance(result, Propagation):
        if dose is not None or chosen.blind or chosen.modality or chosen.frames != "one":
            raise SettingError("`dose`, `blind`, `frames` and `modality` are for a twin, not the patient's own scans.")
        return _export_measured(result, out, chosen, sources, overwrite, progress)
    if len(sources) > 1:
        raise SettingError("Give `identity_from` one file or folder.")
    motion, dose_gy = result.motion, planned_dose(result, dose, progress.warn)
    what = chosen.what
    if what is None:
        what = ("image", "segmentation", *["dose"] * (dose_gy is not None and (dose is not None or is_dicom)))
    if dose is not None and "dose" not in what:
        raise SettingError("`dose` is given, but `what` leaves the dose out. Add dose to it.")
    if dose_gy is None and "dose" in what:
        raise SettingError("The run holds no dose. Give one with `dose`.")

    writer: Writer = VolumeWriter(motion.reference, chosen)
    if is_dicom:
        from organmotion.exchange.dicom import DicomWriter

        if "image" not in what:
            progress.warn("Every export has new UIDs, so these objects cite images that no export holds. Add image.")
        writer = DicomWriter(
            motion.reference, run_key(result.record), chosen, next(iter(sources), None), motion.states_are_mr
        )
    with new_result_folder(out, "export", overwrite=overwrite) as folder, progress.stage("Exporting", until=1):
        export_states(motion, dose_gy if "dose" in what else None, replace(chosen, what=what), writer, folder, progress)
    return Path(out)


def _export_measured(
    run: Propagation, out: PathLike, settings: ExportSettings, sources: list[Path], overwrite: bool, progress: Progress
) -> Path:
    is_dicom, states = settings.format == "dicom", chosen_states(run.motion, settings)
    what = settings.what or ("segmentation", *["dose"] * bool(run.accumulated), *["forward"] * is_dicom)
    if "dose" in what and not run.accumulated:
        raise SettingError("The run holds no dose. Run `propagate` with one, or leave dose out of `what`.")
    if is_dicom and "image" in what:
        raise SettingError("The patient's own images are cited, and not written again. Leave image out of `what`.")
    if is_dicom and not sources:
        raise SettingError("The objects cite the patient's own series. Give the DICOM of all scans in `identity_from`.")
    with new_result_folder(out, "export", overwrite=overwrite) as folder, progress.stage("Exporting", until=1):
        if is_dicom:
            from organmotion.exchange.patient import export_to_patient

            export_to_patient(run, sources, states, what, folder, progress)
        else:
            writer = VolumeWriter(run.reference, settings)
            dose = run.dose if "dose" in what else None
            export_states(run.motion, dose, replace(settings, what=what), writer, folder, progress)
            for name, total in (("accumulated_dose", run.accumulated), ("accumulated_eqd2", run.eqd2)):
                if total and "dose" in what:
                    write_image(total, folder / f"{name}{writer.ending}")
    return Path(out)
