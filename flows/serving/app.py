"""The HTTP routes, as a plain ASGI application."""

import json
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware

from card.decoding.sequence import Sequence
from card.errors import UserError
from card.language_model import LanguageModel
from card.settings import DecodeSettings
from flows.ports import LOOPBACK_NAMES
from flows.serving.engine_thread import EngineThread, Piece
from flows.serving.protocol import MAX_BODY_BYTES, CompletionRequest, error_body


def build_app(name: str, model: LanguageModel, decode: dict[str, Any]) -> FastAPI:
    """Serves `model` as `name`. `decode` overrides the model's own settings, and a request overrides both."""
    app = FastAPI(title="cardlab", docs_url=None, redoc_url=None, openapi_url=None)
    # Otherwise a web page could reach this port through a DNS name that it controls.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK_NAMES)
    for kind in UserError, ValidationError, HTTPException:
        app.add_exception_handler(kind, _refusal)
    engine, started = EngineThread(model.engine), int(time.time())
    defaults = {"temperature": 1.0} | decode

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ready"}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": name, "object": "model", "created": started, "owned_by": "cardlab"}]}

    @app.post("/v1/completions")
    async def completions(request: Request) -> Response:
        body = CompletionRequest.model_validate_json(await _body(request))
        if body.model != name:
            message = f"The model {body.model!r} is not served here. Use {name!r}."
            return JSONResponse(error_body(message, "model", "model_not_found"), 404)
        sequences = [
            model.sequence(
                prompt, body.max_tokens, body.stop, **defaults | DecodeSettings.with_needs(body.decode(sample))
            )
            for prompt in body.prompts
            for sample in range(body.n)
        ]
        head = {
            "id": f"cmpl-{uuid.uuid4().hex}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": name,
        }
        pieces = engine.decode(sequences, body.stream)
        if body.stream:
            return StreamingResponse(_events(head, pieces, sequences, body), media_type="text/event-stream")
        whole = sorted([piece async for piece in pieces], key=lambda piece: piece.index)
        return JSONResponse(head | {"choices": [*map(_choice, whole)], "usage": _usage(sequences, body.n)})

    return app


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The request is over the limit of {MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


async def _events(
    head: dict[str, Any], pieces: AsyncGenerator[Piece, None], sequences: list[Sequence], body: CompletionRequest
) -> AsyncIterator[str]:
    try:
        async with aclosing(pieces):
            async for piece in pieces:
                yield _event(head | {"choices": [_choice(piece)]})
    except Exception:
        # The status line has gone out; an error event is what makes a client raise.
        yield _event(error_body("Decoding failed.", kind="server_error"))
        raise
    if body.stream_options.include_usage:
        yield _event(head | {"choices": [], "usage": _usage(sequences, body.n)})
    yield "data: [DONE]\n\n"


def _event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _choice(piece: Piece) -> dict[str, Any]:
    return {"index": piece.index, "text": piece.text, "logprobs": None, "finish_reason": piece.finish_reason}


def _usage(sequences: list[Sequence], samples: int) -> dict[str, int]:
    prompt = sum(len(sequence.request.prompt) for sequence in sequences[::samples])
    made, forwards = sum(len(each.generated) for each in sequences), sum(each.forwards for each in sequences)
    return {"prompt_tokens": prompt, "completion_tokens": made, "total_tokens": prompt + made, "forwards": forwards}


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = error.detail + ". Completions are at /v1/completions." * (error.status_code == 404)
        return JSONResponse(error_body(message), error.status_code, error.headers)
    if not isinstance(error, ValidationError):
        return JSONResponse(error_body(str(error)), 400)
    first = error.errors()[0]
    param = str(first["loc"][0]) if first["loc"] else None
    cause = (
        "This field is not supported"
        if first["type"] == "extra_forbidden"
        else first["msg"].removeprefix("Value error, ")
    )
    return JSONResponse(error_body(f"{param or 'body'}: {cause}.", param), 400)
