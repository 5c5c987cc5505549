"""Where each replica posts its figures and notices, for the others' /metrics and for `card serve` to print."""

import pickle
import time
from dataclasses import dataclass

from prometheus_client import Metric
from ray.experimental import internal_kv

_STALE_SECONDS = 10


@dataclass(frozen=True)
class Post:
    """Each of the latest `notices` has its Unix time."""

    time: float
    families: list[Metric]
    notices: list[tuple[float, str]]


@dataclass(frozen=True)
class Board:
    """It lies in Ray's own key-value store, and so needs no process."""

    application: str

    def post(self, replica: str, post: Post) -> None:
        internal_kv._internal_kv_put(replica, pickle.dumps(post), namespace=self._namespace)

    def read(self) -> dict[str, Post]:
        """By replica. The posts of those that have gone are removed."""
        posts = {}
        for key in internal_kv._internal_kv_list("", namespace=self._namespace):
            if stored := internal_kv._internal_kv_get(key, namespace=self._namespace):
                if (post := pickle.loads(stored)).time > time.time() - _STALE_SECONDS:
                    posts[key.decode()] = post
                else:
                    internal_kv._internal_kv_del(key, namespace=self._namespace)
        return posts

    @property
    def _namespace(self) -> str:
        return f"cardlab-serve-{self.application}"
