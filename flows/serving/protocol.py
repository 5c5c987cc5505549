"""Requests, as OpenAI's API shapes them. A field that would change the result and is not implemented is refused."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from card.decoding.request import MAX_STOP_CHARACTERS, MAX_STOPS
from card.settings import DecodeSettings
from flows.serving.errors import ApiError

MAX_CHOICES, MAX_ALTERNATIVES = 128, 20
# For one choice, and for the prompts and completions of a whole request.
MAX_TOKENS, MAX_REQUEST_TOKENS = 2**17, 2**18
_DECODE_FIELDS = {"temperature", "top_p", "top_k", "seed", "mode", "threshold", "block_size", "max_steps"}
_Length = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
_Alternatives = Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)]
_Zero = Annotated[float, Field(ge=0, le=0)]
_Stop = Annotated[str, Field(min_length=1, max_length=MAX_STOP_CHARACTERS)]
# Otherwise a long list of the wrong kind would give an error for each of its items.
_AT_ONCE = Field(fail_fast=True)
_Tokens = Annotated[list[int], _AT_ONCE]
_SHAPES = {
    "prompt": "must be a string, a list of strings, a list of token ids, or a list of such lists",
    "stop": f"must be a string or a list of up to {MAX_STOPS}, each of 1 to {MAX_STOP_CHARACTERS} characters",
    "messages": "must be a list of objects with a role (system, developer, user or assistant) and text as content",
}


def _setting(name: str) -> Any:
    """A field with the limits of the `decode` setting of that name."""
    known = DecodeSettings.__dataclass_fields__[name].metadata
    return Field(None, ge=known["allowed"].least, le=known["allowed"].most, description=known["meaning"])


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, body: Any) -> Any:
        return {key: value for key, value in body.items() if value is not None} if isinstance(body, dict) else body

    @classmethod
    def parse(cls, content: bytes) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
        param = str(first["loc"][0])[:100] if first["loc"] else None
        if param in _SHAPES and param in cls.model_fields and cls is not Tokenize:
            raise ApiError(400, f"{param} {_SHAPES[param]}.", param)
        path = ".".join(map(str, first["loc"]))[:100] or "The body"
        if first["type"] == "extra_forbidden" or (param in cls.model_fields and cls.model_fields[param].deprecated):
            alike = get_close_matches(path, cls.model_fields.keys() - {path}, n=1, cutoff=0.85)
            advice = f"Did you mean {alike[0]}?" if alike else "Leave it out."
            raise ApiError(400, f"{path} is not supported. {advice}", param, "unsupported_parameter")
        raise ApiError(400, f"{path}: {first['msg'].removeprefix('Value error, ')}.", param)


def _idle(default: Any, **limits: Any) -> Any:
    """Not implemented, and so accepted only at a value that changes nothing."""
    return Field(default, deprecated="Not supported", **limits)


class StreamOptions(Body):
    include_usage: bool = False
    include_obfuscation: bool = False


class Generation(Body):
    """What completions and chat completions share."""

    model: str
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    stop: _Stop | Annotated[list[_Stop], Field(max_length=MAX_STOPS), _AT_ONCE] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str = ""
    temperature: float | None = _setting("temperature")
    top_p: float | None = _setting("top_p")
    seed: int | None = _setting("seed")
    frequency_penalty: _Zero = _idle(0)
    presence_penalty: _Zero = _idle(0)
    logit_bias: dict[str, _Zero] = _idle({})
    # Beyond OpenAI's fields.
    top_k: int | None = _setting("top_k")
    mode: Literal["exact", "single", "threshold", "ancestral"] | None = None
    threshold: float | None = _setting("threshold")
    block_size: int | None = _setting("block_size")
    max_steps: int | None = _setting("max_steps")
    token_forwards: bool = Field(False, description="Tell which forward pass made each token")

    @model_validator(mode="after")
    def _has_effect(self) -> Self:
        if self.mode not in (None, "threshold") and {self.threshold, self.block_size, self.max_steps} != {None}:
            raise ValueError(f"threshold, block_size and max_steps have no effect in {self.mode} mode")
        return self

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)

    @property
    def decode(self) -> dict[str, Any]:
        return DecodeSettings.with_needs(self.model_dump(include=_DECODE_FIELDS, exclude_none=True))


class Completion(Generation):
    prompt: str | Annotated[list[str], _AT_ONCE] | _Tokens | Annotated[list[_Tokens], _AT_ONCE] = ""
    max_tokens: _Length = 16
    echo: bool = False
    logprobs: _Alternatives | None = None
    best_of: int | None = Field(None, description="Only if it equals n")
    suffix: str = Field("", description="The text after the gap, which gets exactly max_tokens tokens")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= len(self.prompts) * self.n <= MAX_CHOICES:
            raise ValueError(f"prompts × n must be from 1 to {MAX_CHOICES}")
        if self.best_of not in (None, 1, self.n):
            raise ValueError("best_of is not supported, unless it equals n")
        return self

    @property
    def prompts(self) -> list[Any]:
        """Each is a string or a list of tokens."""
        several = isinstance(self.prompt, list) and not any(isinstance(each, int) for each in self.prompt[:1])
        return list(self.prompt) if several else [self.prompt]


class TextPart(Body):
    type: Literal["text"]
    text: str


class Message(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[TextPart], _AT_ONCE]
    name: str = ""
    # A client may send back the message that it got.
    annotations: list[Any] = _idle([], max_length=0)
    tool_calls: list[Any] = _idle([], max_length=0)

    @property
    def plain(self) -> dict[str, str]:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": text} | ({"name": self.name} if self.name else {})


class TextFormat(Body):
    type: Literal["text"] = "text"


class Chat(Generation):
    messages: list[Message] = Field(min_length=1, max_length=4096, fail_fast=True)
    max_tokens: _Length = MAX_TOKENS
    max_completion_tokens: _Length | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives = 0
    metadata: dict[str, str] = {}
    store: Literal[False] = _idle(False)
    response_format: TextFormat = _idle(TextFormat())
    tools: list[Any] = _idle([], max_length=0)
    tool_choice: Literal["none", "auto"] = _idle("none")
    parallel_tool_calls: bool = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        return self


class Tokenize(Body):
    model: str | None = None
    prompt: str
    add_special_tokens: bool = True


class Detokenize(Body):
    model: str | None = None
    tokens: _Tokens
