"""The table of objectives. Nothing else branches on an objective's name."""

from collections.abc import Callable
from dataclasses import dataclass

from card.models.config import Architecture
from card.objectives import ar, branch, card
from card.objectives.task import Task
from card.settings import ObjectiveSettings


@dataclass(frozen=True)
class Objective:
    task: Callable[[ObjectiveSettings, Architecture], Task]
    modes: tuple[str, ...]


def _card_task(settings: ObjectiveSettings, shape: Architecture) -> Task:
    return {"paper": card.task, "branch": branch.task}[settings.recipe](settings, shape)


OBJECTIVES = {
    "card": Objective(_card_task, modes=("exact", "single", "threshold")),
    "ar": Objective(ar.task, modes=("exact", "single")),
}
