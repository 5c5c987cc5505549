"""Who may open the dashboard: with a password, whoever knows it; without, this machine alone."""

import asyncio
import base64
import hmac
import secrets
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flows.ports import names_loopback

PASSWORD_VARIABLE = "CARD_DASHBOARD_PASSWORD"
_HEALTH_PATH = "/_stcore/health"
_WRONG_GUESS_SECONDS, _MOST_WAITING = 0.5, 20


class Gate:
    """The browser asks for the password itself. A cookie then admits its WebSocket, which other sites cannot send."""

    def __init__(self, app: ASGIApp, password: str) -> None:
        self._app, self._password = app, password.encode(errors="surrogateescape")
        # Cookies ignore ports, so two dashboards on one machine need two names.
        self._cookie, self._token = f"cardlab_{secrets.token_hex(4)}", secrets.token_urlsafe(32)
        self._guessing, self._waiting = asyncio.Lock(), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers, status = MutableHeaders(scope=scope), 200
        if not self._password:
            status = 200 if names_loopback(f"//{headers.get('host', '')}") else 400
        elif scope["type"] == "http" and scope["path"].endswith(_HEALTH_PATH):
            return await PlainTextResponse("ok")(scope, receive, send)
        elif not hmac.compare_digest(
            HTTPConnection(scope).cookies.get(self._cookie, "").encode(), self._token.encode()
        ):
            status = await self._verdict(headers.get("authorization", "")) if scope["type"] == "http" else 401
            send = self._with_cookie(send, headers.get("x-forwarded-proto") == "https") if status == 200 else send
        if status != 200:
            return await _refuse(status, scope, receive, send)
        if self._password and (outside := headers.get("x-forwarded-host")):
            # Streamlit compares a WebSocket's origin with the host that the browser named.
            headers["host"] = outside.split(",")[0].strip()
        return await self._app(scope, receive, send)

    async def _verdict(self, authorization: str) -> int:
        """Guesses take turns and a wrong one holds up the next, so that guessing in parallel gains nothing."""
        scheme, _, encoded = authorization.partition(" ")
        if scheme.lower() != "basic":
            return 401
        if self._waiting >= _MOST_WAITING:
            return 429
        self._waiting += 1
        try:
            async with self._guessing:
                with suppress(ValueError):
                    if hmac.compare_digest(base64.b64decode(encoded).partition(b":")[2], self._password):
                        return 200
                await asyncio.sleep(_WRONG_GUESS_SECONDS)
                return 401
        finally:
            self._waiting -= 1

    def _with_cookie(self, send: Send, secure: bool) -> Send:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                cookie = f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Lax" + "; Secure" * secure
                MutableHeaders(scope=message).append("set-cookie", cookie)
            await send(message)

        return sending


async def _refuse(status: int, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close"})
    text, headers = {
        400: (f"Without {PASSWORD_VARIABLE}, the dashboard answers only as localhost.", {}),
        401: (
            "Give the dashboard's password, with any user name.",
            {"www-authenticate": 'Basic realm="cardlab", charset="UTF-8"'},
        ),
        429: ("Too many wrong passwords. Try again shortly.", {"retry-after": "10"}),
    }[status]
    return await PlainTextResponse(text, status, headers)(scope, receive, send)
