"""`train.init`: what the model that a training goes on from decides."""

from collections.abc import Iterable
from dataclasses import replace

from card.errors import UserError
from card.models.config import ModelConfig
from card.objectives import shape_for
from flows.config import Config
from flows.workspace import Workspace
from flows.workspace.registry import Registry

_SIZES = ("layers", "width", "heads", "kv_heads", "feed_forward")
_DECIDED = (*(f"model.{name}" for name in _SIZES), "data.tokenizer", "data.vocab_size")
# A preset's rate is for random weights, and would wipe out what the model knows.
_RATE_SHARE = 0.05


def refuse_decided(keys: Iterable[str]) -> None:
    for key in set(keys).intersection(_DECIDED):
        raise UserError(f"{key} has no effect with train.init, whose model decides it. Leave it out.")


def with_initial_model(workspace: Workspace, config: Config) -> Config:
    """With a given `train.init` as a stored path, and its model's sizes."""
    if not (model := config.given.get("train.init")):
        return config
    refuse_decided(config.given)
    folder, settings = Registry(workspace).kept(model), config.settings
    shape = ModelConfig.read(folder).architecture
    if shape_for(settings.objective, shape).encoder != shape.encoder:
        raise UserError(
            f"{model} has other layers than this objective trains: a Tracformer goes on only from its like. "
            "Leave out train.init, or change the objective."
        )
    if config.given.get("model.context", 0) > shape.context:
        raise UserError(f"model.context is {settings.model.context}, and {model} takes at most {shape.context}.")
    changes = {f"model.{name}": getattr(shape, name) for name in _SIZES} | {
        "model.context": min(settings.model.context, shape.context),
        "train.init": workspace.stored_path(folder),
    }
    if "train.learning_rate" not in config.given and not config.continues_init:
        changes["train.learning_rate"] = _RATE_SHARE * settings.train.learning_rate
    return replace(config, settings=settings.changed(changes))
