"""Preparation's tasks, on the cluster at RAY_ADDRESS."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from card.data.pools import Pool, Tasks, in_order
from flows import cluster


class RayPool(Pool):
    def map[T](self, function: Callable[..., T], tasks: Tasks, count: int) -> Iterator[T]:
        if count <= 1:
            yield from super().map(function, tasks, count)
            return
        with cluster.connected(), cluster.plain_refusals():
            import ray

            remote = ray.remote(num_cpus=1)(_on_one_core)
            cores = sum(cluster.Capacity.of_cluster().node_cpus)
            futures = (remote.options(name="card prepare").remote(function, *task).future() for task in tasks)
            yield from in_order(futures, 2 * cores)


def _on_one_core[T](function: Callable[..., T], *arguments: Any) -> T:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    return function(*arguments)
