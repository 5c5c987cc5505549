"""Search spaces: which settings vary, and which points are always tried."""

import builtins
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from sweeps.trial import CHECKPOINT, DECODING, TRAINING, Params

# Choosing one of these decides which other settings have an effect.
SELECTORS = ("objective.recipe", "decode.mode")


def stage_of(key: str) -> str:
    return DECODING if key.startswith("decode.") or key == CHECKPOINT else TRAINING


@dataclass(frozen=True)
class Dimension:
    """One of `values`, or a number in `range`; it varies only while each setting in `when` has one of those values."""

    values: list[Any] = field(default_factory=list)
    grid: bool = False
    range: list[int | float] = field(default_factory=list)
    log: bool = False
    step: int | None = None
    when: dict[str, list[Any]] = field(default_factory=dict)

    def applies(self, params: Params) -> bool:
        return all(key in params and params[key] in values for key, values in self.when.items())

    @property
    def integers(self) -> builtins.range:
        """The values of a range of whole numbers, which is one with a `step`."""
        return builtins.range(int(self.range[0]), int(self.range[1]) + 1, self.step or 1)

    def contains(self, value: Any) -> bool:
        if self.values:
            return value in self.values
        if not isinstance(value, int | float):
            return False
        return value in self.integers if self.step else self.range[0] <= value <= self.range[1]


@dataclass(frozen=True)
class Space:
    """The points in `always` are tried first. In `search`, a dimension comes after those that it depends on."""

    search: dict[str, Dimension] = field(default_factory=dict)
    always: list[Params] = field(default_factory=list)

    def of_stage(self, stage: str) -> Space:
        points = ({key: value for key, value in point.items() if stage_of(key) == stage} for point in self.always)
        search = {key: each for key, each in self.search.items() if stage_of(key) == stage}
        return Space(search, distinct(filter(None, points)))

    def led_by(self, *points: Params) -> Space:
        return replace(self, always=distinct([*points, *self.always]))

    def narrowed(self, key: str, allowed: Collection[Any]) -> Space:
        """Without the points and choices that give `key` another value, or what depends on those alone."""
        search: dict[str, Dimension] = {}
        for name, each in self.search.items():
            each = replace(each, values=[value for value in each.values if value in allowed]) if name == key else each
            reachable = all(
                other in search and any(map(search[other].contains, values)) for other, values in each.when.items()
            )
            if reachable and (each.values or each.range):
                search[name] = each
        return Space(search, [point for point in self.always if key not in point or point[key] in allowed])

    def pinned(self, given: Mapping[str, Any]) -> Space:
        """With the `given` settings held still."""
        search = {
            key: Dimension([given[key]], when=each.when) if key in given and key not in SELECTORS else each
            for key, each in self.search.items()
        }
        points = [
            {key: value if key in SELECTORS else given.get(key, value) for key, value in point.items()}
            for point in self.always
        ]
        space = Space(search, distinct(points))
        for key in given.keys() & {*SELECTORS, *search}:
            space = space.narrowed(key, [given[key]])
        return space

    def contains(self, params: Params) -> bool:
        active = {key: each for key, each in self.search.items() if each.applies(params)}
        drawable = active.keys() == params.keys() and all(each.contains(params[key]) for key, each in active.items())
        return drawable or params in self.always

    def grid(self) -> list[Params]:
        """Every combination of the grids' values, each with the choices that it needs. The rest is left to be drawn."""
        grids = {key: each.values for key, each in self.search.items() if each.grid}
        combinations = (dict(zip(grids, values, strict=True)) for values in product(*grids.values()))
        return distinct(filter(None, map(self._with_conditions, combinations)))

    def _with_conditions(self, combination: Params) -> Params:
        for key, each in reversed(self.search.items()):
            if key in combination:
                combination = {other: values[0] for other, values in each.when.items()} | combination
        point: Params = {}
        for key, each in self.search.items():
            if key in combination and each.applies(point):
                point[key] = combination[key]
        return point


def identity(params: Params) -> frozenset[tuple[str, Any]]:
    """Equal for points that would do the same thing."""
    same = {CHECKPOINT: 0} | params
    if {"decode.block_size", "decode.max_steps"} <= same.keys():
        # A block never takes more steps than it has slots, and in its only step no threshold is consulted.
        same["decode.max_steps"] = min(same["decode.max_steps"], same["decode.block_size"])
        if same["decode.max_steps"] == 1:
            same.pop("decode.threshold", None)
    return frozenset(same.items())


def distinct(points: Iterable[Params]) -> list[Params]:
    first: dict[object, Params] = {}
    for point in points:
        first.setdefault(identity(point), point)
    return list(first.values())
