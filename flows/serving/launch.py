"""`card serve`: check what can be checked, start Ray Serve, and wait to be stopped."""

import signal
import threading
from pathlib import Path
from typing import Any

from card.language_model import LanguageModel
from flows import cluster
from flows.console import say
from flows.ports import LOOPBACK, require_free
from flows.workspace.locks import held


def serve_model(name: str, folder: Path, decode: dict[str, Any], port: int) -> None:
    require_free(port)
    LanguageModel(folder, "cpu", compile=False).settings(**decode)
    say("Starting Ray Serve. The first start on a machine also compiles the decoder.")
    with held(folder), cluster.connected(wanted_gpus=1):
        from flows.serving.deployment import deploy, withdraw

        deploy(name, folder, decode, port)
        stopped = threading.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: stopped.set())
        say(f"Serving the model {name} at http://{LOOPBACK}:{port}/v1. Ctrl-C stops it.")
        stopped.wait()
        withdraw()
