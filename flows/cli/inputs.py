"""From parsed arguments to the workspace and the settings."""

from argparse import Namespace

from card.settings import Settings
from flows.config import Config, load_config
from flows.workspace import Workspace, checked_name


def inputs(args: Namespace, base: Settings | None = None) -> tuple[Workspace, Config]:
    if getattr(args, "name", None) is not None:
        checked_name(args.name)
    seeds = [] if getattr(args, "seeds", None) is None else [f"sweep.seeds={args.seeds}"]
    return Workspace.at(args.workspace), load_config(args.preset, args.config, [*args.overrides, *seeds], base)
