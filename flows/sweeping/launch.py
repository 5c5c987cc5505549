"""From a command's arguments to a running study. Whatever can be refused is refused before Ray starts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from card.data.corpus import Corpus
from card.errors import UserError
from card.language_model import check_model
from flows import cluster
from flows.config import Config
from flows.console import say
from flows.initial_model import refuse_decided, with_initial_model
from flows.prepare import prepare
from flows.sweeping.spaces import BASELINE, has_recipes, most_workers, read_space, study_space, values_of
from flows.train import check_training, plan_for
from flows.workspace import Workspace, fresh_name
from flows.workspace.registry import Registry
from flows.workspace.studies import Study
from sweeps.optuna_records import open_storage
from sweeps.space import Space
from sweeps.trial import DECODING, TRAINING

# A study's runs are named after it.
_LONGEST_NAME = 70


@dataclass(frozen=True)
class SweepRequest:
    """Whatever is left out is as it was in `like`, which is the `source` or the study that is continued.

    `storage` is an Optuna database's URL.
    """

    config: Config
    text: Sequence[str] = ()
    model: str | None = None
    space: str | None = None
    trials: int | None = None
    name: str | None = None
    note: str = ""
    source: Study | None = None
    storage: str | None = None
    like: Study | None = None


def launch(workspace: Workspace, request: SweepRequest) -> tuple[Study, Corpus]:
    """Run the study, or what is left of it."""
    if request.name and len(request.name) > _LONGEST_NAME:
        raise UserError(f"A study's name has at most {_LONGEST_NAME} characters. Shorten it.")
    if request.model and "train.init" in request.config.given:
        raise UserError("With --model nothing is trained, so train.init has no effect. Drop one of the two.")
    request = replace(request, config=with_initial_model(workspace, request.config))
    model = _model(workspace, request)
    space, source = _space(request, model), request.source
    settings = request.config.settings
    if settings.train.init and not model:
        refuse_decided(key for point in (space.search, *space.always) for key in point)
    if request.trials is not None:
        trains_only = space.of_stage(TRAINING).search and not space.of_stage(DECODING).search
        settings = settings.changed({"sweep.training_trials" if trains_only else "sweep.trials": request.trials})
    if model and settings.sweep.seeds > 1:
        raise UserError("--seeds repeats trainings, and with --model there are none. Drop one of the two.")
    workers = most_workers(space, settings)
    if cluster.is_embedded():
        cluster.Capacity.of_machine().for_trials(settings.sweep, workers)
    database = open_storage(request.storage, Path()) if request.storage else None

    text = request.text or ([str(workspace.root / request.like.plan.corpus)] if request.like else [])
    context = 0 if model else max(values_of(space, "model.context", settings))
    corpus = prepare(workspace, text, request.config, context)
    plan = replace(plan_for(workspace, settings, corpus, model), space=asdict(space))
    if source and Path(source.plan.corpus).name != corpus.folder.name:
        raise UserError(f"The study {source.name} is on another corpus, so none of its trials fit. Leave out TEXT.")
    name = (
        request.name or Study.interrupted(workspace, plan) or fresh_name(workspace.studies, corpus.folder.parent.name)
    )
    study = Study(workspace, name)
    if study.exists:
        study.require_same(plan)
    opening = f"Continuing the study {name} after {study.trial_count} trial(s)" if study.exists else f"Study {name}"
    say(f"{opening}, on the corpus {corpus.label}.")
    with cluster.connected(None if workers == 1 else workers):
        cluster.Capacity.of_cluster().for_trials(settings.sweep, workers)
        from flows.sweeping.sweep import Sweep

        with study.claimed(plan, request.note):
            study.reopen()
            try:
                Sweep(study, plan, database or open_storage(None, study.optuna_file), source).run()
            except UserError as error:
                study.fail(str(error))
                raise
    return study, corpus


def _model(workspace: Workspace, request: SweepRequest) -> Path | None:
    if request.model:
        return Registry(workspace).kept(request.model)
    return workspace.root / base if (base := request.like and request.like.plan.base) else None


def _space(request: SweepRequest, model: Path | None) -> Space:
    config = request.config
    check_training(config.settings)
    objective = config.settings.objective.name
    if model:
        objective = check_model(model, config.given_in("decode")).objective
    elif objective == BASELINE["objective.name"]:
        raise UserError("A sweep trains the autoregressive baseline anyway. For it alone, use `card train`.")
    if request.like and not request.source and not request.space:
        return request.like.space
    if request.source and not request.space:
        space = request.source.space.of_stage(DECODING) if model else request.source.space
    else:
        space = read_space(request.space or ("all" if has_recipes(objective) and not model else "decoding"))
    return study_space(space, config, objective, trains=model is None)
