"""The HTTP routes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version as installed
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from card.objectives import OBJECTIVES
from flows.serving.answer import Answer
from flows.serving.catalog import Version
from flows.serving.errors import ApiError
from flows.serving.guard import OPEN_PATH, Access, Guard
from flows.serving.prompts import off_the_loop
from flows.serving.protocol import Body, Chat, Completion, Detokenize, Tokenize
from flows.serving.proxy import health_response
from flows.serving.service import Service

_SCHEMAS = "#/components/schemas/{model}"


def build_app(new_service: Callable[[], Service], access: Access) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service = app.state.service = new_service()
        try:
            await service.start()
            yield
        finally:
            service.close()

    app = FastAPI(title="cardlab", version=installed("cardlab"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, access=access)
    for kind in ApiError, HTTPException, Exception:
        app.add_exception_handler(kind, _refusal)
    bodies: dict[str, tuple[Callable[..., Any], type[Body]]] = {
        "/v1/completions": (completions, Completion),
        "/v1/chat/completions": (chat_completions, Chat),
        "/tokenize": (tokenize, Tokenize),
        "/detokenize": (detokenize, Detokenize),
    }
    for path, (handler, body) in bodies.items():
        app.post(path, openapi_extra=_documented(body))(handler)
    app.get("/v1/models")(models)
    app.get("/v1/models/{name:path}")(model)
    app.get("/tokenizer_info")(tokenizer_info)
    app.get("/metrics")(metrics)
    app.get(OPEN_PATH)(health)
    _, schemas = models_json_schema([(body, "validation") for _, body in bodies.values()], ref_template=_SCHEMAS)
    app.openapi().setdefault("components", {}).setdefault("schemas", {}).update(schemas["$defs"])
    return app


def _documented(body: type[Body]) -> dict[str, Any]:
    """Bodies are parsed by pydantic itself, which is stricter and faster than FastAPI, and needs no content type."""
    schema = {"$ref": _SCHEMAS.format(model=body.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


async def completions(request: Request) -> Response:
    return Answer(await _service(request), Completion, await request.body())


async def chat_completions(request: Request) -> Response:
    return Answer(await _service(request), Chat, await request.body())


async def models(service: Served) -> dict[str, Any]:
    return {"object": "list", "data": [await model(name, service) for name in service.catalog.versions]}


async def model(name: str, service: Served) -> dict[str, Any]:
    version, failure = service.catalog.version(name), service.catalog.failures.get(name)
    settings = version.settings({})
    return {
        "id": name,
        "object": "model",
        "created": version.created,
        "owned_by": "cardlab",
        "system_fingerprint": version.fingerprint(settings),
        "max_model_len": version.config.architecture.context,
        "objective": version.config.objective,
        "modes": OBJECTIVES[version.config.objective].modes,
        "infills": OBJECTIVES[version.config.objective].infills,
        "decode": settings.in_effect() | {key: getattr(settings, key) for key in settings.SAMPLING},
        "chat": version.tokenizer.chat_template is not None,
        "load_error": failure and f"The model {failure.folder.name} did not load. {failure.cause}",
    }


async def tokenize(request: Request, service: Served) -> Response:
    body = Tokenize.parse(await request.body())
    version = _tokenizer_of(service, body.model)
    tokenizer = version.tokenizer
    # lm-evaluation-harness asks for the end token's id in this way.
    if body.prompt in tokenizer.markers.roles.values() and not body.add_special_tokens:
        tokens = tokenizer.encode(body.prompt, specials=True)
    else:
        with service.admitted(1):
            tokens = await off_the_loop(lambda: tokenizer.encode(body.prompt), len(body.prompt))
        tokens = [tokenizer.start] * (body.add_special_tokens and tokenizer.markers.opens_prompts) + tokens
    return JSONResponse({"tokens": tokens, "count": len(tokens), "max_model_len": version.config.architecture.context})


async def detokenize(request: Request, service: Served) -> Response:
    body = Detokenize.parse(await request.body())
    tokenizer = _tokenizer_of(service, body.model).tokenizer
    if body.tokens and not 0 <= min(body.tokens) <= max(body.tokens) < tokenizer.vocab_size:
        raise ApiError(400, f"Each token must be from 0 to {tokenizer.vocab_size - 1}.", "tokens")
    return JSONResponse({"prompt": tokenizer.decode(body.tokens)})


async def tokenizer_info(service: Served, model: str | None = None) -> dict[str, Any]:
    version = _tokenizer_of(service, model)
    tokenizer = version.tokenizer
    roles = {role: tokenizer.markers.roles.get(role) for role in ("bos_token", "eos_token")}
    return roles | {"chat_template": tokenizer.chat_template}


async def metrics(service: Served) -> Response:
    return Response(await service.metrics_page(), media_type=CONTENT_TYPE_LATEST)


async def health(service: Served) -> Response:
    return health_response("ready" if service.catalog.ready else "restarting")


def _tokenizer_of(service: Service, name: str | None) -> Version:
    if name is not None:
        return service.catalog.version(name)
    first, *others = service.catalog.versions.values()
    if any(other.tokenizer.hash != first.tokenizer.hash for other in others):
        raise ApiError(400, "The served models have different tokenizers. Name one in `model`.", "model")
    return first


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}." + " Completions are at /v1/completions." * (error.status_code == 404)
        response = ApiError(error.status_code, message).response()
        response.headers.update(error.headers or {})
        return response
    return (error if isinstance(error, ApiError) else ApiError(500, "The replica's log has the cause.")).response()
