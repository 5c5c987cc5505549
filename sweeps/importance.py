"""How much each setting matters: its share of a least-squares fit with one smooth curve for each setting.

Optuna's PED-ANOVA compares densities, and with a few dozen trials it can give most of the credit to a setting that
has no effect at all.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps.space import Dimension, Space
from sweeps.trial import GOALS, Trial

_FEWEST_TRIALS, _TRIALS_FOR_CUBIC = 4, 30
# As much as half a trial that showed no effect. It keeps a fit to few trials from following their noise.
_RIDGE = 0.5


def importances(stage: str, space: Space, trials: Sequence[Trial]) -> dict[str, dict[str, float]]:
    """By goal and setting. A goal's shares sum to 1, unless nothing moved it."""
    usable = [t for t in trials if t.stage == stage and t.state == "complete" and not t.baseline]
    usable = [trial for trial in usable if np.isfinite(trial.goal_values).all()]
    values = {key: [trial.params.get(key) for trial in usable] for key in space.search}
    terms = {key: _terms(each, space.search[key]) for key, each in values.items() if len(set(each) - {None}) > 1}
    if len(usable) < _FEWEST_TRIALS or not terms:
        return {}
    goals = np.log([trial.goal_values for trial in usable])
    design = np.hstack(list(terms.values()))
    fitted = np.linalg.solve(design.T @ design + _RIDGE * np.eye(design.shape[1]), design.T @ (goals - goals.mean(0)))
    parts = np.split(fitted, np.cumsum([each.shape[1] for each in terms.values()])[:-1])
    spreads = np.array([(columns @ part).var(0) for columns, part in zip(terms.values(), parts, strict=True)])
    shares = spreads / np.maximum(spreads.sum(0), 1e-20)
    return {goal: dict(zip(terms, shares[:, index].tolist(), strict=True)) for index, goal in enumerate(GOALS[stage])}


def _terms(values: list[Any], dimension: Dimension) -> NDArray[np.float64]:
    """Columns [trials, terms] of mean 0. They are 0 where the setting had no effect, and so was not given."""
    given = [value for value in values if value is not None]
    if all(type(value) in (int, float) for value in given):
        x = np.log(given) if dimension.log and min(given) > 0 else np.array(given, float)
        degree = min(len(set(given)) - 1, 3 if len(given) >= _TRIALS_FOR_CUBIC else 2)
        raw = np.polynomial.legendre.legvander(2 * (x - x.min()) / np.ptp(x) - 1, degree)[:, 1:]
    else:
        raw = np.array([[value == each for each in dict.fromkeys(given)] for value in given], float)
    columns = np.zeros((len(values), raw.shape[1]))
    columns[[value is not None for value in values]] = (raw - raw.mean(0)) / np.maximum(raw.std(0), 1e-12)
    return columns
