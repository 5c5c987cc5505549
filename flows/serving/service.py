"""One replica's parts, and the tasks that keep them going."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from flows.serving import metrics
from flows.serving.board import Board, Post
from flows.serving.catalog import Catalog, Offer
from flows.serving.engine_link import EngineLink
from flows.serving.errors import overloaded
from flows.serving.messages import Setup

_POST_SECONDS, _KEPT_NOTICES = 1, 20
_log = logging.getLogger("ray.serve")


class Service:
    def __init__(self, offer: Offer, setup: Setup, board: Board, replica: str) -> None:
        self.settings, self._board, self._replica = setup.settings, board, replica
        self._notices: deque[tuple[float, str]] = deque(maxlen=_KEPT_NOTICES)
        self.link = EngineLink(setup, self._notify)
        self.catalog = Catalog(offer, self.link, self._notify)
        self.metrics = metrics.Metrics(self.catalog, self.link)
        self._tasks = [asyncio.create_task(self.link.watch()), asyncio.create_task(self._keep_posting())]
        self._choices = 0

    async def start(self) -> None:
        try:
            await self.catalog.start()
        finally:
            await self._post()
        self._tasks.append(asyncio.create_task(self.catalog.follow()))

    def check(self) -> None:
        """Raises whatever ended one of the tasks."""
        for task in self._tasks:
            if task.done():
                task.result()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.link.close()

    @contextmanager
    def admitted(self, choices: int) -> Iterator[None]:
        """A request with more choices than the queue holds is taken when it is alone."""
        if self._choices and self._choices + choices > self.settings.batch_size + self.settings.queue:
            raise overloaded()
        self._choices += choices
        try:
            yield
        finally:
            self._choices -= choices

    async def metrics_page(self) -> bytes:
        # Posting first keeps this replica's counters from falling when another answers the next scrape.
        await self._post()
        posts = await asyncio.to_thread(self._board.read)
        return metrics.page({replica: post.families for replica, post in posts.items()})

    def _notify(self, notice: str) -> None:
        _log.warning(notice)
        self._notices.append((time.time(), notice))

    async def _post(self) -> None:
        post = Post(time.time(), self.metrics.families(), list(self._notices))
        await asyncio.to_thread(self._board.post, self._replica, post)

    async def _keep_posting(self) -> None:
        while True:
            await asyncio.sleep(_POST_SECONDS)
            # Serving goes on while a cluster's head is away.
            with suppress(Exception):
                await self._post()
