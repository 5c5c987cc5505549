"""`card serve` and `card dashboard`. Both run until they are stopped."""

from argparse import Namespace

from flows.cli.inputs import inputs
from flows.cli.report import Report
from flows.workspace import Workspace
from flows.workspace.registry import BEST


def serve(args: Namespace) -> Report:
    workspace, config = inputs(args, used=("decode", "serve"))
    from flows.serving.launch import serve_models

    names = list(dict.fromkeys(args.models or [BEST]))
    serve_models(workspace, names, config.given_in("decode"), config.settings.serve, args.host, args.port)
    return Report({}, "Stopped.")


def dashboard(args: Namespace) -> Report:
    from flows.dashboard import show_dashboard

    show_dashboard(Workspace.at(args.workspace), args.host, args.port, args.base_path, args.endpoint)
    return Report({}, "Stopped.")
