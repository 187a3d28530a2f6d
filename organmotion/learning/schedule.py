"""A training from start to end: how long it runs, its checkpoints, and the `Weights` that it gives."""

import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from organmotion.core.progress import Progress
from organmotion.learning.networks import as_arrays
from organmotion.learning.settings import DEFAULT_MINUTES, NetworkSettings
from organmotion.learning.training import Trainer
from organmotion.learning.training_data import TrainingData
from organmotion.learning.weights import Budget, Loss, Weights, is_checkpoint
from organmotion.runs.record import is_run_folder

CHECKPOINT_EVERY_S = 30.0
_STEPS_IN_A_ROW = 20
_FEWEST_USEFUL_STEPS = 300
_LAST_SHARE, _LAST_S = 0.02, 10.0  # of the time, kept for saving and for the report


def run_training(
    settings: NetworkSettings,
    data: TrainingData,
    device: torch.device,
    earlier: Weights | None,
    checkpoint: Path | None,
    began: float,
    progress: Progress,
) -> Weights:
    """Train a new network, or the `earlier` one further. Its minutes count from the `time.monotonic()` `began`."""
    trainer, budget = Trainer(settings, len(data.labels), device, earlier), _budget(settings, earlier)
    losses, first_step, spent = list(earlier.losses) if earlier else [], trainer.steps, 0.0
    share_left = 1 - earlier.share_done if earlier and not earlier.finished else 1

    def weights() -> Weights:
        trainer.check_finite()
        return Weights(
            settings=settings,
            network=as_arrays(trainer.network.state_dict()),
            optimiser=trainer.optimiser_arrays(),
            fingerprint=data.fingerprint,
            losses=losses,
            labels=data.labels,
            sources=data.described,
            saw_true_fields=settings.true_fields or bool(earlier and earlier.saw_true_fields),
            steps=trainer.steps,
            seconds=(earlier.seconds if earlier else 0) + time.monotonic() - began,
            share_done=1 - share_left * (1 - spent),
            left=Budget(max(round(budget.amount * (1 - spent)), 1), budget.unit),
            device=torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            software={name: version(name) for name in ("torch", "voxelmorph")},
            input_hashes=data.hashes,
            warnings=list(progress.warnings),
        )

    saved_at, recent = time.monotonic(), []
    while spent < 1:
        recent.append(trainer.step(data.sources, share_done=1 - share_left * (1 - spent)))
        if budget.unit == "steps":
            spent = (trainer.steps - first_step) / budget.amount
        else:
            spent = min((time.monotonic() - began) / (budget.amount - min(_LAST_SHARE * budget.amount, _LAST_S)), 1)
        due = spent < 1 and time.monotonic() - saved_at >= CHECKPOINT_EVERY_S
        if (due and checkpoint) or spent == 1 or len(recent) == _STEPS_IN_A_ROW:
            losses += [Loss(trainer.steps, name, float(np.mean([one[name] for one in recent]))) for name in recent[0]]
            recent = []
        if due and checkpoint:
            if is_run_folder(checkpoint) and not is_checkpoint(checkpoint):
                progress.warn("Another result was put in the checkpoint's place, so no more were kept.")
            else:
                weights().save(checkpoint, overwrite=True)
            saved_at = time.monotonic()
        progress.advance(spent)
    if budget.unit == "seconds" and trainer.steps < _FEWEST_USEFUL_STEPS:
        progress.warn(
            f"The time ran out at step {trainer.steps}, and a network needs {_FEWEST_USEFUL_STEPS} steps or more. "
            "Train these weights for more minutes, with `resume`."
        )
    return weights()


def _budget(settings: NetworkSettings, earlier: Weights | None) -> Budget:
    if settings.steps:
        return Budget(settings.steps, "steps")
    if earlier and not earlier.finished and not settings.minutes:
        return earlier.left
    return Budget(60 * (settings.minutes or DEFAULT_MINUTES), "seconds")
