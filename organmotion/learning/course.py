"""One training from start to end: its budget, its checkpoints and its record."""

import time
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from organmotion.core.progress import Progress
from organmotion.learning.material import Material
from organmotion.learning.settings import Budget, TrainingSettings
from organmotion.learning.training import Trainer
from organmotion.learning.weights import KIND, LOSSES, SCANS, Weights, is_checkpoint, write_arrays
from organmotion.runs.record import RunRecord, is_run_folder, new_run_folder, write_record
from organmotion.runs.tables import write_table

CHECKPOINT_EVERY_S = 30.0
_STEPS_IN_A_ROW = 20
_FEWEST_USEFUL_STEPS = 300
_LAST_SHARE, _LAST_S = 0.02, 10.0  # of the time, kept for saving and for the report


class Course:
    """`began` is the `time.monotonic()` from which a budget of seconds counts."""

    def __init__(
        self,
        settings: TrainingSettings,
        material: Material,
        budget: Budget,
        device: torch.device,
        earlier: Weights | None,
        began: float,
        progress: Progress,
    ) -> None:
        self._trainer = Trainer(settings, len(material.labels), device, earlier)
        self._material, self._budget, self._began, self._progress = material, budget, began, progress
        self._before = earlier.record.results if earlier else {"seconds": 0, "steps": 0, "saw_true_fields": False}
        self._rows = earlier.losses if earlier else []
        self._share_before = self._before["share_done"] if earlier and not earlier.finished else 0.0
        self._spent = 0.0

    def train(self, checkpoint: Path) -> None:
        saved_at, recent = time.monotonic(), []
        while self._spent < 1:
            recent.append(self._trainer.step(self._material.sources, self._share_done))
            self._spent = self._share_spent()
            due = self._spent < 1 and time.monotonic() - saved_at >= CHECKPOINT_EVERY_S
            if due or self._spent == 1 or len(recent) == _STEPS_IN_A_ROW:
                means = ((name, float(np.mean([each[name] for each in recent]))) for name in recent[0])
                self._rows += [(self._trainer.steps, name, value) for name, value in means]
                recent = []
            if due and is_run_folder(checkpoint) and not is_checkpoint(checkpoint):
                self._progress.warn("Another result was put in the checkpoint's place, so no more were kept.")
            elif due:
                with new_run_folder(checkpoint, overwrite=True) as folder:
                    self.save(folder)
                saved_at = time.monotonic()
            self._progress.advance(self._spent)
        if self._budget.unit == "seconds" and self._trainer.steps < _FEWEST_USEFUL_STEPS:
            self._progress.warn(
                f"The time ran out at step {self._trainer.steps}, and a network needs {_FEWEST_USEFUL_STEPS} steps or "
                "more. Train these weights further (--resume), for more minutes."
            )

    def save(self, folder: Path) -> Weights:
        trainer, material, device = self._trainer, self._material, self._trainer.device
        for content, arrays in {**trainer.arrays(), SCANS: {"marks": material.marks}}.items():
            write_arrays(folder, content, arrays)
        write_table(folder / LOSSES, ("step", "loss", "value"), self._rows)
        results = {
            "labels": material.labels,
            "sources": material.described,
            "saw_true_fields": self._before["saw_true_fields"] or trainer.settings.true_fields,
            "steps": trainer.steps,
            "seconds": self._before["seconds"] + time.monotonic() - self._began,
            "share_done": self._share_done,
            "left": asdict(replace(self._budget, amount=max(round(self._budget.amount * (1 - self._spent)), 1))),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            "software": {name: version(name) for name in ("torch", "voxelmorph")},
        }
        inputs = {
            f"{source['kind']} {number}, image {part}": text
            for number, source in enumerate(material.described)
            for part, text in enumerate(source["hashes"])
        }
        progress = self._progress
        record = RunRecord(KIND, asdict(trainer.settings), inputs, results, progress.warnings, progress.timings_s)
        write_record(folder, record)
        return Weights(folder, record)

    @property
    def _share_done(self) -> float:
        """Of the whole schedule, of which a checkpoint has had a part."""
        return 1 - (1 - self._share_before) * (1 - self._spent)

    def _share_spent(self) -> float:
        amount = self._budget.amount
        if self._budget.unit == "steps":
            return (self._trainer.steps - self._before["steps"]) / amount
        return min((time.monotonic() - self._began) / (amount - min(_LAST_SHARE * amount, _LAST_S)), 1)
