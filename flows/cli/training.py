"""`card train` and `card adapt`."""

from argparse import Namespace
from typing import Any

import flows.train
from card.errors import UserError
from card.models.config import ModelConfig
from flows.cli.inputs import inputs
from flows.cli.report import Report, at_most, next_command
from flows.initial_model import with_initial_model
from flows.prepare import prepare
from flows.train import check_objective
from flows.workspace import Workspace, fresh_name
from flows.workspace.jobs import Plan
from flows.workspace.registry import Registry
from flows.workspace.runs import Run

_BENCH_SECONDS = 2.0
# The default preset suits its own tiny model. These take its place for a larger one.
_LARGE_HEAD_BUDGET = {"max_seconds": 1800, "epochs": 12}
_LARGE_HEAD_STEPS = {"train.learning_rate": 0.04, "train.batch_size": 6}


def train(args: Namespace) -> Report:
    workspace, config = inputs(args)
    flows.train.check_training(config.settings)
    check_objective(config.settings, args.overrides)
    settings = with_initial_model(workspace, config).settings
    corpus = prepare(workspace, args.text, config, settings.model.context)
    plan = flows.train.plan_for(workspace, settings, corpus)
    run = _trained(args, workspace, plan, f"{corpus.folder.parent.name}-{settings.objective.name}")
    fields = _fields(run)
    quality = f"{at_most(fields['bound'])}{fields['bits_per_byte']:.3f} bits/byte on the test split"
    causal = ModelConfig.read(run.model).architecture.causal
    following = ["adapt", run.name, corpus.label] if causal else ["generate", run.name]
    return Report(fields, f"{_summary(fields)}; {quality}.\nNext: {next_command(args, *following)}")


def adapt(args: Namespace) -> Report:
    workspace, config = inputs(args)
    if "train.init" in config.given:
        raise UserError("train.init has no effect on a draft head. Use it with `card train`.")
    flows.train.check_training(config.settings)
    base = ModelConfig.read(Registry(workspace).resolve(args.model))
    if not (shape := base.architecture).causal:
        raise UserError(f"A model trained as {base.objective} has no exact mode, so a draft head would not help it.")
    if not (shape.small or args.preset):
        _, config = inputs(args, config.settings.with_budget(**_LARGE_HEAD_BUDGET).changed(_LARGE_HEAD_STEPS))
    settings = config.settings.changed({"model.context": min(config.settings.model.context, shape.context)})
    corpus = prepare(workspace, args.text, config, settings.model.context)
    plan = flows.train.plan_for(workspace, settings, corpus, Registry(workspace).kept(args.model))
    run = _trained(args, workspace, plan, f"{corpus.folder.parent.name}-head")

    from card.language_model import LanguageModel
    from flows.bench import speeds

    model = LanguageModel(run.model, compile=settings.decode.compile, precision=config.given.get("decode.precision"))
    model.engine.kernels.compile()
    tokens = corpus.tokens("test", model.tokenizer)
    _, exact = speeds(model, tokens, config.given_in("decode"), ["single", "exact"], _BENCH_SECONDS, batch_size=1)
    fields = _fields(run) | {key: getattr(exact, key) for key in ("tokens_per_forward", "speedup", "acceptance")}
    speed = f"{exact.tokens_per_forward:.2f} tokens a forward, {exact.speedup:.2f}× one-token decoding"
    return Report(fields, f"{_summary(fields)}; {speed}.\nNext: {next_command(args, 'generate', run.name)}")


def _trained(args: Namespace, workspace: Workspace, plan: Plan, stem: str) -> Run:
    run = Run(workspace, args.name or Run.interrupted(workspace, plan) or fresh_name(workspace.runs, stem))
    flows.train.train([(run, plan)], args.note)
    return run


def _fields(run: Run) -> dict[str, Any]:
    return {"run": run.name, "model": str(run.model), **run.finished_result}


def _summary(fields: dict[str, Any]) -> str:
    return "Run {run}: {steps:,} steps in {train_seconds:.1f} s, {tokens_per_second:,.0f} tokens/s".format(**fields)
