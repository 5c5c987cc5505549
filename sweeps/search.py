"""One stage of a study, on Ray Tune with Optuna. It is handed its trial function and its storage."""

import logging
import pickle
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import optuna
from optuna.trial import TrialState
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from card.errors import UserError
from sweeps.optuna_records import as_optuna, distribution
from sweeps.space import Space, identity
from sweeps.trial import GOALS, Decoded, Params, Trained, Trial

# Optuna draws this many trials at random before it models the results; its default of ten is most of a small study.
_RANDOM_TRIALS = 6
# After the first count of repeats in a row, draws are random; after the second, the space is taken to be used up.
_REPEATS_UNTIL_RANDOM, _REPEATS_UNTIL_DONE = 3, 300
_DIED = "Its process died, perhaps for lack of memory."


class Store(Protocol):
    @property
    def folder(self) -> Path: ...

    def trials(self) -> list[Trial]: ...

    def add(self, trial: Trial) -> Trial: ...


@dataclass(frozen=True)
class Stage:
    """`baselines` are tried besides the `trials`. Each trial gets `resources`, and `at_once` limits their number."""

    name: str
    space: Space
    evaluate: Callable[[Params], Trained | Decoded]
    trials: int
    resources: dict[str, float]
    baselines: Sequence[Params] = ()
    at_once: int | None = None


def search(stage: Stage, store: Store, mirror: optuna.Study, seed: int, announce: Callable[[Trial], None]) -> None:
    """Run the trials that `store` still lacks. It is the record; `mirror` gets a copy of each."""
    searcher = _Searcher(stage, store, mirror, seed, announce)
    if searcher.exhausted():
        return
    # A trial that loses its process is announced in a line, without Tune's traceback.
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    settings = tune.TuneConfig(
        search_alg=searcher, num_samples=-1, reuse_actors=True, max_concurrent_trials=stage.at_once
    )
    with (
        tempfile.TemporaryDirectory(prefix=".ray-", dir=store.folder) as folder,
        warnings.catch_warnings(action="ignore"),
    ):
        tune.Tuner(
            tune.with_resources(_trainable(stage), tune.PlacementGroupFactory([stage.resources])),
            tune_config=settings,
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
                # As bytes, because Tune flattens and copies whatever else a result holds.
                report: dict[str, Any] = {"outcome": pickle.dumps(stage.evaluate(self.config))}
            except Exception as error:
                report = {"cause": str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"}
            return {"done": True, **report, **dict.fromkeys(GOALS[stage.name])}

        def reset_config(self, new_config: Params) -> bool:
            return True

    return Evaluate


class _Searcher(OptunaSearch):
    """Its Optuna study lives in memory and starts from the store, so an interruption leaves nothing to repair."""

    def __init__(
        self, stage: Stage, store: Store, mirror: optuna.Study, seed: int, announce: Callable[[Trial], None]
    ) -> None:
        self._stage, self._store, self._mirror, self._announce = stage, store, mirror, announce
        done = [trial for trial in store.trials() if trial.stage == stage.name]
        # A continued study must not draw its first trials again.
        seed = (seed + len(done)) % 2**32
        self._model = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        self._chance = optuna.samplers.RandomSampler(seed)
        goals = GOALS[stage.name]
        super().__init__(self._draw, metric=list(goals), mode=list(goals.values()), sampler=self._model)
        self._ot_study.add_trials(as_optuna(trial, stage.space) for trial in done if not trial.baseline)
        mirrored = {trial.user_attrs.get("trial") for trial in mirror.get_trials(deepcopy=False)}
        mirror.add_trials(as_optuna(trial, stage.space) for trial in done if trial.number not in mirrored)
        self._tried = {identity(trial.params) for trial in done}
        self._running: dict[str, tuple[Params, optuna.Trial | None]] = {}
        self._queue = self._proposals(done)

    def exhausted(self) -> bool:
        first = list(islice(self._queue, 1))
        self._queue = chain(first, self._queue)
        return not first

    def suggest(self, trial_id: str) -> Params | str:
        if (proposal := next(self._queue, None)) is None:
            return str(self.FINISHED)
        self._running[trial_id] = proposal
        return dict(proposal[0])

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        (params, asked), result, stage = self._running.pop(trial_id), result or {}, self._stage
        outcome = pickle.loads(result["outcome"]) if "outcome" in result else None
        cause, seconds = None if outcome else result.get("cause", _DIED), result.get("time_this_iter_s", 0.0)
        trial = self._store.add(
            Trial(0, stage.name, params, params in stage.baselines, outcome, cause, seconds, time.time())
        )
        record = as_optuna(trial, stage.space)
        if asked:
            self._ot_study.tell(asked, trial.goal_values if trial.state == "complete" else None, record.state)
        elif not trial.baseline:
            self._ot_study.add_trial(record)
        self._mirror.add_trial(record)
        self._announce(trial)

    def save(self, checkpoint_path: str) -> None:
        """Tune's own snapshots are never read."""
        Path(checkpoint_path).touch()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore that is never made, and a generator cannot be pickled."""
        return {}

    def _proposals(self, done: list[Trial]) -> Iterator[tuple[Params, optuna.Trial | None]]:
        """The fixed points, then every point of the grid, then draws until the stage has its trials."""
        stage = self._stage
        always = stage.space.always[: stage.trials]
        for point in *always, *stage.baselines:
            if self._is_new(point):
                yield point, None
        drawn = sum(not trial.baseline and not trial.source and trial.params not in always for trial in done)
        for point in stage.space.grid():
            if not any(point.items() <= tried for tried in self._tried) and (proposal := self._ask(point, attempts=1)):
                drawn += 1
                yield proposal
        for _ in range(drawn, stage.trials - len(always) if stage.space.search else 0):
            if not (proposal := self._ask({}, _REPEATS_UNTIL_DONE)):
                return
            yield proposal

    def _ask(self, point: Params, attempts: int) -> tuple[Params, optuna.Trial] | None:
        study = self._ot_study
        for attempt in range(attempts):
            study.sampler = self._model if attempt < _REPEATS_UNTIL_RANDOM else self._chance
            if point:
                study.enqueue_trial(point)
            asked = study.ask()
            if self._is_new(params := self._draw(asked)):
                return params, asked
            study.tell(asked, state=TrialState.FAIL)
        return None

    def _draw(self, trial: optuna.Trial) -> Params:
        params: Params = {}
        for key, dimension in self._stage.space.search.items():
            if dimension.applies(params):
                params[key] = _suggest(trial, key, distribution(dimension))
        return params

    def _is_new(self, params: Params) -> bool:
        known = len(self._tried)
        self._tried.add(identity(params))
        return len(self._tried) > known


def _suggest(trial: optuna.Trial, key: str, among: Any) -> Any:
    if isinstance(among, optuna.distributions.CategoricalDistribution):
        return trial.suggest_categorical(key, among.choices)
    if isinstance(among, optuna.distributions.IntDistribution):
        return trial.suggest_int(key, among.low, among.high, step=among.step, log=among.log)
    return trial.suggest_float(key, among.low, among.high, log=among.log)
