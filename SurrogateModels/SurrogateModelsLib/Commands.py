"""The worker's commands, with their inputs written into a job's folder."""

from collections.abc import Mapping
from pathlib import Path

from organmotion.core.cine import Cine, ImageSeries
from organmotion.io.images import write_image
from organmotion.io.segmentations import write_segmentation
from organmotion.panels.logic import Command
from organmotion.scene.volumes import image_of
from organmotion.scene.waiting import in_background
from SurrogateModelsLib.Inputs import Inputs
from SurrogateModelsLib.Proposals import EVALUATION, SLIDING, Proposals

_MASK_OPTIONS = {SLIDING: "sliding-region", EVALUATION: "evaluation-mask"}


def fitCommand(inputs: Inputs, proposals: Proposals, folder: Path) -> Command:
    state, (surrogate, motion) = inputs.state, inputs.read()
    command = ["surrogate", "fit", _written(surrogate, folder / "cine.seq.nrrd")]
    if motion is not surrogate:
        command.append("--motion=" + _written(motion, folder / "motion.seq.nrrd"))
    command += [f"--reference-frame={state['referenceFrame']}", f"--preset={state['preset']}"]
    command += [f"--set={name}={value}" for name, value in state["changes"].items()]
    if excluded := inputs.excluded():
        command.append("--exclude=" + ",".join(map(str, excluded)))
    pointsMm, pointsFrame = proposals.placedPoints()
    command += [f"--{kind}=" + ",".join(map(str, pointMm)) for kind, pointMm in pointsMm.items()]
    command += [f"--points-frame={pointsFrame}"] * bool(pointsMm)
    for name, mask in proposals.masks().items():
        in_background(write_image, mask, path := folder / f"{_MASK_OPTIONS[name]}.nrrd")
        command.append(f"--{_MASK_OPTIONS[name]}={path}")
    if structures := inputs.structures():
        in_background(write_segmentation, structures, path := folder / "contours.seg.nrrd")
        command += [f"--segmentation={path}", *[f"--target={inputs.target}"] * bool(inputs.target)]
    if inputs.planningScan:
        in_background(write_image, image_of(inputs.planningScan), path := folder / "planning.nrrd")
        command.append(f"--planning-scan={path}")
    return [*command, *_signals(state["signals"], state["signalOffsetS"])]


def applyCommand(
    run: Path, cine: Cine, model: str, signals: Mapping[str, str], offsetS: float, folder: Path
) -> Command:
    path = _written(cine, folder / "cine.seq.nrrd")
    return ["surrogate", "apply", run, path, f"--model={model}", *_signals(signals, offsetS)]


def _written(cine: ImageSeries, path: Path) -> str:
    from organmotion.io.nrrd_series import write_cine  # Slicer does not bundle pynrrd

    in_background(write_cine, cine, path)
    return str(path)


def _signals(signals: Mapping[str, str], offsetS: float) -> list[str]:
    return [*(f"--signal={name}={path}" for name, path in signals.items()), f"--signal-offset-s={offsetS}"]
