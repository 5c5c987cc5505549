"""From parsed arguments to the workspace and the settings."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from card.errors import UserError
from card.settings import Settings
from flows.config import Config, load_config
from flows.workspace import Workspace, checked_name
from flows.workspace.comparisons import Comparison
from flows.workspace.registry import BEST, Registry
from flows.workspace.studies import Study


def inputs(
    args: Namespace,
    base: Settings | None = None,
    used: Sequence[str] = (),
    defaults: Mapping[str, Any] | None = None,
    kind: type[Study] | None = None,
) -> tuple[Workspace, Config]:
    """If only some sections or settings are `used`, another override is refused. A shared file may hold any.

    A job of that `kind` is about to be made.
    """
    workspace = Workspace.at(args.workspace)
    if getattr(args, "name", None) is not None and checked_name(args.name) in {BEST, *Registry(workspace).history()}:
        raise UserError(f"{args.name} is the name of an alias, which would hide this job. Choose another --name.")
    # Both name their runs after themselves.
    if kind and args.name and (other := (Study if kind is Comparison else Comparison)(workspace, args.name)).exists:
        raise UserError(f"{args.name} is the name of a {other.kind}. Choose another --name.")
    seeds = [] if getattr(args, "seeds", None) is None else [f"sweep.seeds={args.seeds}"]
    config = load_config(args.preset, args.config, [*args.overrides, *seeds], base, defaults)
    for override in args.overrides:
        if used and {override.partition(".")[0], override.partition("=")[0]}.isdisjoint(used):
            raise UserError(f"{override} would have no effect: this command takes only {' and '.join(used)} settings.")
    return workspace, config
