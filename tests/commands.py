"""Running `card`, in this process or in one of its own."""

import contextlib
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from ipaddress import ip_address

import psutil

from flows.cli.main import main
from flows.workspace import Workspace
from flows.workspace.studies import Study

CARD = [sys.executable, "-m", "flows.cli"]
SMOKE = ["--preset", "smoke"]
# A decoding trial's cost goes with the context, so studies that do not depend on it take a short one.
SHORT = [*SMOKE, "model.context=32", "train.batch_size=16"]
# A process started in the background inherits an ignored SIGINT.
AS_IN_A_TERMINAL = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
_OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def call(*words):
    """(exit status, standard output, standard error)"""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in words])
    return status, out.getvalue(), err.getvalue()


def result(*words):
    status, out, err = call(*words, "--json")
    assert status == 0, err
    return json.loads(out)


def dvc(workspace, *words):
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    return subprocess.run([sys.executable, "-m", "dvc", *map(str, words)], cwd=workspace, env=environment).returncode


def winner_of(workspace, study="first"):
    """The name of the run that trained the study's first checkpoint."""
    kept = Study(Workspace(workspace), study).kept
    return kept.runs[kept.checkpoints[0].role]


def can_isolate():
    tools = all(map(shutil.which, ["unshare", "ip", "strace"]))
    return tools and subprocess.run([*_OWN_NETWORK, "strace", "true"], capture_output=True).returncode == 0


def isolated(command, log=None, sends=True):
    """`command` on a network of its own that has only loopback, with its socket calls traced into any `log`.

    Tracing `sends` also finds datagrams without a connection, but slows processes that talk much.
    """
    calls = "trace=connect,bind,listen" + ",sendto,sendmsg,sendmmsg" * sends
    tracer = ["strace", "-f", "-yy", "--seccomp-bpf", "-s0", "-e", calls, "-o", log] if log else []
    return [*_OWN_NETWORK, *map(str, (*tracer, *command))]


def beyond_loopback(log):
    """The traced calls that reach for, or listen on, another address."""
    found, addressed = [], 0
    for line in log.read_text().splitlines():
        for address in map(ip_address, re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line)):
            addressed += 1
            if not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
                found.append(line)
    assert addressed, "nothing was traced"
    return found


def is_titled(process, words):
    with contextlib.suppress(psutil.Error):
        return words in " ".join(process.cmdline())
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(look, seconds=120):
    """The first true thing that `look` returns. The limit only keeps a fault from hanging the tests."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def fetch(url, body=None, **headers):
    """(status, headers, body) of a GET, or of a POST if there is a `body`; status None if nothing listens."""
    content = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, content, headers), timeout=120) as reply:
            return reply.status, reply.headers, reply.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.headers, refusal.read()
    except (urllib.error.URLError, ConnectionError):
        return None, {}, b""


@contextlib.contextmanager
def serving(words, health_path, **options):
    """Yields (address, process) of a `card` server once it is ready, and stops it afterwards."""
    port = free_port()
    process = subprocess.Popen([*CARD, *map(str, words), "--port", str(port)], **options)
    process.health_replies = []

    def ready():
        assert process.poll() is None
        status, _, body = fetch(f"http://127.0.0.1:{port}{health_path}")
        process.health_replies.append((status, body))
        return status == 200

    try:
        eventually(ready, 300)
        yield f"http://127.0.0.1:{port}", process
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(60)
