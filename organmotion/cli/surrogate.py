"""`organmotion surrogate fit`, `apply` and `sample`."""

import argparse
from pathlib import Path

from organmotion.cli.options import Commands, add_command, add_group, assignments, number_list
from organmotion.core.progress import Progress

_SAMPLE_FILES = ("cine.seq.nrrd", "segmentation.seg.nrrd", "sliding_region.nrrd")


def add_commands(commands: Commands, summary: str) -> None:
    surrogate = add_group(commands, "surrogate", summary)

    fit = add_command(surrogate, "fit", "fit motion models to a cine, and rank their signals", _fit)
    _add_cine(fit)
    second = fit.add_argument_group("a second slice, or volumes")
    second.add_argument("--motion", type=Path, metavar="SERIES", help="the cine or volumes to model (default: CINE)")
    second.add_argument("--plane", help="which of CINE's planes gives the signals: sagittal, coronal, or a number")
    second.add_argument("--motion-plane", metavar="PLANE", help="which plane is modelled")
    second.add_argument("--motion-delay-s", type=float, metavar="S", help="how much later than CINE the motion starts")
    second.add_argument("--volume-interval-s", type=float, metavar="S", help="between volumes that record no times")
    drawn = fit.add_argument_group("proposed unless given")
    drawn.add_argument("--reference-frame", type=int, metavar="N", help="the motion frame that the masks are drawn on")
    drawn.add_argument("--sliding-region", type=Path, metavar="FILE", help="the lungs and organs, without the wall")
    drawn.add_argument("--evaluation-mask", type=Path, metavar="FILE", help="where errors count")
    for kind in ("diaphragm", "skin"):
        drawn.add_argument(f"--{kind}", type=_point, metavar="POINT", help=f"a .mrk.json, or --{kind}=X,Y,Z in LPS mm")
    drawn.add_argument("--points-frame", type=int, metavar="N", help="the frame they were placed on (the reference)")
    drawn.add_argument("--build-frames", type=int, metavar="N", help="default: at least 30 s and eight breaths")
    contours = fit.add_argument_group("contours")
    contours.add_argument("--segmentation", type=Path, metavar="SEG", help="on the reference frame or planning scan")
    contours.add_argument("--planning-scan", type=Path, metavar="IMAGE", help="the 3D scan that SEG is drawn on")
    contours.add_argument("--target", metavar="SEGMENT", help="default: the one named like a tumour")
    fit.add_argument("--exclude", type=number_list, default=[], metavar="FRAMES", help="such as 40-42,77")
    fit.add_argument("--preset", default="default", choices=("default", "paper"))
    fit.add_argument("--set", action="append", metavar="NAME=VALUE", help="such as crop_left_mm=30 or sliding=false")

    apply = add_command(surrogate, "apply", "track a later cine with a fitted model, one frame at a time", _apply)
    apply.add_argument("fitted", type=Path, metavar="RUN", help="the folder of `surrogate fit`")
    _add_cine(apply)
    apply.add_argument("--model", metavar="NAME", help="a row of the ranking (default: the best)")

    sample = add_command(surrogate, "sample", "write a cine of the built-in torso, with contours", _sample, out="DIR")
    sample.add_argument("--plane", default="sagittal", choices=("sagittal", "coronal"))
    sample.add_argument("--frames", type=int, default=180, metavar="N", help="0.34 s apart (default: 180)")
    sample.add_argument("--seed", type=int, default=0, metavar="N", help="chooses the breathing trace")


def _add_cine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cine", type=Path, metavar="CINE", help="DICOM, NRRD, NIfTI or MHA; a file or a folder")
    timing = parser.add_mutually_exclusive_group()
    timing.add_argument("--frame-interval-s", type=float, metavar="S", help="between the frames of one slice")
    timing.add_argument("--times", type=Path, metavar="FILE", help="each frame's time in seconds, one to a line")
    parser.add_argument("--signal", action="append", metavar="NAME=FILE", help="a CSV or .vxp trace; FILE#COLUMN picks")
    parser.add_argument("--signal-offset-s", type=float, default=0, metavar="S", help="the cine's time at its time 0")


def _point(text: str) -> list[float] | Path:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        return Path(text)


def _fit(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.surrogate import fit_surrogate_model

    passed_on = (
        "motion frame_interval_s times plane motion_plane motion_delay_s reference_frame exclude diaphragm skin "
        "points_frame sliding_region evaluation_mask segmentation planning_scan target signal_offset_s build_frames "
        "volume_interval_s preset overwrite"
    )
    run = fit_surrogate_model(
        arguments.cine,
        arguments.out,
        signals=assignments("--signal", arguments.signal),
        settings=assignments("--set", arguments.set),
        progress=progress,
        **{name: getattr(arguments, name) for name in passed_on.split()},
    )
    width = max(len(score.model) for score in run.ranking)
    lines = [
        f"Reference frame {run.reference_frame}; {len(run.building_frames)} frames for building, "
        f"{len(run.test_frames)} for testing. Error in mm against our own registration, best first:",
        " " * width + "  building  test mean  test 95th",
        *(f"{s.model:{width}}{s.building_mm:10.2f}{s.mean_mm:11.2f}{s.p95_mm:11.2f}" for s in run.ranking),
    ]
    return "\n".join([*lines, f"Report: {run.report}"])


def _apply(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.surrogate import apply_surrogate_model

    run = apply_surrogate_model(
        arguments.fitted,
        arguments.cine,
        arguments.out,
        model=arguments.model,
        frame_interval_s=arguments.frame_interval_s,
        times=arguments.times,
        signals=assignments("--signal", arguments.signal),
        signal_offset_s=arguments.signal_offset_s,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    flagged = sum(bool(row["flags"]) for row in run.frames)
    return f"Tracked {len(run.frames)} frames with {run.model}; {flagged} are flagged.\nReport: {run.report}"


def _sample(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.io.images import write_image
    from organmotion.io.nrrd_series import write_cine
    from organmotion.io.segmentations import write_segmentation
    from organmotion.phantom.cine import make_cine
    from organmotion.runs.staging import new_result_folder

    with new_result_folder(arguments.out, "cine sample", overwrite=arguments.overwrite) as folder:
        with progress.stage("Making the cine", until=0.95):
            sample = make_cine(arguments.plane, arguments.frames, seed=arguments.seed)
        write_cine(sample.cine, folder / _SAMPLE_FILES[0])
        write_segmentation(sample.structures, folder / _SAMPLE_FILES[1])
        write_image(sample.sliding_region, folder / _SAMPLE_FILES[2])
    return f"Wrote {', '.join(_SAMPLE_FILES)} to {arguments.out}. The masks are drawn on frame 0."
