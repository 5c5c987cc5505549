"""The plain set-up that `sweep.py` compares with: Ray Tune with Optuna, and one nested Trainer for each trial.

It uses cardlab's training loop, measurements and quiet Ray, so only the organisation of the search differs.
"""

import time
import warnings
from dataclasses import replace
from typing import Any

import optuna
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from flows.sweeping.checkpoints import plan_with
from flows.sweeping.trials import DecodingTrial
from flows.train import train
from flows.workspace.jobs import Plan
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps.trial import Params


def _draw(trial: optuna.Trial) -> None:
    """The shipped space `all`, as one search."""
    if trial.suggest_categorical("objective.recipe", ["paper", "branch"]) == "paper":
        trial.suggest_float("objective.tail_factor", 1, 8, log=True)
        trial.suggest_float("objective.decay", 0.05, 0.95)
        trial.suggest_float("objective.smoothing", 0.1, 10, log=True)
    if trial.suggest_categorical("decode.mode", ["single", "exact", "threshold"]) == "threshold":
        trial.suggest_float("decode.threshold", 0.1, 1)
        trial.suggest_int("decode.block_size", 2, 32, log=True)
        trial.suggest_int("decode.max_steps", 1, 32, log=True)


def plain_sweep(study: Study, plan: Plan, trials: int, seed: int) -> list[tuple[float, float, float]]:
    """For each trial: when it ended, its bits per byte, and its bytes per second."""

    def trial(params: Params) -> dict[str, Any]:
        own, name = plan_with(plan, params), f"plain-{tune.get_context().get_trial_id()}"
        jobs = [(Run(study.workspace, name), own)]
        if params["decode.mode"] == "exact":
            settings, base = own.settings.scaled(own.settings.sweep.head_share), str(jobs[0][0].model)
            jobs.append((Run(study.workspace, f"{name}-head"), replace(own, settings=settings, base=base)))
        train(jobs, note="")
        found = DecodingTrial(study, own, [jobs[-1][0].model], None)(params)
        speed = found.timing.raw_tokens_per_second * found.samples.bytes_per_token
        return {"quality": found.bits_per_byte, "speed": speed, "ended": time.time()}

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=6, seed=seed)
    searcher = OptunaSearch(_draw, metric=["quality", "speed"], mode=["min", "max"], sampler=sampler)
    with warnings.catch_warnings(action="ignore"):
        results = tune.Tuner(
            # A trial that held a core would starve its own Trainer.
            tune.with_resources(trial, tune.PlacementGroupFactory([{"memory": 2**20}])),
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=trials, max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=str(study.workspace.root / "tune"), verbose=0),
        ).fit()
    return [(each.metrics["ended"], each.metrics["quality"], each.metrics["speed"]) for each in results]
