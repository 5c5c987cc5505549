"""The end of a study: its finalists are timed again, on one machine, and scored on the test split."""

from collections.abc import Callable
from pathlib import Path

import ray

from flows import cluster
from flows.sweeping.trials import DecodingTrial
from flows.workspace.studies import Study
from sweeps import selection
from sweeps.trial import Trial


def confirm(
    study: Study, evaluate: DecodingTrial, seeds_of: Callable[[Trial], list[Path]], resources: dict[str, float]
) -> None:
    """A second timing can bring another trial onto the front, so this goes on until none is left unconfirmed."""
    with cluster.actor(DecodingTrial, resources, study, evaluate.plan, evaluate.models, evaluate.baseline) as actor:
        hardware = ray.get(actor.hardware.remote())
        # Trials that were timed elsewhere compete by being timed here.
        trials = study.trials()
        pending = [t for each in selection.hardware_of(trials) for t in selection.finalists(trials, each)]
        while due := {t.number: t for t in pending if _lacks(t, hardware, len(seeds_of(t)))}:
            for trial in due.values():
                study.confirm(ray.get(actor.confirm.remote(trial, seeds_of(trial))))
            pending = selection.finalists(study.trials(), hardware)


def _lacks(trial: Trial, hardware: str, seeds: int) -> bool:
    return trial.decoded.timing.hardware != hardware or len(trial.decoded.tests) < seeds
