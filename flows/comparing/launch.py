"""From a command's arguments to a running comparison. Whatever can be refused is refused before Ray starts."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from card.data.queries import parse_queries
from card.errors import UserError
from card.objectives import OBJECTIVES
from flows import cluster
from flows.comparing.experiment_file import sized
from flows.config import Config
from flows.console import say
from flows.held_out import held_out_tokens
from flows.prepare import prepare
from flows.train import plan_for
from flows.workspace import Workspace, fresh_name
from flows.workspace.comparisons import Comparison, Experiment

# Its runs are named after it and their contender.
_LONGEST_NAME = 60


def launch(
    workspace: Workspace, config: Config, experiment: Experiment, text: Sequence[str], name: str | None, note: str
) -> Comparison:
    """Run the comparison, or what is left of it."""
    _refuse_unused(config, experiment)
    if name and len(name) > _LONGEST_NAME:
        raise UserError(f"A comparison's name has at most {_LONGEST_NAME} characters. Shorten it.")
    settings, queries = config.settings, parse_queries(experiment.queries)
    if experiment.equal == "time":
        if settings.train.max_seconds is None:
            raise UserError("Equal time needs a budget in seconds. Give train.max_seconds.")
        settings = settings.with_budget(max_seconds=settings.train.max_seconds)
    checked = sized(experiment, settings)
    workers = max(settings.changed(own).train.workers or 1 for own in checked.contenders.values())
    if cluster.is_embedded():
        cluster.Capacity.of_machine().for_trials(settings.sweep, workers)

    corpus = prepare(workspace, text, config, settings.model.context)
    texts = {each: held_out_tokens(workspace, [each], config, corpus.tokenizer) for each in experiment.texts}
    plan = plan_for(workspace, settings, corpus)
    plan = replace(plan, space=asdict(sized(experiment, plan.settings)))
    stem = f"{corpus.folder.parent.name[:30]}-compare"
    comparison = Comparison(
        workspace, name or Comparison.interrupted(workspace, plan) or fresh_name(workspace.comparisons, stem)
    )
    if comparison.exists:
        comparison.require_same(plan)
    say(f"{'Continuing the comparison' if comparison.exists else 'Comparison'} {comparison.name}, on {corpus.label}.")
    with cluster.connected(None if workers == 1 else workers), comparison.claimed(plan, note):
        from flows.comparing.compare import Comparing
        from flows.comparing.examiner import Examiner

        comparison.reopen()
        try:
            Comparing(comparison, plan, Examiner(texts, queries, settings.sweep.scored_tokens)).run()
        except UserError as error:
            comparison.fail(str(error))
            raise
    return comparison


def _refuse_unused(config: Config, experiment: Experiment) -> None:
    if "objective.name" in config.given:
        raise UserError("Each contender has its own objective. Choose them with --objectives.")
    if config.settings.train.init:
        raise UserError("A comparison trains from random weights. Leave out train.init.")
    for key in config.given:
        section, name = key.split(".")
        if all(key in own for own in experiment.contenders.values()):
            raise UserError(f"{key} has no effect, since every contender has its own. Leave it out.")
        read = (OBJECTIVES[own["objective.name"]].settings for own in experiment.contenders.values())
        if section == "objective" and not any(name in each for each in read):
            raise UserError(f"{key} has no effect on these objectives. Leave it out.")
