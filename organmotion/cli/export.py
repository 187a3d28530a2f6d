"""`organmotion export`."""

import argparse
from pathlib import Path

from organmotion.cli.options import Commands, add_command, comma_list, number_list
from organmotion.core.progress import Progress


def add_commands(commands: Commands, summary: str) -> None:
    parser = add_command(commands, "export", summary, _run, out="DIR")
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("--states", type=number_list, metavar="0,5,10", help="numbers or ranges (default: all)")
    parser.add_argument(
        "--what",
        type=comma_list,
        metavar="LIST",
        help="any of image,segmentation,forward,backward,dose (default: the first two; as DICOM, any dose too)",
    )
    parser.add_argument("--model", metavar="NAME", help="a row of a surrogate run's ranking (default: the best)")
    parser.add_argument("--format", default="nrrd", choices=("nrrd", "nifti", "dicom"))
    parser.add_argument("--dose", type=Path, metavar="FILE", help="export this dose instead of the run's own")
    parser.add_argument("--blind", action="store_true", help="give the reference's contours, but not the states'")
    dicom = parser.add_argument_group("DICOM")
    dicom.add_argument(
        "--identity-from", type=Path, metavar="DICOM", help="use this patient's name and ID (default: a QA identity)"
    )
    dicom.add_argument(
        "--frames", default="one", choices=("one", "several"), help="one frame of reference, or one for each series"
    )
    dicom.add_argument("--modality", type=str.upper, choices=("CT", "MR"), help="default: CT if air is near -1000")


def _run(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.export import export

    out = export(
        arguments.folder,
        arguments.out,
        states=arguments.states,
        model=arguments.model,
        what=arguments.what,
        format=arguments.format,
        dose=arguments.dose,
        blind=arguments.blind,
        identity_from=arguments.identity_from,
        frames=arguments.frames,
        modality=arguments.modality,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    return f"Wrote {out}"
