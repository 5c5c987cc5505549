"""An experiment's YAML file, and each contender's whole settings."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from card.errors import UserError, nearest
from card.models.config import Architecture
from card.objectives import OBJECTIVES, refuse_unread, shape_for
from card.settings import DecodeSettings, Settings
from flows.config import checked_settings, read_shipped, with_needs
from flows.train import check_training
from flows.workspace import is_name
from flows.workspace.comparisons import Experiment
from sweeps.trial import Params

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("experiments").glob("*.yaml"))}
_MOST_ENTRIES, _LONGEST_NAME = 64, 24
# Columns of the tables, and the ends of runs' names.
_TAKEN = r"text|query|.*-(head|seed\d+)"
_PARTS = {"contenders": dict, "settings": dict, "decoders": list, "queries": list, "equal": str}
_SHARED = "data.", "decode.", "sweep.", "serve.", "train.init", "train.seed", "model.context"


def read_experiment(name: str) -> tuple[Experiment, Params]:
    """With the settings that it asks for."""
    return read_shipped(name, SHIPPED, "experiment", _parsed)


def _parsed(written: dict[str, Any]) -> tuple[Experiment, Params]:
    content = {key: value for key, value in written.items() if value is not None}
    for key, value in content.items():
        if key not in _PARTS:
            raise UserError(f"{key!r} is not a part of an experiment. {nearest(str(key), _PARTS)}")
        if not isinstance(value, kind := _PARTS[key]):
            raise UserError(f"{key} must be {({dict: 'a mapping', list: 'a list', str: 'a word'})[kind]}.")
        if kind is not str and len(value) > _MOST_ENTRIES:
            raise UserError(f"{key} has {len(value)} entries, over the limit of {_MOST_ENTRIES}.")
    if not content.get("contenders"):
        raise UserError("It has no contenders. List each under `contenders`, as in `ar: {objective.name: ar}`.")
    if (equal := content.get("equal", "tokens")) not in ("tokens", "time"):
        raise UserError(f"equal is {equal!r}, and must be tokens or time.")
    contenders = {str(name): _contender(str(name), own) for name, own in content["contenders"].items()}
    decoders, queries = [*map(_decoder, content.get("decoders", []))], [*map(str, content.get("queries", []))]
    return Experiment(contenders, equal, decoders, [], queries), checked_settings(content.get("settings", {}))


def _settings(given: object, whose: str) -> Params:
    if not isinstance(given, dict | None):
        raise UserError(f"{whose} must be a mapping of settings, as in {{key: value}}.")
    return with_needs(checked_settings(given or {}))


def _contender(name: str, given: object) -> Params:
    if not is_name(name) or len(name) > _LONGEST_NAME or re.fullmatch(_TAKEN, name):
        raise UserError(f"{name!r} cannot name a contender. Use another, of up to {_LONGEST_NAME} letters and digits.")
    own = _settings(given, name)
    for key in own:
        if key.startswith(_SHARED):
            raise UserError(f"{key} is the same for all contenders. Move it from {name} to `settings`.")
    if not own and name not in OBJECTIVES:
        raise UserError(f"The contender {name} has no settings, and is not an objective. {nearest(name, OBJECTIVES)}")
    if "objective.name" not in own and name in OBJECTIVES:
        own["objective.name"] = name
    refuse_unread(own.setdefault("objective.name", "card"), own)
    return own


def _decoder(given: object) -> Params:
    own = _settings(given, "Each of decoders")
    for key in own:
        if not key.startswith("decode.") or key.removeprefix("decode.") in DecodeSettings.SAMPLING:
            raise UserError(f"{key} cannot be part of a decoder. Give its mode, and that mode's settings.")
    if own.get("decode.mode", "ancestral") == "ancestral":
        raise UserError("Each of decoders needs a decode.mode with an exact likelihood: single, exact or threshold.")
    return own


def among(experiment: Experiment, objectives: list[str]) -> Experiment:
    """With only the contenders of these objectives, in their order."""
    present = dict.fromkeys(own["objective.name"] for own in experiment.contenders.values())
    for name in objectives or [""]:
        if name not in present:
            raise UserError(f"No contender has the objective {name!r}. Choose among {','.join(present)}.")
    pairs = experiment.contenders.items()
    kept = {name: own for each in objectives for name, own in pairs if own["objective.name"] == each}
    return replace(experiment, contenders=kept)


def sized(experiment: Experiment, settings: Settings) -> Experiment:
    """With each contender checked, and as near to the plain transformer's number of weights as it can be."""
    contenders = {}
    for name, own in experiment.contenders.items():
        try:
            contenders[name] = own | _width_for(settings, own)
            check_training(settings.changed(contenders[name]))
        except UserError as error:
            raise UserError(f"For the contender {name}, {error}") from None
    return replace(experiment, contenders=contenders)


def _width_for(shared: Settings, own: Mapping[str, Any]) -> Params:
    settings = shared.changed(own)
    sizes, step = settings.model, 4 * settings.model.heads
    plain = Architecture.of(sizes, settings.data.vocab_size if settings.data.tokenizer == "bpe" else 256)
    if "model.width" in own or shape_for(settings.objective, plain).weights == plain.weights:
        return {}

    def shaped(width: int, feed_forward: int) -> Architecture:
        return shape_for(settings.objective, replace(plain, width=width, feed_forward=feed_forward))

    def misfit(shape: Architecture) -> int:
        return abs(shape.weights - plain.weights)

    # Widths come in coarse steps, so the feed-forward layers take up what is left over.
    widths = range(step, 8 * sizes.width + 1, step)
    near = min((shaped(width, max(1, plain.feed_forward * width // plain.width)) for width in widths), key=misfit)
    best = min((shaped(near.width, size) for size in range(8, 8 * near.feed_forward + 1, 8)), key=misfit)
    return {"model.width": best.width, "model.feed_forward": best.feed_forward}
