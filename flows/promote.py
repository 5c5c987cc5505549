"""`card promote`: point an alias at the fastest trial within a quality budget."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flows.workspace import checked_name
from flows.workspace.provenance import now
from flows.workspace.registry import Promotion, Registry
from flows.workspace.studies import Study
from sweeps.selection import fastest_within
from sweeps.trial import Trial

BEST = "best"


@dataclass(frozen=True)
class Choice:
    """The chosen trial, stored as a model. With an `objection`, the alias was left where it was."""

    trial: Trial
    model: Path
    objection: str | None


def promote(
    study: Study, budget: float, alias: str, objection: Callable[[Promotion, Path], str | None] = lambda *_: None
) -> Choice:
    """`objection` gets the alias's current promotion and the new model, and may name a cause to keep the old."""
    checked_name(alias)
    trial, registry = fastest_within(study.trials(), budget), Registry(study.workspace)
    model = registry.store(study.workspace.root / trial.measured.model, trial.measured.decode)
    reason = f"fastest within {100 * budget:g}% of the best quality"
    promotion = Promotion(model.name, study.name, trial.number, study.plan.corpus_hash, reason, now())
    return Choice(trial, model, registry.point(alias, promotion, lambda current: objection(current, model)))
