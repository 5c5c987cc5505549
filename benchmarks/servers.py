"""A server, started for the length of a benchmark."""

import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from flows.ports import LOOPBACK, url_of

CARD = [sys.executable, "-m", "flows.cli"]


@contextmanager
def running(command: list[str], health_path: str) -> Iterator[str]:
    """Yields its address, once it answers."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        address = url_of(LOOPBACK, port := probe.getsockname()[1])
    with subprocess.Popen([*command, "--port", str(port)], stdout=sys.stderr) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(address + health_path):
                    break
                time.sleep(0.2)
            yield address
        finally:
            server.terminate()


def endpoint(model: Path, *settings: str) -> AbstractContextManager[str]:
    """The model's name is its path."""
    return running([*CARD, "serve", str(model), *settings], "/health")
