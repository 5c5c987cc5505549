"""Errors in OpenAI's shape."""

import json
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

RETRY_SECONDS = 1
_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


@dataclass
class ApiError(Exception):
    status: int
    message: str
    param: str | None = None
    code: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ApiError, (self.status, self.message, self.param, self.code)

    @property
    def body(self) -> str:
        kind = _KINDS.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return json.dumps({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})

    @property
    def event(self) -> bytes:
        """Once a stream's status has gone out, this is what makes a client raise."""
        return f"data: {self.body}\n\n".encode()

    def response(self) -> Response:
        headers = {"retry-after": str(RETRY_SECONDS)} if self.status in (429, 503) else {}
        headers |= {"www-authenticate": "Bearer"} if self.status == 401 else {}
        return Response(self.body, self.status, headers, "application/json")


def too_late() -> ApiError:
    return ApiError(504, "The request passed its deadline, serve.timeout_seconds.", code="timeout")


def overloaded() -> ApiError:
    return ApiError(429, "The queue is full. Send the request again shortly.", code="queue_full")
