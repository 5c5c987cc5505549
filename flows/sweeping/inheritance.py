"""`--from`: the trials of an earlier study that a new one would have run the same way."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from card.settings import DecodeSettings
from flows.sweeping.checkpoints import plan_with
from flows.workspace.jobs import Plan
from flows.workspace.studies import Study
from sweeps.selection import decoded
from sweeps.space import Space, identity
from sweeps.trial import CHECKPOINT, TRAINING, Params, Trial

_MEASURING = ("sweep.scored_tokens", "sweep.batch_size")


def inherit_trainings(study: Study, plan: Plan, source: Study, space: Space, baselines: list[Params]) -> None:
    def trained_as(each: Plan, params: Params) -> dict[str, object]:
        flat = plan_with(each, params).settings.flat()
        kept = ("data.", "model.", "objective.", "train.", "sweep.trial_share", "sweep.scored_tokens")
        return {key: value for key, value in flat.items() if key.startswith(kept)}

    fitting = [
        replace(trial, baseline=trial.params in baselines)
        for trial in source.trials()
        if trial.stage == TRAINING
        and trial.outcome
        and (space.contains(trial.params) or trial.params in baselines)
        and trained_as(plan, trial.params) == trained_as(source.plan, trial.params)
    ]
    _take(study, source, fitting)


def inherit_decodings(
    study: Study, source: Study, space: Space, models: list[Path], settings_of: Callable[[Params], DecodeSettings]
) -> None:
    """Speed-ups are against the first checkpoint, so that must be the same too."""
    stored = [study.workspace.stored_path(model) for model in models]
    trials, (old, new) = decoded(source.trials()), (each.plan.settings.flat() for each in (source, study))
    references = {trial.decoded.model for trial in trials if not trial.params.get(CHECKPOINT)}
    if references != {stored[0]} or any(old[key] != new[key] for key in _MEASURING):
        return
    fitting = []
    for trial in trials:
        found, params = trial.decoded, {key: value for key, value in trial.params.items() if key != CHECKPOINT}
        # A fixed point may leave out a searched setting, and then has the value that it ran with.
        ran_with = {
            key: found.decode[key.partition(".")[2]] for key, each in space.search.items() if each.applies(params)
        }
        inside = space.contains(params) or space.contains(ran_with | params)
        if found.model in stored and inside and settings_of(params).without_sampling() == found.decode:
            place = {CHECKPOINT: stored.index(found.model)} if found.model != stored[0] else {}
            fitting.append(replace(trial, params=params | place))
    _take(study, source, fitting)


def _take(study: Study, source: Study, trials: list[Trial]) -> None:
    known = {(trial.stage, identity(trial.params)) for trial in study.trials()}
    for trial in trials:
        if (trial.stage, identity(trial.params)) not in known:
            study.add(replace(trial, source=source.name))
