"""`organmotion twin`, and its `build`."""

import argparse
from pathlib import Path

from organmotion.cli.commissioning import add_evaluate
from organmotion.cli.options import Commands, add_command, add_group, assignments
from organmotion.cli.twin_fit import add_fit
from organmotion.cli.twin_segment import add_segment
from organmotion.core.progress import Progress


def add_commands(commands: Commands, summary: str) -> None:
    twin = add_group(commands, "twin", summary)

    build = add_command(twin, "build", "give a scan's stomach, duodenum or colon known motion", _build)
    build.add_argument("image", type=Path, metavar="IMAGE", help="a CT or MR volume")
    build.add_argument(
        "--segmentation",
        required=True,
        metavar="SEG",
        help="a label map, .seg.nrrd, RTSTRUCT or folder of masks; or the word auto, to run your TotalSegmentator",
    )
    build.add_argument(
        "--organ",
        action="append",
        metavar="KIND=SEGMENT",
        help="stomach, duodenum or colon, and its segment's name or label; repeat for more (default: found by name)",
    )
    build.add_argument(
        "--points", action="append", metavar="KIND=FILE", help="a .mrk.json: oral end, any via-points, anal end"
    )
    build.add_argument("--preset", default="physiological", choices=("physiological", "paper"), help="of the waves")
    build.add_argument("--phases", type=int, default=21, metavar="N", help="over the longest cycle (default: 21)")
    build.add_argument("--still", action="append", metavar="SEGMENT", help="hold this segment still")
    build.add_argument(
        "--set",
        action="append",
        metavar="NAME=VALUE",
        help="such as stomach.wavelength_mm=50, breathing.period_s=5 or noise_sd=10",
    )
    build.add_argument("--bag", metavar="SEGMENT", help="small bowel contoured as a bag, to stir at random")
    build.add_argument("--breathing", metavar="SOURCE", help="regular, a recorded trace's file, or a run's folder")
    build.add_argument("--dose", type=Path, metavar="FILE", help="the planned dose: RTDOSE, or a volume in Gy")

    add_segment(twin)
    add_evaluate(twin)
    add_fit(twin)


def _build(arguments: argparse.Namespace, progress: Progress) -> str:
    from organmotion.api.twin import build_twin

    run = build_twin(
        arguments.image,
        arguments.segmentation,
        assignments("--organ", arguments.organ),
        arguments.out,
        points=assignments("--points", arguments.points),
        preset=arguments.preset,
        phases=arguments.phases,
        still=arguments.still or (),
        settings=assignments("--set", arguments.set),
        dose=arguments.dose,
        breathing=arguments.breathing,
        bag=arguments.bag,
        overwrite=arguments.overwrite,
        progress=progress,
    )
    lines = [
        f"{kind}: {organ['length_mm']:.0f} mm long, surface Dice {organ['dice']:.2f}, "
        f"wall moves {organ['wall_median_mm']:.1f} mm (median), peak {organ['peak_mm']:.1f} mm"
        for kind, organ in run.organs.items()
    ]
    return "\n".join([*lines, f"Phase {run.worst_phase} moves most.", f"Report: {run.report}"])
