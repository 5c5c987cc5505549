"""`card reproduce`: a finished run's plan, pinned to how it was carried out, and how a repeat differs from it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from card.errors import UserError
from flows import stored_corpora
from flows.workspace import content_hash, corpora
from flows.workspace.jobs import Plan
from flows.workspace.runs import Run


def pinned_plan(run: Run, changes: Mapping[str, Any]) -> Plan:
    """Its corpus is restored if need be. Which version of that corpus is current does not change."""
    plan, root = run.plan, run.workspace.root
    if plan.short:
        raise UserError(f"{run.name} is a study's short training, which keeps no model. Give a full run.")
    if (result := run.result) is None:
        raise UserError(f"The run {run.name} is {run.status}, so it has no result to reproduce. Finish it first.")
    if plan.source and not (root / plan.source).exists():
        raise UserError(f"{run.name} started from {plan.source}, which is gone. Restore that model first.")
    if not corpora.is_version(root / plan.corpus):
        raise UserError(f"{run.name} was trained on {plan.corpus}, whose .dvc file is gone. Restore that from git.")
    stored_corpora.opened(root / plan.corpus)
    as_run = {f"train.{name}": result[name] for name in ("precision", "workers", "micro_batch")}
    settings = plan.settings.with_budget(steps=result["steps"])
    settings = settings.changed(as_run | {"train.compile": result["compiled"], "train.storage": None} | dict(changes))
    return replace(plan, settings=settings, study=None)


def same_weights(first: Run, second: Run) -> bool | None:
    """None if the first's model has been cleaned away."""
    hashes = {content_hash(sorted(run.model.glob("*.safetensors"))) for run in (first, second)}
    return len(hashes) == 1 if first.complete else None


def differences(first: Run, second: Run) -> list[str]:
    """In what carried them out."""
    old, new = (
        {"cardlab's code": run.provenance.code, **run.provenance.packages}
        | {key: run.finished_result[key] for key in ("hardware", "workers", "micro_batch", "compiled")}
        for run in (first, second)
    )
    return [f"{key} was {old.get(key)}, now {value}" for key, value in new.items() if old.get(key) != value]
