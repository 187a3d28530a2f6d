"""`organmotion twin segment`."""

import argparse
from pathlib import Path

from organmotion.cli.options import Commands, add_command, given_options
from organmotion.core.progress import Progress


def add_segment(commands: Commands) -> None:
    parser = add_command(commands, "segment", "find the organs with your TotalSegmentator", _segment, out="DIR")
    parser.add_argument("image", type=Path, metavar="IMAGE", help="a CT or MR volume")
    parser.add_argument("--modality", choices=("auto", "ct", "mr"), help="default: as the voxels suggest")
    parser.add_argument(
        "--resolution", choices=("auto", "fine", "fast"), help="1.5 mm or 3 mm (default: fine only with a GPU)"
    )


def _segment(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.anatomy.gi_organs import organs_by_name
    from organmotion.anatomy.total_segmentator import FILE_NAME
    from organmotion.api.segmentation import segment_organs

    options = given_options(arguments, "modality", "resolution", "overwrite")
    structures = segment_organs(arguments.image, arguments.out, progress=progress, **options)
    voxel_cm3 = structures.grid.voxel_volume_mm3 / 1000
    lines = [f"{kind}: {structures.mask(kind).array.sum() * voxel_cm3:.0f} cm³" for kind in organs_by_name(structures)]
    return "\n".join([*lines, f"Review the {len(structures.segments)} segments in {arguments.out / FILE_NAME}"])
