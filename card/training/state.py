"""Everything a run needs in order to go on."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from card.records import FORMAT
from card.training.checkpoints import Checkpoints
from card.training.optimizer import Optimizer
from card.training.schedule import Schedule
from card.training.team import Team, fill, own_part, whole


@dataclass
class TrainingState:
    """A checkpoint holds whole tensors, so any number of workers may go on from it."""

    model: nn.Module
    optimizer: Optimizer
    schedule: Schedule
    team: Team
    step: int = 0
    seconds: float = 0.0
    first_loss: float = 0.0

    @torch.no_grad()
    def is_finite(self) -> bool:
        broken = sum(not own_part(weight).isfinite().all() for weight in self.model.parameters())
        return not self.team.summed(broken)[0]

    @torch.no_grad()
    def save(self, checkpoints: Checkpoints) -> None:
        """Every worker calls this, and the first writes."""

        def gathered(tensor: Tensor) -> Tensor | None:
            joined = whole(tensor)
            return joined.cpu() if self.team.leads else None

        stored = {
            "format": FORMAT,
            "model": {name: gathered(tensor) for name, tensor in self.model.state_dict().items()},
            "optimizer": [*map(gathered, self.optimizer.state)],
            "schedule": (self.schedule.steps, self.schedule.max_seconds),
            "step": self.step,
            "seconds": self.seconds,
            "first_loss": self.first_loss,
        }
        if self.team.leads:
            with checkpoints.writing() as file:
                torch.save(stored, file)
        self.team.meet()

    @torch.no_grad()
    def restore(self, checkpoints: Checkpoints) -> None:
        with checkpoints.reading() as source:
            # Mapped, the workers of a node share one copy.
            stored = torch.load(source, map_location="cpu", weights_only=True, mmap=not hasattr(source, "read"))
        for name, tensor in self.model.state_dict().items():
            fill(tensor, stored["model"][name])
        for tensor, saved in zip(self.optimizer.state, stored["optimizer"], strict=True):
            fill(tensor, saved)
        self.schedule, self.step = Schedule(*stored["schedule"]), stored["step"]
        self.seconds, self.first_loss = stored["seconds"], stored["first_loss"]
