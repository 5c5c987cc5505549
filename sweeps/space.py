"""Search spaces: which settings vary, and which points are always tried."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

import optuna
import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

Params = dict[str, Any]
POINT = "point"


@dataclass(frozen=True)
class Space:
    """The points in `always` are tried first. Every other trial has the `fixed` settings and draws from `search`."""

    always: tuple[Params, ...]
    fixed: Params
    search: dict[str, BaseDistribution]

    @classmethod
    def shipped(cls, name: str) -> "Space":
        content = yaml.safe_load((files("sweeps") / "spaces" / f"{name}.yaml").read_bytes())
        search = {key: _distribution(**spec) for key, spec in content["search"].items()}
        return cls(tuple(content["always"]), content["fixed"], search)

    def pinned(self, given: Mapping[str, Any]) -> "Space":
        """This space with the `given` settings held still. Points of another mode or recipe than a given one go."""

        def fits(point: Params) -> bool:
            return all(point.get(key, given[key]) == given[key] for key in self.fixed.keys() & given.keys())

        points = [{key: given.get(key, value) for key, value in point.items()} for point in self.always if fits(point)]
        always = tuple(point for index, point in enumerate(points) if point not in points[:index])
        search = {key: each for key, each in self.search.items() if key not in given and fits(self.fixed)}
        return replace(
            self, always=always, search=search, fixed=self.fixed | {k: given[k] for k in self.search if k in given}
        )

    def __call__(self, trial: optuna.Trial) -> Params:
        """Define-by-run: the settings of `trial`."""
        point: Params | None = trial.user_attrs.get(POINT)
        drawn = {key: _suggest(trial, key, each) for key, each in self.search.items() if point is None or key in point}
        return self.fixed | drawn if point is None else point


def _distribution(
    range: list[float] | None = None, log: bool = False, choice: list[Any] | None = None
) -> BaseDistribution:
    if range is None:
        return CategoricalDistribution(choice or [])
    low, high = range
    return (
        IntDistribution(low, high, log)
        if isinstance(low, int) and isinstance(high, int)
        else FloatDistribution(low, high, log)
    )


def _suggest(trial: optuna.Trial, key: str, distribution: BaseDistribution) -> Any:
    match distribution:
        case CategoricalDistribution():
            return trial.suggest_categorical(key, distribution.choices)
        case IntDistribution():
            return trial.suggest_int(key, distribution.low, distribution.high, log=distribution.log)
        case FloatDistribution():
            return trial.suggest_float(key, distribution.low, distribution.high, log=distribution.log)
