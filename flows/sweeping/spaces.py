"""The space that a sweep searches: read, held to the given settings, and checked before anything starts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any

from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.objectives import OBJECTIVES, refuse_unread
from card.settings import ObjectiveSettings, Settings
from flows.config import Config, checked_value, read_shipped, read_yaml
from flows.train import check_training
from sweeps.space import Dimension, Space
from sweeps.space_file import MAX_POINTS, SHIPPED, parse_space
from sweeps.trial import DECODING, TRAINING, Params

BASELINE: Params = {"objective.name": "ar"}
PAPER: Params = {
    "objective.recipe": "paper",
    "objective.tail_factor": 1.5,
    "objective.decay": 0.5,
    "objective.smoothing": 1.0,
}
_LOSSLESS = {"decode.mode": "single"}, {"decode.mode": "exact"}
# Settings that are valid or not only together.
_LINKED = ("model.width", "model.heads", "model.kv_heads"), ("train.workers", "train.batch_size")


def read_space(name: str) -> Space:
    return read_shipped(name, SHIPPED, "space", lambda content: parse_space(content, checked_value, read_yaml))


def has_recipes(objective: str) -> bool:
    """Whether the paper's settings, and the shipped spaces that search them, apply to it."""
    return "recipe" in OBJECTIVES[objective].settings


def front_modes(objective: str) -> list[str]:
    """A front compares exact likelihoods, so the mode that has only a bound stays off it."""
    return [mode for mode in OBJECTIVES[objective].modes if mode != "ancestral"]


def study_space(space: Space, config: Config, name: str, trains: bool) -> Space:
    """With the points that every study tries, and without what the given settings or the objective `name` rule out."""
    training = space.of_stage(TRAINING)
    if not trains and (keys := [*training.search, *(key for point in training.always for key in point)]):
        raise UserError(f"With --model nothing is trained, but the space has {keys[-1]}. Drop it, or drop --model.")
    refuse_unread(name, (key for point in (training.search, *training.always) for key in point))
    objective = {f"objective.{k}": v for k, v in ObjectiveSettings.with_needs(config.given_in("objective")).items()}
    given = config.given | objective
    if training.search or training.always:
        as_published = has_recipes(name) and all(given.get(key, value) == value for key, value in PAPER.items())
        training = training.led_by(*[PAPER] * as_published)
        training = training.pinned(given)
        training = training if training.search or training.always else training.led_by({})
    decoding = space.of_stage(DECODING).led_by(*_LOSSLESS).pinned(given).narrowed("decode.mode", front_modes(name))
    if not decoding.always and not decoding.search:
        raise UserError(f"A study of {name} searches {' and '.join(front_modes(name))} modes. Leave out decode.mode.")
    whole = Space(training.search | decoding.search, [*training.always, *decoding.always])
    _check(whole, config.settings)
    return whole


def values_of(space: Space, key: str, settings: Settings) -> list[Any]:
    """Every value that `key` takes; of a range of fractions or a long one, its ends."""
    dimension = space.search.get(key, Dimension([settings.flat()[key]]))
    short = dimension.step and len(dimension.integers) <= MAX_POINTS
    listed = dimension.values or (list(dimension.integers) if short else dimension.range)
    return [*listed, *(point[key] for point in space.always if key in point)]


def most_workers(space: Space, settings: Settings) -> int:
    return max(count or 1 for count in values_of(space, "train.workers", settings))


def _check(space: Space, settings: Settings) -> None:
    for params in islice(_corners(space, settings), 4 * MAX_POINTS):
        try:
            check_training(settings.changed(params))
        except UserError as error:
            shown = ", ".join(f"{key}={value}" for key, value in params.items())
            raise UserError(f"The space allows {shown}, where {error}") from None
    for name in set(values_of(space, "data.tokenizer", settings)) - {settings.data.tokenizer}:
        Tokenizer.build(replace(settings.data, tokenizer=name), [])


def _corners(space: Space, settings: Settings) -> Iterator[Params]:
    yield from space.always
    for key, dimension in space.search.items():
        if not any(key in group for group in _LINKED):
            yield from ({key: value} for value in dimension.values or dimension.range)
    for group in _LINKED:
        keys = [key for key in group if key in space.search]
        values = [values_of(Space(space.search), key, settings) for key in keys]
        yield from (dict(zip(keys, each, strict=True)) for each in product(*values))
