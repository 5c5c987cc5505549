"""`card promote`: point an alias at the trial that a rule chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from card.errors import UserError
from flows.workspace.provenance import now
from flows.workspace.registry import Promotion, Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps.selection import Rule
from sweeps.trial import Trial


@dataclass(frozen=True)
class Choice:
    """The chosen trial, stored as a model. With an `objection`, the alias was left where it was."""

    trial: Trial
    ties: list[Trial]
    model: Path
    objection: str | None


def promote(
    study: Study, rule: Rule, alias: str, objection: Callable[[Promotion, Path], str | None] = lambda *_: None
) -> Choice:
    """`objection` gets the alias's current promotion and the new model, and may name a cause to keep the old."""
    if taken := [job.kind for job in (Run(study.workspace, alias), Study(study.workspace, alias)) if job.exists]:
        raise UserError(f"{alias} is the name of a {taken[0]}, which the alias would hide. Choose another --alias.")
    trials, registry = study.trials(), Registry(study.workspace)
    trial, ties = rule.choose(trials), rule.ties(trials)
    with registry.locked():
        if not (source := study.workspace.root / trial.decoded.model).exists():
            raise UserError(
                f"The model of trial {trial.number} is gone, perhaps cleaned. "
                f"Run `card sweep --name {study.name}` to train it again."
            )
        model, current = registry.store(source, trial.decoded.decode), registry.current(alias)
        if not (cause := objection(current, model) if current else None):
            registry.point(
                alias, Promotion(model.name, study.name, trial.number, study.plan.corpus_hash, str(rule), now())
            )
    return Choice(trial, ties, model, cause)
