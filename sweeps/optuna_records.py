"""Our trials as Optuna's: to seed its sampler, to fill the storage that its dashboard reads, and to rank settings."""

import math
import warnings
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import BaseStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from card.errors import UserError
from sweeps.space import Dimension, Space
from sweeps.trial import DECODING, TRAINING, Trial

GOALS = {
    TRAINING: {"bits_per_byte": "min", "parallel_bits_per_byte": "min"},
    DECODING: {"bits_per_byte": "min", "relative_speed": "max"},
}
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_FEWEST_FOR_IMPORTANCE, _MOST_FOR_IMPORTANCE, _BEST_TRIALS = 4, 500, 20


def open_storage(url: str | None, file: Path) -> BaseStorage:
    """The database at `url`, or else `file`. The caller holds the study's lock."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if url is None:
        # A writer that was killed leaves its lock behind.
        file.with_name(f"{file.name}.lock").unlink(missing_ok=True)
        return JournalStorage(JournalFileBackend(str(file)))
    try:
        return RDBStorage(url)
    except Exception as error:
        # A driver's message may quote the URL, and with it a password.
        cause = "its driver is not installed" if isinstance(error, ImportError) else type(error).__name__
        raise UserError(
            f"The Optuna database cannot be opened ({cause}). Check its URL, which is like sqlite:///optuna.db."
        ) from None


def distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.values:
        return CategoricalDistribution(dimension.values)
    low, high = dimension.range
    if dimension.step:
        return IntDistribution(int(low), int(high), dimension.log, dimension.step)
    return FloatDistribution(low, high, dimension.log)


def goal_values(trial: Trial) -> list[float]:
    """In the order of `GOALS`. Relative speed is bytes made in the time that the reference takes for a token."""
    if trial.stage == TRAINING:
        return [trial.final.single.bits_per_byte, each.bits_per_byte if (each := trial.final.parallel) else math.inf]
    found = trial.decoded
    return [found.bits_per_byte, found.timing.speedup * found.samples.bytes_per_token]


def as_optuna(trial: Trial, space: Space) -> FrozenTrial:
    """Settings outside the space, as a baseline's are, appear only among its attributes."""
    params = {
        key: value for key, value in trial.params.items() if key in space.search and space.search[key].contains(value)
    }
    frozen = optuna.trial.create_trial(
        state=_STATES[trial.state],
        values=goal_values(trial) if trial.state == "complete" else None,
        params=params,
        distributions={key: distribution(space.search[key]) for key in params},
        user_attrs={"trial": trial.number, "settings": trial.label, "baseline": trial.baseline, "error": trial.error},
    )
    frozen.datetime_start, frozen.datetime_complete = map(
        datetime.fromtimestamp, (trial.ended - trial.seconds, trial.ended)
    )
    return frozen


def new_study(stage: str, storage: BaseStorage | None = None, name: str | None = None) -> optuna.Study:
    directions: list[Any] = [f"{goal}imize" for goal in GOALS[stage].values()]
    study = optuna.create_study(storage=storage, study_name=name, directions=directions, load_if_exists=True)
    with warnings.catch_warnings(action="ignore"):
        study.set_metric_names(list(GOALS[stage]))
    return study


def importances(stage: str, space: Space, trials: Sequence[Trial]) -> dict[str, dict[str, float]]:
    """For each goal, how much each setting matters to reaching its best values (PED-ANOVA). Shares sum to 1."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    drawable = Space(space.search)
    finished = [trial for trial in trials if trial.stage == stage and trial.state == "complete"]
    usable = [t for t in finished[:: 1 + len(finished) // _MOST_FOR_IMPORTANCE] if drawable.contains(t.params)]
    varied = [key for key in space.search if len({t.params[key] for t in usable if key in t.params}) > 1]
    if len(usable) < _FEWEST_FOR_IMPORTANCE or not varied:
        return {}
    study = new_study(stage)
    study.add_trials(as_optuna(trial, space) for trial in usable)

    # Its default of the best tenth is one or two trials of a small study, whose chance settings would then decide.
    share = min(0.5, max(0.1, _BEST_TRIALS / len(usable)))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=share)

    def shares(index: int, sign: int) -> dict[str, float]:
        with warnings.catch_warnings(action="ignore"):
            found = optuna.importance.get_param_importances(
                study, evaluator=evaluator, params=varied, target=lambda trial: sign * trial.values[index]
            )
        return {key: float(share) for key, share in found.items()}

    return {goal: shares(index, 1 if best == "min" else -1) for index, (goal, best) in enumerate(GOALS[stage].items())}
