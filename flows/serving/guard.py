"""Who may call, and how much they may send. Every request passes here first."""

import asyncio
import hashlib
import hmac
import os
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flows.ports import is_loopback, names_loopback
from flows.serving.errors import ApiError

KEY_VARIABLE, OPEN_PATH = "CARD_API_KEY", "/health"
MAX_BODY_BYTES = 4 * 2**20
_BODY_SECONDS, _LINGER_SECONDS = 30, 2


@dataclass(frozen=True)
class Access:
    """The key travels to replicas only as its hash. `local` admits only callers on, and pages from, this machine."""

    key_hash: bytes | None
    local: bool

    @classmethod
    def from_environment(cls, host: str | None) -> Access:
        """Without a key it is local, whatever address Serve listens on."""
        key = os.fsencode(os.environ.get(KEY_VARIABLE, "").strip())
        return cls(hashlib.sha256(key).digest() if key else None, not key or (host is not None and is_loopback(host)))

    def check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if self.local and not is_loopback((scope.get("server") or [""])[0]):
            raise ApiError(403, f"This endpoint answers only on loopback. To open it, set {KEY_VARIABLE}.")
        # Otherwise a web page could reach this port, directly or through a DNS name that it controls.
        if self.local and not names_loopback(f"//{headers.get('host', '')}"):
            raise ApiError(400, "The Host header must name localhost or a loopback address.", code="invalid_host")
        if self.local and "origin" in headers and not names_loopback(headers["origin"]):
            raise ApiError(403, "Pages from other origins may not call this endpoint.")
        if self.key_hash and scope["path"].removeprefix(scope.get("root_path", "")) != OPEN_PATH:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            given = hashlib.sha256(key.strip().encode("latin-1")).digest()
            if scheme.lower() != "bearer" or not hmac.compare_digest(given, self.key_hash):
                raise ApiError(401, "Send the API key as `Authorization: Bearer KEY`.", code="invalid_api_key")


class Guard:
    """Hands on a request only when it is allowed, and its whole body has arrived."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        body = _Body(receive)
        try:
            self._access.check(scope)
            await body.read(int(Headers(scope=scope).get("content-length", 0)))
        except ApiError as error:
            return await body.refuse(error, send)
        return await self._app(scope, body.replay, send)


class _Body:
    def __init__(self, receive: Receive) -> None:
        self._receive, self._more = receive, True
        self._whole: Message | None = None

    async def read(self, declared: int) -> None:
        content = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while self._more and max(declared, len(content)) <= MAX_BODY_BYTES:
                    content += await self._next()
        except TimeoutError:
            raise ApiError(408, f"The body did not arrive within {_BODY_SECONDS} s.") from None
        if max(declared, len(content)) > MAX_BODY_BYTES:
            raise ApiError(413, f"The request is over the limit of {MAX_BODY_BYTES:,} bytes.", code="request_too_large")
        self._whole = {"type": "http.request", "body": bytes(content)}

    async def replay(self) -> Message:
        whole, self._whole = self._whole, None
        return whole or await self._receive()

    async def refuse(self, error: ApiError, send: Send) -> None:
        """Closing on a client that is still sending would reset the connection, and it would never see the answer."""
        response = error.response()
        await send({"type": "http.response.start", "status": error.status, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while self._more:
                    await self._next()
        await send({"type": "http.response.body"})

    async def _next(self) -> bytes:
        message = await self._receive()
        self._more = message.get("more_body", False)
        return bytes(message.get("body", b""))
