"""`organmotion phantom`: write the built-in torso."""

import argparse

import organmotion
from organmotion.cli.options import Commands, add_command
from organmotion.core.progress import Progress

_FILES = ("ct.nrrd", "mr.nrrd", "dose.nrrd", "segmentation.seg.nrrd")


def add_commands(commands: Commands, summary: str) -> None:
    parser = add_command(commands, "phantom", summary, _run, out="DIR")
    parser.add_argument("--spacing-mm", type=float, metavar="S", help="the voxel size, from 1 to 10 (default 2.5)")
    parser.add_argument("--fractions", type=int, metavar="N", help="also the CT of N fractions, to try propagate on")


def _run(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.io.images import write_image
    from organmotion.io.segmentations import write_segmentation
    from organmotion.phantom.torso import make_torso
    from organmotion.runs.staging import new_result_folder

    with new_result_folder(arguments.out, "phantom", overwrite=arguments.overwrite) as folder:
        with progress.stage("Making the phantom", until=0.3 if arguments.fractions else 0.9):
            torso = make_torso(arguments.spacing_mm)
        if arguments.fractions is not None:
            given = {"preset": "daily", "phases": arguments.fractions, "progress": progress.part(until=0.9)}
            motion = organmotion.build_twin(torso.ct, torso.structures, {"stomach": "stomach"}, **given).motion
            for state in range(len(motion)):
                write_image(motion.image(state), folder / f"fraction_{state}.nrrd")
        with progress.stage("Writing", until=1):
            for name, image in zip(_FILES, (torso.ct, torso.mr, torso.dose), strict=False):
                write_image(image, folder / name)
            write_segmentation(torso.structures, folder / _FILES[-1])
    return f"Wrote {', '.join(_FILES)} to {arguments.out}"
