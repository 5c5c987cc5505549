"""`card train` and `card adapt`: one Ray Train job each."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from card.data.corpus import Corpus
from card.errors import UserError
from card.objectives import OBJECTIVES, refuse_unread
from card.settings import Settings
from card.training.schedule import counted_steps
from flows import cluster
from flows.stopping import checkpointing_first
from flows.workspace import Workspace
from flows.workspace.jobs import Plan
from flows.workspace.runs import Run


def check_training(settings: Settings, here: bool = True) -> None:
    """Refuse, before anything is written, a training that could not start; unless `here`, on any machine."""
    train = settings.train
    counted_steps(train, settings.model.context, corpus_tokens=1)
    if (train.workers or 1) > train.batch_size:
        raise UserError(f"train.workers is {train.workers}, above train.batch_size ({train.batch_size}). Raise that.")
    if here and train.workers and cluster.is_embedded():
        cluster.Capacity.of_machine().for_each(train.workers)


def check_objective(settings: Settings, overrides: Sequence[str]) -> None:
    """Refuse overrides that the objective would ignore. A shared file may hold any."""
    keys = [override.partition("=")[0] for override in overrides]
    refuse_unread(name := settings.objective.name, keys)
    if "decode.mode" in keys and settings.decode.mode not in (modes := OBJECTIVES[name].modes):
        raise UserError(f"A model trained as {name} has no {settings.decode.mode} mode. Use {' or '.join(modes)}.")


def plan_for(workspace: Workspace, settings: Settings, corpus: Corpus, base: Path | None = None) -> Plan:
    settings = replace(settings, data=corpus.settings)
    stored_base = workspace.stored_path(base) if base else None
    return Plan(settings, workspace.stored_path(corpus.folder), corpus.content_hash, stored_base)


def train(runs: Sequence[tuple[Run, Plan]], note: str) -> None:
    """Bring each run to its end, in one Ray Train job. Finished runs cost nothing."""
    with ExitStack() as stack:
        claimed = [stack.enter_context(run.claimed(plan, note)) for run, plan in runs]
        if unfinished := [run for run in claimed if not run.complete]:
            for run in unfinished:
                run.reopen()
            workers = max(plan.settings.train.workers or 0 for _, plan in runs) or None
            with cluster.connected(workers), checkpointing_first(lambda: unfinished):
                from flows.ray_train import train_runs

                train_runs(unfinished, workers)
