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

Columns = NDArray[np.float64]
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
    return {name: _shares(terms, goal) for name, goal in zip(GOALS[stage], (goals - goals.mean(0)).T, strict=True)}


def caveat(trials: int) -> str:
    """What to say beside importances that rest on so many trials, if anything."""
    return f"With only {trials} trials, importances are a rough guide." * (trials < _TRIALS_FOR_CUBIC)


def _shares(terms: dict[str, Columns], goal: NDArray[np.float64]) -> dict[str, float]:
    """A setting is dropped if the fit predicts left-out trials no worse without it."""
    kept = terms
    while len(kept) > 1:
        fewer = [{key: each for key, each in kept.items() if key != dropped} for dropped in kept]
        error, best = min(((_fit(each, goal)[0], each) for each in fewer), key=lambda pair: pair[0])
        if error > _fit(kept, goal)[0]:
            break
        kept = best
    spreads = _fit(kept, goal)[1]
    return {key: spreads.get(key, 0.0) / max(sum(spreads.values()), 1e-20) for key in terms}


def _fit(terms: dict[str, Columns], goal: NDArray[np.float64]) -> tuple[float, dict[str, float]]:
    """The squared error when each trial in turn is left out, and the variance of each setting's curve."""
    design = np.hstack(list(terms.values()))
    solver = np.linalg.solve(design.T @ design + _RIDGE * np.eye(design.shape[1]), design.T)
    weights, leverage = solver @ goal, (design * solver.T).sum(1) + 1 / len(goal)
    parts = np.split(weights, np.cumsum([each.shape[1] for each in terms.values()])[:-1])
    spreads = {key: float((terms[key] @ part).var()) for key, part in zip(terms, parts, strict=True)}
    return float((((goal - design @ weights) / (1 - leverage)) ** 2).sum()), spreads


def _terms(values: list[Any], dimension: Dimension) -> Columns:
    """Columns [trials, terms] of mean 0. They are 0 where the setting had no effect, and so was not given."""
    given = [value for value in values if value is not None]
    if all(type(value) in (int, float) for value in given):
        x = np.log(given) if dimension.log and min(given) > 0 else np.array(given, float)
        degree = min(len(set(given)) - 1, 3 if len(given) >= _TRIALS_FOR_CUBIC else 2)
        raw = np.polynomial.legendre.legvander(2 * (x - x.min()) / np.ptp(x) - 1, degree)[:, 1:]
    else:
        raw = np.array([[value == each for value in given] for each in dict.fromkeys(given)], float).T
    columns = np.zeros((len(values), raw.shape[1]))
    columns[[value is not None for value in values]] = (raw - raw.mean(0)) / np.maximum(raw.std(0), 1e-12)
    return columns
