"""One stage of a study, on Ray Tune with Optuna. It is handed its trial function and its storage."""

import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from sweeps.space import POINT, Params, Space
from sweeps.trial import Outcome, Trial

# Optuna draws this many trials at random before it models the results; its default of ten is most of a small study.
_RANDOM_TRIALS = 6


class Store(Protocol):
    @property
    def optuna_file(self) -> Path: ...

    def trials(self) -> list[Trial]: ...

    def add(self, trial: Trial) -> None: ...


@dataclass(frozen=True)
class Stage:
    """`goals` maps fields of `Outcome` to "min" or "max". `baselines` are tried besides the `trials`."""

    name: str
    space: Space
    evaluate: Callable[[Params], Outcome]
    goals: dict[str, str]
    trials: int
    baselines: Sequence[Params] = ()


def search(
    stage: Stage, store: Store, resources: dict[str, float], seed: int, announce: Callable[[Trial], None]
) -> None:
    """Run the trials that `store` still lacks."""
    done = [trial for trial in store.trials() if trial.stage == stage.name]
    always = stage.space.always[: stage.trials]
    points = [point for point in (*always, *stage.baselines) if point not in [trial.params for trial in done]]
    drawn = sum(trial.params not in (*always, *stage.baselines) for trial in done)
    remaining = len(points) + (max(0, stage.trials - len(always) - drawn) if stage.space.search else 0)
    if not remaining:
        return
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = JournalStorage(JournalFileBackend(str(store.optuna_file)))
    # A continued study must not draw its first trials again.
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=(seed + len(done)) % 2**32)
    searcher = _Searcher(stage, store, announce, storage, sampler)
    searcher.restart_with(points)
    scratch = tempfile.TemporaryDirectory(prefix=".ray-", dir=store.optuna_file.parent)
    with scratch as folder, warnings.catch_warnings(action="ignore"):
        tune.Tuner(
            tune.with_resources(_trainable(stage), tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=remaining, reuse_actors=True),
            run_config=tune.RunConfig(
                name=stage.name,
                storage_path=folder,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def _trainable(stage: Stage) -> type[tune.Trainable]:
    class Evaluate(tune.Trainable):
        def step(self) -> dict[str, Any]:
            # An exception would cost the actor, and with it everything it has loaded.
            try:
                measured = asdict(stage.evaluate(self.config))
                # Tune flattens a nested dictionary, but leaves a list alone.
                return {"done": True, "outcome": [measured], **{goal: measured[goal] for goal in stage.goals}}
            except Exception as error:
                return {"done": True, "cause": f"{type(error).__name__}: {error}", **dict.fromkeys(stage.goals)}

        def reset_config(self, new_config: Params) -> bool:
            return True

    return Evaluate


class _Searcher(OptunaSearch):
    """Writes each trial to the store as it ends, and tells Optuna which ones failed."""

    def __init__(
        self, stage: Stage, store: Store, announce: Callable[[Trial], None], storage: JournalStorage, sampler: Any
    ) -> None:
        goals = {"metric": list(stage.goals), "mode": list(stage.goals.values())}
        super().__init__(stage.space, sampler=sampler, study_name=stage.name, storage=storage, **goals)
        self._stage, self._store, self._announce = stage, store, announce
        self._params: dict[str, Params] = {}

    def restart_with(self, points: Sequence[Params]) -> None:
        """Close what an interrupted attempt left open, and queue `points`."""
        study = self._ot_study
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(trial.number, state=TrialState.FAIL)
        queued = [trial.user_attrs[POINT] for trial in study.get_trials(states=[TrialState.WAITING])]
        for point in points:
            if point not in queued:
                study.enqueue_trial(point, user_attrs={POINT: point})

    def suggest(self, trial_id: str) -> Params:
        trial = self._ot_trials[trial_id] = self._ot_study.ask()
        params = self._params[trial_id] = self._stage.space(trial)
        return dict(params)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        params, result = self._params.pop(trial_id), result or {}
        measured = result["outcome"][0] if "outcome" in result else None
        cause = None if measured else result.get("cause", "Its process died, perhaps for lack of memory.")
        baseline = params in self._stage.baselines
        trial = Trial(
            len(self._store.trials()), self._stage.name, params, baseline, measured and Outcome(**measured), cause
        )
        self._store.add(trial)
        super().on_trial_complete(trial_id, measured, error=measured is None)
        self._announce(trial)

    def save(self, checkpoint_path: str) -> None:
        """The store and Optuna's file are the record; Tune's own snapshots are never read."""
        Path(checkpoint_path).touch()
