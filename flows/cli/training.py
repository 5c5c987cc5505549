"""`card train` and `card adapt`."""

from argparse import Namespace
from typing import Any

import flows.train
from card.models.config import ModelConfig
from flows.cli.inputs import inputs
from flows.cli.report import Report, next_command
from flows.prepare import prepare
from flows.workspace import Workspace, fresh_name
from flows.workspace.jobs import Plan
from flows.workspace.registry import Registry
from flows.workspace.runs import Run

_BENCH_SECONDS = 2.0


def train(args: Namespace) -> Report:
    workspace, config = inputs(args)
    settings = config.settings
    flows.train.check_training(settings)
    corpus = prepare(workspace, args.text, config, settings.model.context)
    plan = flows.train.plan_for(workspace, settings, corpus)
    run = _trained(args, workspace, plan, f"{corpus.folder.parent.name}-{settings.objective.name}")
    fields = _fields(run)
    quality = f"{fields['bits_per_byte']:.3f} bits/byte on the test split"
    return Report(
        fields, f"{_summary(fields)}; {quality}.\nNext: {next_command(args, 'adapt', run.name, corpus.label)}"
    )


def adapt(args: Namespace) -> Report:
    workspace, config = inputs(args)
    base = Registry(workspace).resolve(args.model)
    context = ModelConfig.read(base).architecture.context
    flows.train.check_training(config.settings)
    corpus = prepare(workspace, args.text, config, context)
    plan = flows.train.plan_for(workspace, config.settings, corpus, base)
    run = _trained(args, workspace, plan, f"{corpus.folder.parent.name}-head")

    from card.language_model import LanguageModel
    from flows.bench import bench

    model = LanguageModel(run.model)
    model.engine.kernels.compile()
    tokens = corpus.tokens("test", model.tokenizer)
    _, exact = bench(model, tokens, config.given_in("decode"), _BENCH_SECONDS, batch_size=1, modes=["exact"])
    fields = _fields(run) | {key: exact[key] for key in ("tokens_per_forward", "speedup", "acceptance")}
    speed = f"{exact['tokens_per_forward']:.2f} tokens a forward, {exact['speedup']:.2f}× one-token decoding"
    return Report(fields, f"{_summary(fields)}; {speed}.\nNext: {next_command(args, 'generate', run.name)}")


def _trained(args: Namespace, workspace: Workspace, plan: Plan, stem: str) -> Run:
    run = Run(workspace, args.name or Run.interrupted(workspace, plan) or fresh_name(workspace.runs, stem))
    flows.train.train([(run, plan)], args.note)
    return run


def _fields(run: Run) -> dict[str, Any]:
    return {"run": run.name, "model": str(run.model), **run.finished_result}


def _summary(fields: dict[str, Any]) -> str:
    return "Run {run}: {steps:,} steps in {train_seconds:.1f} s, {tokens_per_second:,.0f} tokens/s".format(**fields)
