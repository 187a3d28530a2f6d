"""The `organmotion` commands of the panel's jobs. Each writes what is in the scene into the job's folder `inputs`."""

from pathlib import Path

import numpy as np

from DigitalTwinGILib.Design import Design
from organmotion.anatomy.segmentation_settings import SegmentationSettings
from organmotion.cli.options import options_of
from organmotion.io.images import write_image
from organmotion.io.markups import write_points
from organmotion.io.segmentations import write_segmentation
from organmotion.panels.logic import Command
from organmotion.scene.segmentations import structures_of
from organmotion.scene.space import Node
from organmotion.scene.volumes import image_of
from organmotion.scene.waiting import in_background
from organmotion.twin.settings import TwinSettings


def segmentCommand(volume: Node, settings: SegmentationSettings, inputs: Path) -> Command:
    in_background(write_image, image_of(volume), inputs / "image.nrrd")
    return ["twin", "segment", inputs / "image.nrrd", *options_of(settings)]


def anatomyOptions(design: Design, inputs: Path) -> Command:
    image = image_of(design.volume)
    imagePath, segmentsPath = inputs / "image.nrrd", inputs / "segments.seg.nrrd"
    in_background(write_image, image, imagePath)
    in_background(write_segmentation, structures_of(design.segmentation, image.grid), segmentsPath)
    command: list[str | Path] = [imagePath, "--segmentation", segmentsPath]
    for organ in design.settings().organs:
        write_points(np.array(organ.points_mm), path := inputs / f"{organ.kind}.mrk.json")
        command += [f"--organ={organ.kind}={organ.segment}", f"--points={organ.kind}={path}"]
    return command


def buildCommand(design: Design, inputs: Path) -> Command:
    settings, command = design.settings(), ["twin", "build", *anatomyOptions(design, inputs)]
    command += [f"--set={name}={value}" for name, value in design.changes.items()]
    command += [f"--breathing={design.breathingSource}"] * bool(settings.breathing)
    command += [f"--bag={design.bag}"] * bool(settings.bag)
    command += [f"--phases={settings.phases}"]  # whose default depends on the preset
    return [*command, *options_of(TwinSettings(preset=settings.preset, still=settings.still))]
