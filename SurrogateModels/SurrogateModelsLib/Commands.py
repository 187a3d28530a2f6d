"""The worker's commands, with their inputs written into a job's folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from organmotion.api.slices import clock_delay_s
from organmotion.cli.options import options_of
from organmotion.core.cine import Cine, ImageSeries
from organmotion.core.structures import Structures
from organmotion.io.images import PathLike, write_image
from organmotion.io.segmentations import write_segmentation
from organmotion.panels.logic import Command
from organmotion.scene.volumes import image_of
from organmotion.scene.waiting import in_background
from organmotion.surrogate.settings import TrackingSettings
from SurrogateModelsLib.Inputs import Inputs
from SurrogateModelsLib.Proposals import EVALUATION, SLIDING, Proposals

_MASK_OPTIONS = {SLIDING: "sliding-region", EVALUATION: "evaluation-mask"}


def fitCommand(inputs: Inputs, proposals: Proposals, folder: Path) -> Command:
    surrogate, motion = inputs.read()
    command = ["surrogate", "fit", _written(surrogate, folder / "cine.seq.nrrd")]
    if motion is not surrogate:
        command.append("--motion=" + _written(motion, folder / "motion.seq.nrrd"))
    settings = proposals.settings()
    if slices := inputs.slices:  # the cine's file has no time of day, and what was proposed on it is for one slice
        command.append("--motion=" + slices["path"])
        delayS = inputs.state["motionDelayS"] or clock_delay_s(surrogate, slices["clockS"])
        frame = None if inputs.state["referenceIsProposed"] else settings.reference_frame
        settings = replace(settings, motion_delay_s=delayS, reference_frame=frame)
    command += options_of(settings.changed({"exclude": ()}))
    command += ["--exclude=" + ",".join(map(str, settings.exclude))] * bool(settings.exclude)
    command += [f"--{kind}=" + ",".join(map(str, pointMm)) for kind, pointMm in proposals.placedPoints()[0].items()]
    for name, mask in {} if slices else proposals.masks().items():
        in_background(write_image, mask, path := folder / f"{_MASK_OPTIONS[name]}.nrrd")
        command.append(f"--{_MASK_OPTIONS[name]}={path}")
    if structures := inputs.structures():
        in_background(write_segmentation, structures, path := folder / "contours.seg.nrrd")
        command += [f"--segmentation={path}", *[f"--target={inputs.target}"] * bool(inputs.target)]
    if inputs.planningScan:
        in_background(write_image, image_of(inputs.planningScan), path := folder / "planning.nrrd")
        command.append(f"--planning-scan={path}")
    return [*command, *_signals(inputs.state["signals"])]


def applyCommand(
    run: Path,
    cine: Cine,
    settings: TrackingSettings,
    signals: Mapping[str, str],
    contours: Mapping[int, Structures] | PathLike | None,
    folder: Path,
) -> Command:
    later = _written(cine, folder / "cine.seq.nrrd")
    command: Command = ["surrogate", "apply", run, later, *options_of(settings), *_signals(signals)]
    if not isinstance(contours, Mapping):
        return [*command, f"--contours={Path(contours).absolute()}"] if contours else command
    for frame, structures in contours.items():
        in_background(write_segmentation, structures, path := folder / f"later_{frame}.seg.nrrd")
        command = [*command, f"--contours={frame}={path}"]
    return command


def _written(cine: ImageSeries, path: Path) -> str:
    from organmotion.io.nrrd_series import write_cine  # Slicer does not bundle pynrrd

    in_background(write_cine, cine, path)
    return str(path)


def _signals(signals: Mapping[str, str]) -> list[str]:
    return [f"--signal={name}={path}" for name, path in signals.items()]
