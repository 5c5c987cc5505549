"""`card clean`: free the disk of models that nothing refers to. Records, corpora and users' own runs stay."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from card.training.checkpoints import Checkpoints
from flows.workspace import Workspace
from flows.workspace.comparisons import Comparison
from flows.workspace.locks import is_held, is_locked
from flows.workspace.registry import Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps import selection


@dataclass(frozen=True)
class Removal:
    path: Path
    bytes: int


def clean(workspace: Workspace, dry_run: bool) -> list[Removal]:
    if not workspace.runs.exists() and not workspace.studies.exists():
        return []
    with Registry(workspace).locked():
        removals = [Removal(path, _size(path)) for path in _unneeded(workspace)]
        for removal in [] if dry_run else removals:
            if removal.path in (checkpoints := Checkpoints(removal.path.parent)).files:
                checkpoints.remove()
                continue
            # It leaves its place in one step, so that no reader finds half a model.
            gone = removal.path.rename(removal.path.with_name(f".{removal.path.name}.removed.partial"))
            (shutil.rmtree if gone.is_dir() else Path.unlink)(gone)
    return removals


def _unneeded(workspace: Workspace) -> Iterator[Path]:
    runs, studies = Run.all(workspace), Study.all(workspace)
    needed = _needed(workspace, runs, studies)
    unfinished = {each.name for each in (*studies, *Comparison.all(workspace)) if each.status != "finished"}
    promoted = [
        config.parent for config in workspace.models.glob("[!.]*/config.json") if Registry.is_stored(config.parent)
    ]
    disposable = [
        run for run in runs if run.plan.study and run.plan.study not in unfinished and run.status != "running"
    ]
    for model in *promoted, *(run.model for run in disposable):
        if model.exists() and model not in needed and not is_held(model):
            yield model
    yield from (path for run in disposable for path in run.checkpoints.files[:1])
    for job in *runs, *studies:
        if not is_locked(job.folder):
            yield from (*job.folder.glob(".ray-*"), *job.folder.glob(".*.partial"))


def _needed(workspace: Workspace, runs: list[Run], studies: list[Study]) -> set[Path]:
    history = Registry(workspace).history()
    needed = {workspace.models / entry.model for entries in history.values() for entry in entries}
    bases = [job.plan.source for job in (*studies, *(run for run in runs if run.result is None))]
    needed |= {workspace.root / base for base in bases if base}
    # A baseline that was given seconds set its study's budget, and would set another if it were trained again.
    needed |= {run.model for run in runs if run.plan.settings.train.max_seconds}
    for study in studies:
        trials = study.trials()
        for hardware in selection.hardware_of(trials):
            fronts = [*selection.front(trials, False, hardware), *selection.front(trials, True, hardware)]
            needed |= {workspace.root / trial.decoded.model for trial in fronts}
        if study.status != "finished":
            needed |= {Run(workspace, name).model for name in study.kept.runs.values()}
    for comparison in Comparison.all(workspace):
        needed |= {Run(workspace, name).model for name in comparison.kept.runs.values()}
    # Extending a study would otherwise train a kept head's model again.
    return needed | {workspace.root / run.plan.source for run in runs if run.model in needed and run.plan.source}


def _size(path: Path) -> int:
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
