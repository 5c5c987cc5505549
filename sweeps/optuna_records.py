"""Our trials as Optuna's: to seed its sampler, and to fill the storage that its dashboard reads."""

import warnings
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
from sweeps.trial import GOALS, Trial

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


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


def as_optuna(trial: Trial, space: Space) -> FrozenTrial:
    """Settings outside the space, as a baseline's are, appear only among its attributes."""
    params = {
        key: value for key, value in trial.params.items() if key in space.search and space.search[key].contains(value)
    }
    frozen = optuna.trial.create_trial(
        state=_STATES[trial.state],
        values=trial.goal_values if trial.state == "complete" else None,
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
