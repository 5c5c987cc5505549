"""Middleware for Serve's own proxy, which answers when no replica does. Serve loads it by `ENVIRONMENT`."""

import asyncio
import os
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flows.serving.errors import RETRY_SECONDS, ApiError, overloaded, too_late
from flows.serving.guard import OPEN_PATH, Access, Guard

HOST_VARIABLE = "CARD_SERVE_HOST"
ENVIRONMENT = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.middlewares"}
_HEALTH_SECONDS, _ATTEMPTS = 2, 3
_BROKEN = ApiError(503, "The replica was lost. Send the request again.", code="replica_lost")


def middlewares() -> list[Middleware]:
    """Guarded here too, a refused request takes no place in a queue, and Serve's own routes need the key."""
    return [Middleware(Guard, Access.from_environment(os.environ.get(HOST_VARIABLE))), Middleware(Understudy)]


def health_response(status: str) -> Response:
    ready = status == "ready"
    return JSONResponse({"status": status}, 200 if ready else 503, {} if ready else {"retry-after": str(RETRY_SECONDS)})


class Understudy:
    """Puts Serve's plain-text refusals, and its silence when a replica dies, into the endpoint's own terms.

    It stands behind the guard, so a request's first message holds its whole body.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._was_ready = app, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith("/-/"):
            return await self._app(scope, receive, send)
        body, health = await receive(), scope["path"] == OPEN_PATH
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEALTH_SECONDS if health else None):
                # A request changes nothing, so one that a replica took with it unanswered goes to another.
                for _ in range(_ATTEMPTS):
                    await self._app(dict(scope), (relay := _Relay(body, receive, send)).receive, relay.send)
                    if relay.status or relay.client_left:
                        break
        if relay.passed:
            self._was_ready = True
            if relay.open_stream:
                await send({"type": "http.response.body", "body": _BROKEN.event, "more_body": True})
            return None
        # Serve answers 404 while the application has no route.
        state = "starting" if not self._was_ready else "draining" if relay.status == 404 else "restarting"
        if health:
            return await health_response("overloaded" if relay.status == 429 else state)(scope, receive, send)
        error = {429: overloaded(), 408: too_late()}.get(relay.status or 0, _BROKEN)
        if relay.status in (404, 503):
            error = ApiError(503, f"The endpoint is {state}.", code=state)
        return await error.response()(scope, receive, send)


class _Relay:
    """Passes a replica's response on, and holds back one that Serve made itself."""

    def __init__(self, body: Message, receive: Receive, send: Send) -> None:
        self._unread, self._receive, self._send = [body], receive, send
        self.passed = self.open_stream = self.client_left = False
        self.status: int | None = None

    async def receive(self) -> Message:
        message = self._unread.pop() if self._unread else await self._receive()
        self.client_left = message["type"] == "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, kind = message["status"], Headers(raw=message["headers"]).get("content-type", "")
            self.passed = message["status"] < 400 or kind == "application/json"
            self.open_stream = kind == "text/event-stream"
        elif not message.get("more_body") or message["body"].startswith(b'data: {"error"'):
            self.open_stream = False
        if self.passed:
            await self._send(message)
