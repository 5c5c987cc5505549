"""The application as a Ray Serve deployment."""

from pathlib import Path
from typing import Any

from ray import serve

from card.decoding.engine import MAX_BATCH
from card.language_model import LanguageModel
from flows import cluster
from flows.ports import LOOPBACK
from flows.serving.app import build_app

_APPLICATION = "cardlab"
_QUEUED_REQUESTS = 1024


class Endpoint:
    def __init__(self, name: str, folder: Path, decode: dict[str, Any], embedded: bool) -> None:
        if embedded:
            cluster.confine_serve_replica()
        model = LanguageModel(folder, compile=decode.get("compile"))
        model.engine.kernels.compile()
        model.generate(max_tokens=16, **decode)
        self._app = build_app(name, model, decode)

    def __serve_build_asgi_app__(self) -> Any:
        return self._app


def deploy(name: str, folder: Path, decode: dict[str, Any], port: int) -> None:
    """Returns when the endpoint answers."""
    gpus = 1 if cluster.Capacity.of_cluster().gpus else 0
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    serve.start(http_options={"host": LOOPBACK, "port": port}, proxy_location="HeadOnly", logging_config=quiet)
    deployment = serve.deployment(
        serve.ingress()(Endpoint),
        max_ongoing_requests=2 * MAX_BATCH,
        max_queued_requests=_QUEUED_REQUESTS,
        ray_actor_options={"num_cpus": 1, "num_gpus": gpus},
        logging_config=quiet,
    )
    serve.run(deployment.bind(name, folder, decode, cluster.is_embedded()), name=_APPLICATION)


def withdraw() -> None:
    """Let requests under way finish. On a shared cluster, other applications stay."""
    serve.delete(_APPLICATION)
