"""`card promote`. It imports neither PyTorch nor Ray."""

from argparse import Namespace

import flows.promote
from card.errors import UserError
from card.models.config import ModelConfig
from flows.cli.report import Report, next_command
from flows.reports.recommendation import tie_note
from flows.workspace import Workspace
from flows.workspace.registry import Registry
from flows.workspace.studies import Study
from sweeps.selection import Rule


def promote(args: Namespace) -> Report:
    workspace = Workspace.at(args.workspace)
    ways = {name: value for name in ("budget", "min_speed", "trial") if (value := getattr(args, name)) is not None}
    if len(ways) + args.rollback > 1:
        raise UserError("Give only one of --budget, --min-speed, --trial and --rollback.")
    if args.rollback:
        return _roll_back(workspace, args.alias)
    if args.study is None:
        raise UserError("Give the STUDY to promote from; `card list` names them. To undo a promotion, give --rollback.")
    rule = Rule(**ways, any_objective=args.any_objective, allow_repetition=args.allow_repetition)
    choice = flows.promote.promote(Study.find(workspace, args.study), rule, args.alias)
    trial, found = choice.trial, choice.trial.decoded
    text = (
        f"{args.alias} is now trial {trial.number} ({trial.label}), {rule}: {found.bits_per_byte:.3f} bits/byte, "
        f"{found.tokens_per_second:,.0f} tokens/s.{tie_note(choice.ties)}\n"
        f"Next: {next_command(args, 'serve', args.alias)}"
    )
    fields = {"model": str(choice.model), "decode": found.decode, "trial": trial.number, "alias": args.alias}
    return Report(fields | {"reason": str(rule), "ties": [each.number for each in choice.ties]}, text)


def _roll_back(workspace: Workspace, alias: str) -> Report:
    restored = Registry(workspace).roll_back(alias)
    model = workspace.models / restored.model
    fields = {"model": str(model), "decode": ModelConfig.read(model).decode, "trial": restored.trial, "alias": alias}
    return Report(fields, f"{alias} is again trial {restored.trial} of {restored.study}.")
