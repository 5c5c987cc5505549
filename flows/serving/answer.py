"""Answering one completion or chat request, whole or as server-sent events."""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from card.errors import UserError
from flows.serving.choices import Choice, merged
from flows.serving.engine_link import Updates
from flows.serving.errors import ApiError, too_late
from flows.serving.messages import Update
from flows.serving.prompts import off_the_loop, prompts_of, requests_of
from flows.serving.protocol import Chat, Completion
from flows.serving.service import Service

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_CLIENT_LEFT = 499


class Answer(Response):
    """The work happens while it is sent, so that it stops when the client leaves."""

    def __init__(self, service: Service, kind: type[Completion | Chat], content: bytes) -> None:
        super().__init__()
        self._service, self._kind, self._content = service, kind, content
        self._arrived, self._model, self._streaming = time.monotonic(), "", False
        self._head: dict[str, Any] = {}
        self._choices: list[Choice] = []
        self._usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0, "forwards": 0}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, seconds = _CLIENT_LEFT, self._service.settings.timeout_seconds
        try:
            try:
                async with asyncio.timeout(seconds):
                    await self._answer(scope, receive, send)
                status = 200
            except UserError as error:
                raise ApiError(400, str(error)) from None
            except TimeoutError:
                raise too_late() from None
        except ApiError as error:
            status = error.status
            if not self._streaming:
                raise
            # The body is left unended, so that even a client that ignores the event sees a broken stream.
            await send(_chunk(error.event))
        finally:
            self._service.metrics.answered(self._model, status, time.monotonic() - self._arrived)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, size = self._service, len(self._content)
        body = self._kind.parse(self._content)
        version = service.catalog.version(body.model)
        self._model, chat = body.model, isinstance(body, Chat)
        with ExitStack() as stack:
            stack.enter_context(service.admitted(body.n * (len(body.prompts) if isinstance(body, Completion) else 1)))
            prompts = await off_the_loop(lambda: prompts_of(body, version), size)
            requests = requests_of(body, prompts, version)
            self._choices = [Choice(body, prompt, version.tokenizer) for prompt in prompts for _ in range(body.n)]
            self._usage["prompt_tokens"] = self._usage["total_tokens"] = sum(
                len(each.tokens + each.suffix) for each in prompts
            )
            self._head = {
                "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
                "object": "chat.completion" + ".chunk" * body.stream if chat else "text_completion",
                "created": int(time.time()),
                "model": body.model,
                "system_fingerprint": version.fingerprint(requests[0].settings),
            }
            updates = stack.enter_context(service.link.job(version.source, requests, body.stream))
            if body.stream:
                await self._stream(updates, body.stream_options.include_usage, send)
                return
            parts: dict[int, list[Update]] = defaultdict(list)
            async for some in self._counted(updates):
                for update in some:
                    parts[update.index].append(update)
        whole = [merged(parts[index]) for index in sorted(parts)]
        notes = sum(len(each.notes) + len(each.prompt_notes or ()) for each in whole)
        content = await off_the_loop(lambda: self._json(whole, usage=self._usage), notes)
        await Response(content, media_type="application/json")(scope, receive, send)

    async def _stream(self, updates: Updates, include_usage: bool, send: Send) -> None:
        """The status waits for the first token, so that whatever fails before it has a status of its own."""
        usage = {"usage": None} if include_usage else {}
        async for some in self._counted(updates):
            events = [self._json([update], **usage) for update in some]
            if not updates.unfinished:
                events += [*[self._json([], usage=self._usage)] * include_usage, b"[DONE]"]
            if not self._streaming:
                self._streaming = True
                await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            await send(_chunk(b"".join(b"data: %b\n\n" % event for event in events), more=updates.unfinished > 0))

    async def _counted(self, updates: Updates) -> AsyncIterator[list[Update]]:
        metrics, first = self._service.metrics, True
        async for some in updates:
            if first:
                metrics.began(self._model, self._usage["prompt_tokens"], time.monotonic() - self._arrived)
            tokens, forwards, first = sum(each.tokens for each in some), sum(each.forwards for each in some), False
            metrics.made(self._model, tokens, forwards)
            for key, count in ("completion_tokens", tokens), ("total_tokens", tokens), ("forwards", forwards):
                self._usage[key] += count
            yield some

    def _json(self, updates: list[Update], **more: Any) -> bytes:
        return to_json(self._head | {"choices": [self._choices[each.index].render(each) for each in updates]} | more)


def _chunk(data: bytes, more: bool = True) -> dict[str, Any]:
    return {"type": "http.response.body", "body": data, "more_body": more}
