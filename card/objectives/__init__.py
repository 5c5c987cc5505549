"""The table of objectives. Nothing else branches on an objective's name. Imports no PyTorch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING

from card.errors import UserError
from card.models.config import Architecture
from card.settings import MAX_CONTEXT, ObjectiveSettings

if TYPE_CHECKING:
    from card.objectives.task import Task


@dataclass(frozen=True)
class Objective:
    """`shape` makes its model out of a causal one's sizes; the decoders and the scorer follow from that model.

    Its loss is in the `module` of this package, or in its recipe's. The first of `modes` is the default.
    `settings` names those of the `objective` section that it reads.
    """

    module: str | dict[str, str]
    shape: Callable[[ObjectiveSettings, Architecture], Architecture]
    modes: tuple[str, ...]
    settings: tuple[str, ...] = ()
    infills: bool = False

    def task(self, settings: ObjectiveSettings, shape: Architecture) -> "Task":
        module = self.module if isinstance(self.module, str) else self.module[settings.recipe]
        return import_module(f"{__name__}.{module}").task(settings, shape)

    def mode_or_default(self, mode: str) -> str:
        return mode if mode in self.modes else self.modes[0]


def _causal(settings: ObjectiveSettings, shape: Architecture) -> Architecture:
    return replace(shape, attention_block=1, encoder=None)


def _bidirectional(settings: ObjectiveSettings, shape: Architecture) -> Architecture:
    return replace(shape, attention_block=MAX_CONTEXT, encoder=None)


def _blockwise(settings: ObjectiveSettings, shape: Architecture) -> Architecture:
    return replace(shape, attention_block=settings.block_size, encoder=None)


def _multi_scope(settings: ObjectiveSettings, shape: Architecture) -> Architecture:
    """⌈log₂ context⌉ levels, so that the last scope covers the window."""
    return replace(shape, attention_block=1, encoder=settings.encoder, layers=(shape.context - 1).bit_length())


_CARD_SETTINGS = "recipe", "tail_factor", "decay", "smoothing", "branches", "branch_weight"
_UNMASKING = "ancestral", "single", "threshold"
OBJECTIVES = {
    "card": Objective({"paper": "card", "branch": "branch"}, _causal, ("exact", "single", "threshold"), _CARD_SETTINGS),
    "ar": Objective("ar", _causal, ("exact", "single")),
    "mdlm": Objective("diffusion", _bidirectional, _UNMASKING, infills=True),
    "bd3lm": Objective("diffusion", _blockwise, _UNMASKING, ("block_size",)),
    "tracformer": Objective("tracformer", _multi_scope, ("single",), ("loss", "encoder"), infills=True),
}


def shape_for(settings: ObjectiveSettings, sizes: Architecture) -> Architecture:
    return OBJECTIVES[settings.name].shape(settings, sizes)


def owner_of(key: str) -> str | None:
    """The objective that alone reads this dotted key, if any does."""
    return next((name for name, each in OBJECTIVES.items() for own in each.settings if key == f"objective.{own}"), None)


def refuse_unread(objective: str, keys: Iterable[str]) -> None:
    """Refuse any of these dotted keys that belongs to another objective."""
    for key in keys:
        if (owner := owner_of(key)) not in (None, objective):
            raise UserError(f"{key} has no effect on {objective}. Leave it out, or give objective.name={owner}.")
