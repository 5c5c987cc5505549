"""Everything a run needs in order to go on, and the checkpoint that holds it."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from card.records import FORMAT, staged
from card.training import CHECKPOINT_FILE
from card.training.optimizer import Optimizer
from card.training.schedule import Schedule


@dataclass
class TrainingState:
    model: nn.Module
    optimizer: Optimizer
    schedule: Schedule
    step: int = 0
    seconds: float = 0.0

    def save(self, folder: Path) -> None:
        stored = {
            "format": FORMAT,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state,
            "schedule": (self.schedule.steps, self.schedule.max_seconds),
            "step": self.step,
            "seconds": self.seconds,
        }
        with staged(folder / CHECKPOINT_FILE) as draft:
            torch.save(stored, draft)

    def restore(self, folder: Path) -> None:
        """Continue from the folder's checkpoint, if it has one."""
        if (folder / CHECKPOINT_FILE).exists():
            stored = torch.load(folder / CHECKPOINT_FILE, map_location="cpu", weights_only=True)
            self.model.load_state_dict(stored["model"])
            for tensor, saved in zip(self.optimizer.state, stored["optimizer"], strict=True):
                tensor.copy_(saved)
            self.schedule, self.step, self.seconds = Schedule(*stored["schedule"]), stored["step"], stored["seconds"]
