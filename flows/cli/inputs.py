"""From parsed arguments to the workspace and the settings."""

from argparse import Namespace

from flows.config import Config, load_config
from flows.workspace import Workspace, checked_name


def inputs(args: Namespace) -> tuple[Workspace, Config]:
    if getattr(args, "name", None) is not None:
        checked_name(args.name)
    trials = [] if getattr(args, "trials", None) is None else [f"sweep.trials={args.trials}"]
    return Workspace.at(args.workspace), load_config(args.preset, args.config, [*args.overrides, *trials])
