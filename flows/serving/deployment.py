"""The endpoint as a Ray Serve application. A Serve config file names `application` as its import path."""

from pathlib import Path
from typing import Any

import ray
from ray import serve
from ray.serve.config import BackpressureConfig

from card.errors import UserError
from card.settings import ServeSettings
from flows import cluster
from flows.config import load_config
from flows.serving.app import build_app
from flows.serving.board import Board
from flows.serving.catalog import Offer
from flows.serving.errors import RETRY_SECONDS
from flows.serving.guard import Access
from flows.serving.messages import Setup
from flows.serving.service import Service
from flows.workspace import Workspace
from flows.workspace.registry import BEST

QUIET = {"log_level": "WARNING", "enable_access_log": False}
# Room beyond a replica's own queue, so that it still answers /health and refuses the rest itself.
_SPARE_REQUESTS = 256
_RAM_SHARE = 0.5


class Endpoint:
    def __init__(self, offer: Offer, settings: ServeSettings, access: Access, threads: int, embedded: bool) -> None:
        if embedded:
            cluster.confine_serve_replica()
        # Unlike psutil, Ray knows a container's limit.
        from ray._common.utils import get_system_memory

        share = _RAM_SHARE / min(settings.most_replicas, max(1, _node_cpus() // threads))
        memory, decode = int(share * get_system_memory()), offer.decode
        setup = Setup(settings, decode.get("compile"), threads, memory, decode.get("precision"))
        context = serve.get_replica_context()
        self._app = build_app(lambda: Service(offer, setup, Board(context.app_name), context.replica_tag), access)

    def __serve_build_asgi_app__(self) -> Any:
        return self._app

    async def check_health(self) -> None:
        self._app.state.service.check()


def _node_cpus() -> int:
    own = ray.get_runtime_context().get_node_id()
    return next(int(node["Resources"].get("CPU", 1)) for node in ray.nodes() if node["NodeID"] == own)


def bound(offer: Offer, settings: ServeSettings, access: Access, embedded: bool) -> Any:
    cpus, gpus = cluster.Capacity.of_cluster().for_replica(settings)
    scaling: dict[str, Any] = {"num_replicas": settings.replicas}
    if settings.most_replicas > settings.replicas:
        counts = {"min_replicas": settings.replicas, "max_replicas": settings.most_replicas}
        pace = {"upscale_delay_s": 5, "look_back_period_s": 15}
        scaling = {"autoscaling_config": counts | pace | {"target_ongoing_requests": settings.target_requests}}
    capacity = settings.batch_size + settings.queue
    deployment = serve.deployment(
        serve.ingress()(Endpoint),
        **scaling,
        max_ongoing_requests=capacity + _SPARE_REQUESTS,
        # Requests wait in the proxy only while no replica is up.
        max_queued_requests=capacity + _SPARE_REQUESTS,
        backpressure_config=BackpressureConfig(status_code=429, retry_after_s=RETRY_SECONDS),
        ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.2,
        graceful_shutdown_timeout_s=settings.timeout_seconds + 5,
        logging_config=QUIET,
    )
    return deployment.bind(offer, settings, access, cpus, embedded)


def application(args: dict[str, Any]) -> Any:
    """`args` has `workspace`, and may have lists of `models` and of `settings` as `card serve` takes them."""
    models, overrides = args.get("models", [BEST]), args.get("settings", [])
    lists = all(isinstance(each, list) and all(isinstance(word, str) for word in each) for each in (models, overrides))
    if args.keys() - {"models", "settings"} != {"workspace"} or not lists or not models:
        raise UserError("args takes `workspace`, a list of `models`, and a list of `settings` as key=value.")
    config = load_config("demo", None, overrides)
    offer = Offer.of(Workspace.at(Path(args["workspace"])), models, config.given_in("decode"))
    return bound(offer, config.settings.serve, Access.from_environment(None), embedded=False)
