"""The one place where Ray starts. Embedded, it listens on loopback only and calls nothing."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

from card.errors import UserError
from card.settings import ServeSettings, SweepSettings
from flows import gpus, janitor
from flows.ports import LOOPBACK

_OBJECT_STORE_BYTES = 200 * 2**20
_DRIVER_BYTES = 2**20
_MOST_REPLICA_CPUS = 8


def is_embedded() -> bool:
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


def configure() -> None:
    """Ray reads these as it is imported, and its workers inherit them."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
    os.environ.update(RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.1", TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")
    # Tune would take Ctrl-C for the end of the search, and the study would go on to its next stage.
    os.environ.update(TUNE_DISABLE_SIGINT_HANDLER="1")
    # Tune's newer reporter prints failed trials whatever its verbosity.
    os.environ.update(RAY_AIR_NEW_OUTPUT="0")
    # Ray would answer an ordinary SIGTERM with a stack trace.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    # Threads that spin for long make two trainings on the same cores thirty times slower, not twice.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    if is_embedded():
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token")
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        # One process fewer for each training: nothing preempts a private Ray.
        os.environ.update(RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0")
        # Ray's own actors then start with our setting of the collector too.
        os.environ.update(RAY_preload_python_modules="flows")
        # Without a token of ours, Ray would write one into the user's home.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def connected(wanted_gpus: int | None = None) -> Iterator[None]:
    """Join `RAY_ADDRESS`, or run a private Ray for the length of the block. Import Ray only inside it.

    A private Ray gets `wanted_gpus`, or by default the GPUs that no other command has.
    """
    configure()
    import ray
    from ray._private import node, ray_constants, services

    if ray.is_initialized():
        yield
        return
    quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
    with ExitStack() as stack:
        try:
            if not is_embedded():
                try:
                    ray.init(**quiet)
                except ConnectionError as error:
                    raise UserError(
                        f"No Ray cluster answers at RAY_ADDRESS: {error} Start it, or unset RAY_ADDRESS."
                    ) from None
            elif ray_constants.ENABLE_RAY_CLUSTER:
                raise RuntimeError(
                    "Ray was imported before flows.cluster.configure(), and would listen on the network."
                )
            else:
                folder = stack.enter_context(janitor.scratch_folder())
                stack.enter_context(gpus.visible_to_ray(wanted_gpus))
                with (
                    # Even with its dashboard off, the API server probes cloud metadata addresses.
                    patch.object(node.Node, "start_api_server"),
                    # One machine needs no autoscaler, and no log is forwarded. Each would cost a second.
                    patch.object(node.Node, "start_monitor"),
                    patch.object(node.Node, "start_log_monitor"),
                    # A SIGTERM for the command's process group must leave Ray time for a checkpoint.
                    patch.object(services, "ConsolePopen", partial(services.ConsolePopen, start_new_session=True)),
                    patch.dict(os.environ, janitor.marking(folder)),
                ):
                    ray.init(
                        "local",
                        include_dashboard=False,
                        object_store_memory=_OBJECT_STORE_BYTES,
                        _temp_dir=folder,
                        **quiet,
                    )
            yield
        finally:
            ray.shutdown()


@contextmanager
def actor(kind: type, resources: dict[str, float], *arguments: object) -> Iterator[Any]:
    """A `kind` that holds a trial's resources."""
    import ray

    asked = {"num_cpus": resources.get("CPU", 0), "num_gpus": resources.get("GPU", 0)}
    handle: Any = ray.remote(kind).options(**asked).remote(*arguments)
    try:
        with plain_refusals():
            yield handle
    finally:
        ray.kill(handle)


@contextmanager
def plain_refusals() -> Iterator[None]:
    """What a task or an actor refuses is refused here, without Ray's traceback."""
    import ray

    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def confine_serve_replica() -> None:
    """Call while a replica is constructed: the gRPC port that it opens next would bind every interface."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: bind(server, address.replace("[::]", LOOPBACK))


@dataclass(frozen=True)
class Capacity:
    """The cluster's GPUs, and the CPUs of each node that has any."""

    gpus: int
    node_cpus: list[int]

    @classmethod
    def of_cluster(cls) -> Capacity:
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        return cls(sum(int(node.get("GPU", 0)) for node in nodes), cpus)

    @classmethod
    def of_machine(cls) -> Capacity:
        """At most what an embedded Ray will have."""
        return cls(gpus.count(), [os.cpu_count() or 1])

    def for_each(self, workers: int) -> dict[str, float]:
        """The resources of one of `workers`: a GPU if there are any, otherwise as many cores as all can have."""
        kind, available = ("GPUs", self.gpus) if self.gpus else ("CPUs", sum(self.node_cpus))
        if workers > available:
            raise UserError(f"train.workers is {workers}, but there are {available} {kind}. Ask for fewer.")
        if self.gpus:
            return {"GPU": 1}
        return {"CPU": self._cores_for_each(workers)}

    def for_replica(self, serve: ServeSettings) -> tuple[int, float]:
        """Its cores and its share of a GPU. A cluster that grows by itself need only hold the fewest replicas."""
        count = serve.most_replicas if is_embedded() else serve.replicas
        cpus = serve.cpus or min(self._cores_for_each(serve.most_replicas), _MOST_REPLICA_CPUS)
        share = min(self.gpus, 1) if serve.gpus is None else serve.gpus
        if sum(each // cpus for each in self.node_cpus) < count:
            raise UserError(f"{count} replica(s) of {cpus} core(s) do not fit in {sum(self.node_cpus)}. Ask for fewer.")
        if share and self.gpus * int(1 / share) < count:
            raise UserError(f"{count} replica(s) of {share:g} GPU do not fit in {self.gpus}. Lower serve.gpus.")
        return cpus, share

    def _cores_for_each(self, count: int) -> int:
        sizes = range(1, max(self.node_cpus, default=0) + 1)
        return max((size for size in sizes if sum(cpus // size for cpus in self.node_cpus) >= count), default=1)

    def for_trials(self, sweep: SweepSettings, workers: int) -> tuple[dict[str, float], int | None]:
        """The resources of one trial, and how many trials may run at once if Ray cannot tell."""
        self.for_each(workers)
        if sweep.trial_gpus and not self.gpus:
            raise UserError(f"sweep.trial_gpus is {sweep.trial_gpus}, but there is no GPU. Leave it out.")
        if (sweep.trial_cpus or 0) > (most := max(self.node_cpus, default=0)):
            raise UserError(f"sweep.trial_cpus is {sweep.trial_cpus}, but no node has over {most} CPUs. Ask for fewer.")
        if workers > 1:
            # Such a trial only drives Ray Train. If it held a core, its own workers could wait for ever.
            return {"memory": _DRIVER_BYTES}, max(1, self.gpus // workers)
        return {"GPU": sweep.trial_gpus or 1} if self.gpus else {"CPU": sweep.trial_cpus or min(self.node_cpus)}, None
