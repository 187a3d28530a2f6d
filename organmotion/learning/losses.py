"""The training losses: image difference, DVF smoothness, Dice, segmentation and error against a true DVF."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from organmotion.learning.layers import Stage, compressed
from organmotion.learning.settings import NetworkSettings

_RIM = 2  # tissue leaves the patch there, so it cannot be matched
_INNER = (..., slice(_RIM, -_RIM), slice(_RIM, -_RIM), slice(_RIM, -_RIM))
_TRUE_FIELD_WEIGHT = 2.0
_SEGMENTATION_WEIGHT = 0.2
_FEW_VOXELS = 50.0


class Batch(NamedTuple):
    """The parts of `PatchPair`, for several pairs."""

    fixed: Tensor
    moving: Tensor
    true_field: Tensor
    labelled: Tensor


def losses_of(stages: list[Stage], batch: Batch, settings: NetworkSettings) -> dict[str, Tensor]:
    """Each weighted term of the loss. Every stage of a recurrent network is supervised, and the later ones more."""
    shares = [2.0**number / (2 ** len(stages) - 1) for number in range(len(stages))]
    terms = [_of_stage(stage, batch, settings) for stage in stages]
    weighted = list(zip(shares, terms, strict=True))
    return {name: torch.stack([share * own[name] for share, own in weighted]).sum() for name in terms[0]}


def _of_stage(stage: Stage, batch: Batch, settings: NetworkSettings) -> dict[str, Tensor]:
    fixed, warped = batch.fixed[_INNER], stage.warped[_INNER]
    # A light blur hides the blur of interpolation, which would otherwise favour moves by whole voxels.
    difference = compressed(_blurred(warped[:, :1])) - compressed(_blurred(fixed[:, :1]))
    gradients = [stage.field.diff(dim=axis).square().mean() for axis in (2, 3, 4)]
    terms = {
        "image": _charbonnier(difference.square(), 0.05).mean(),
        "smoothness": settings.smoothness_weight * torch.stack(gradients).mean(),
    }
    if batch.labelled.numel():
        terms["labels"] = settings.label_weight * _dice_loss(warped[:, 1:], fixed[:, 1:], batch.labelled)
    if stage.logits is not None:
        entropy = functional.binary_cross_entropy_with_logits(stage.logits[_INNER], fixed[:, 1:], reduction="none")
        terms["segmentation"] = _SEGMENTATION_WEIGHT * (entropy.mean(dim=(2, 3, 4)) * batch.labelled).mean()
    if settings.true_fields:
        error = torch.where(batch.true_field.isnan(), 0, stage.field - batch.true_field.nan_to_num())[_INNER]
        terms["true field"] = _TRUE_FIELD_WEIGHT * _charbonnier(error.square().sum(dim=1), 0.05).mean()
    return terms


def _blurred(volumes: Tensor) -> Tensor:
    for axis in (2, 3, 4):
        count = volumes.shape[axis] - 1
        volumes = volumes.narrow(axis, 0, count) + volumes.narrow(axis, 1, count)
    return volumes / 8


def _charbonnier(squares: Tensor, knee: float) -> Tensor:
    """Charbonnier's penalty: a square near zero, and an absolute value past the knee."""
    return (squares + knee**2).sqrt() - knee


def _dice_loss(first: Tensor, second: Tensor, labelled: Tensor) -> Tensor:
    """1 − Dice, in the form with squares, which is 0 for equal partial volumes too. All organs count together."""
    apart, sizes = (part.sum(dim=(2, 3, 4)) for part in ((first - second).square(), first.square() + second.square()))
    return (apart * labelled).sum() / ((sizes * labelled).sum() + _FEW_VOXELS)
