"""`card train`, `card adapt` and `card reproduce`."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

import flows.train
from card.errors import UserError
from card.models.config import ModelConfig
from card.settings import Settings, TrainSettings
from flows.cli.inputs import inputs
from flows.cli.report import Report, at_most, next_command
from flows.initial_model import with_initial_model
from flows.prepare import prepare
from flows.reproduce import differences, pinned_plan, same_weights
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
    flows.train.check_training(config.settings, here=not args.dry_run)
    check_objective(config.settings, args.overrides)
    settings = with_initial_model(workspace, config).settings
    if args.dry_run:
        return _estimate(workspace, args.text, settings)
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
    tokens = corpus.tokens("test", model.tokenizer)
    _, exact = speeds(model, tokens, config.given_in("decode"), ["single", "exact"], _BENCH_SECONDS, batch_size=1)
    fields = _fields(run) | {key: getattr(exact, key) for key in ("tokens_per_forward", "speedup", "acceptance")}
    speed = f"{exact.tokens_per_forward:.2f} tokens a forward, {exact.speedup:.2f}× one-token decoding"
    return Report(fields, f"{_summary(fields)}; {speed}.\nNext: {next_command(args, 'serve', run.name)}")


def reproduce(args: Namespace) -> Report:
    workspace, config = inputs(args, used=[f"train.{name}" for name in TrainSettings.LOGISTICS])
    if args.preset or args.config:
        raise UserError("A run is reproduced with its own settings. Leave out --preset and --config.")
    if args.name == args.run:
        raise UserError("The repeat is a run of its own. Give it another --name.")
    first = Run.find(workspace, args.run)
    plan = pinned_plan(first, config.given)
    flows.train.check_training(plan.settings)
    second = _trained(args, workspace, plan, f"{first.name[:40]}-again")
    before, fields, changed = first.finished_result["bits_per_byte"], _fields(second), differences(first, second)
    same, weights = fields["bits_per_byte"] == before, same_weights(first, second)
    verdict = f"the same as {first.name}" if same else f"against {before:.6f} of {first.name}"
    lines = [f"{_summary(fields)}; {fields['bits_per_byte']:.6f} bits/byte on {plan.corpus_label}, {verdict}."]
    lines += {True: ["The weights are the same, bit for bit."], False: ["The weights differ."], None: []}[weights]
    lines += [f"What has changed since: {'; '.join(changed)}."] * bool(changed)
    found = {"original": first.name, "original_bits_per_byte": before, "same": same, "same_weights": weights}
    return Report(fields | found | {"differences": changed}, "\n".join(lines))


def _estimate(workspace: Workspace, texts: list[str], settings: Settings) -> Report:
    from flows.dry_run import dry_run

    found, counted = dry_run(workspace, texts, settings)
    guessed = " (from the size of the files)" * (not counted and settings.train.epochs is not None)
    units = ("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)
    unit, seconds = next((each for each in units if found.seconds >= 2 * each[1]), units[-1])
    rows = [
        ["parameters", f"{found.parameters:,}"],
        ["budget", f"{found.steps:,} steps, {found.tokens:,} tokens{guessed}, {found.flops:.2g} FLOP"],
        ["a step", f"{found.workers} worker(s) × {found.micro_steps} pass(es) × up to {found.micro_batch} sequences"],
        ["memory (estimate)", f"{found.memory_bytes / 1e9:,.2f} GB a worker, in {found.precision}"],
        ["checkpoint", f"{found.checkpoint_bytes / 1e6:,.0f} MB"],
        ["time (estimate)", f"{found.seconds / seconds:,.1f} {unit} on {found.hardware}"],
    ]
    return Report(asdict(found), "\n".join(f"{name:<19}{value}" for name, value in rows))


def _trained(args: Namespace, workspace: Workspace, plan: Plan, stem: str) -> Run:
    run = Run(workspace, args.name or Run.interrupted(workspace, plan) or fresh_name(workspace.runs, stem))
    flows.train.train([(run, plan)], args.note)
    return run


def _fields(run: Run) -> dict[str, Any]:
    return {"run": run.name, "model": str(run.model), **run.finished_result}


def _summary(fields: dict[str, Any]) -> str:
    return "Run {run}: {steps:,} steps in {train_seconds:.1f} s, {tokens_per_second:,.0f} tokens/s".format(**fields)
