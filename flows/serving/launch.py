"""`card serve`: check what can be checked, start Ray Serve, and pass on its notices until told to stop."""

import logging
import math
import os
import signal
import threading
import time
from typing import Any

from card import hardware
from card.errors import UserError
from card.language_model import check_model
from card.models.precision import require_kernel
from card.settings import ServeSettings
from flows import cluster
from flows.console import say
from flows.ports import is_loopback, require_free, url_of
from flows.serving import proxy
from flows.serving.catalog import Offer
from flows.serving.guard import KEY_VARIABLE, Access
from flows.workspace import Workspace
from flows.workspace.registry import Registry

_APPLICATION, _POLL_SECONDS = "cardlab", 0.5
# A replica does no blocking work on its loop, so Serve's extra threads would only add hand-overs.
_ONE_LOOP = {"RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0", "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0"}


def serve_models(
    workspace: Workspace, names: list[str], decode: dict[str, Any], settings: ServeSettings, host: str, port: int
) -> None:
    access, embedded = Access.from_environment(host), cluster.is_embedded()
    if not is_loopback(host) and not access.key_hash:
        raise UserError(f"--host {host} is open to other machines, so it needs an API key. Set {KEY_VARIABLE}.")
    for name in names:
        check_model(Registry(workspace).resolve(name), decode)
    if embedded:
        require_kernel(decode.get("precision", "auto"), hardware.default_device())
        require_free(port, host)
        cluster.Capacity.of_machine().for_replica(settings)
        os.environ.update(proxy.ENVIRONMENT | _ONE_LOOP | {proxy.HOST_VARIABLE: host})
    say("Starting Ray Serve. The first start on a machine may also compile the decoder.")
    with cluster.connected(wanted_gpus=math.ceil(settings.most_replicas * (settings.gpus or 1))):
        from ray import serve

        from flows.serving.deployment import QUIET, bound

        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
        options = {"host": host, "port": port, "request_timeout_s": settings.timeout_seconds + 5}
        serve.start(http_options=options, proxy_location="HeadOnly", logging_config=QUIET)
        notices, stopped = _Notices(), threading.Event()
        # Requests are taken a moment before `serve.run` returns, and those must be finished too.
        signal.signal(signal.SIGTERM, lambda *_: _stop(stopped))
        try:
            serve.run(
                bound(Offer.of(workspace, names, decode, embedded), settings, access, embedded), name=_APPLICATION
            )
            signal.signal(signal.SIGINT, lambda *_: _stop(stopped))
            say(f"Serving {', '.join(names)} at {url_of(host, port)}/v1. Ctrl-C stops it.")
            while not stopped.wait(_POLL_SECONDS):
                notices.show()
            say("Finishing the requests under way. Ctrl-C again abandons them.")
        except RuntimeError as error:
            causes = notices.fresh() or str(error).strip().splitlines()
            raise UserError(f"The endpoint did not start. {causes[-1]}") from None
        finally:
            # On a shared cluster, other applications stay.
            serve.delete(_APPLICATION, _blocking=False)
        while _APPLICATION in serve.status().applications:
            time.sleep(_POLL_SECONDS / 5)


def _stop(stopped: threading.Event) -> None:
    stopped.set()
    signal.signal(signal.SIGINT, signal.default_int_handler)


class _Notices:
    def __init__(self) -> None:
        self._seen: set[tuple[float, str]] = set()

    def fresh(self) -> list[str]:
        from flows.serving.board import Board

        posted = {notice for post in Board(_APPLICATION).read().values() for notice in post.notices}
        fresh, self._seen = sorted(posted - self._seen), posted
        return list(dict.fromkeys(text for _, text in fresh))

    def show(self) -> None:
        for text in self.fresh():
            say(text)
