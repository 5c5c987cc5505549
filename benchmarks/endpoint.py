"""`card serve`, started for the length of a benchmark."""

import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flows.ports import LOOPBACK, url_of


@contextmanager
def endpoint(model: Path, *settings: str) -> Iterator[str]:
    """Yields its address. The model's name is its path."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "flows.cli", "serve", str(model), "--port", str(port), *settings]
    with subprocess.Popen(command, stdout=sys.stderr) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"{url_of(LOOPBACK, port)}/health"):
                    break
                time.sleep(0.2)
            yield url_of(LOOPBACK, port)
        finally:
            server.terminate()
