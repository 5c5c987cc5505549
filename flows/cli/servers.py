"""`card serve` and `card dashboard`. Both run until they are stopped."""

from argparse import Namespace

from flows.cli.inputs import inputs
from flows.cli.report import Report
from flows.dashboard import show_dashboard
from flows.workspace import Workspace
from flows.workspace.registry import Registry


def serve(args: Namespace) -> Report:
    from flows.serving.launch import serve_model

    workspace, config = inputs(args, used=("decode",))
    serve_model(args.model, Registry(workspace).resolve(args.model), config.given_in("decode"), args.port)
    return Report({}, "Stopped.")


def dashboard(args: Namespace) -> Report:
    show_dashboard(Workspace.at(args.workspace), args.port)
    return Report({}, "Stopped.")
