"""The sample for prediction from images."""

from organmotion.core.progress import Progress
from organmotion.io.cine.nrrd import write_cine
from organmotion.io.images import PathLike, write_image
from organmotion.io.segmentations import write_segmentation
from organmotion.phantom.clinic import REFERENCE_PHASE, SCAN_TIMES_S, SET_UP_MM, make_clinic_scans
from organmotion.report.page import Section, Table, write_report
from organmotion.runs.motion_run import write_dose
from organmotion.runs.record import Run, RunRecord, new_run_folder, write_record
from organmotion.runs.tables import write_table

_FILES = (
    ("phases/", f"A 4D-CT of ten phases, from inhale. Phase {REFERENCE_PHASE} is exhale."),
    ("segmentation.seg.nrrd, dose.nrrd", "On that phase, and on the first 3D scan."),
    ("cine.seq.nrrd", "A sagittal MR cine through the tumour, set up 5 mm off."),
    ("trace.csv", "A belt's trace, on the cine's clock."),
    ("scan_S.nrrd", "3D MR scans at exhale, S seconds into another session, while the gut drifts."),
)


def write_clinic_sample(out: PathLike, *, overwrite: bool = False, progress: Progress | None = None) -> None:
    progress = progress or Progress()
    with new_run_folder(out, overwrite=overwrite) as folder, progress.stage("Making the patient", until=1):
        made = make_clinic_scans()
        (folder / "phases").mkdir()
        for number, phase in enumerate(made.phases):
            write_image(phase, folder / "phases" / f"phase_{number}.nrrd")
        for time_s, scan in made.scans.items():
            write_image(scan, folder / f"scan_{time_s}.nrrd")
        write_segmentation(made.structures, folder / "segmentation.seg.nrrd")
        write_cine(made.cine, folder / "cine.seq.nrrd")
        write_table(folder / "trace.csv", ("time_s", "belt"), zip(made.trace.times_s, made.trace.values, strict=True))
        facts = {"reference_phase": REFERENCE_PHASE, "set_up_mm": SET_UP_MM, "scan_times_s": SCAN_TIMES_S}
        record = RunRecord("clinic-sample", facts, write_dose(folder, made.dose), {}, [], progress.timings_s)
        files = Section("Files", Table("All are simulated.", ("Name", "Holds"), _FILES))
        write_report(Run(folder, record), "A clinic's scans", "The built-in patient", [files])
        write_record(folder, record)
