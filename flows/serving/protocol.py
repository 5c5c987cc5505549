"""The shapes of OpenAI's completions API, as far as we implement it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_BODY_BYTES = 2**20
MAX_CHOICES = 64
_DECODE_FIELDS = {"temperature", "top_p", "top_k", "seed", "mode", "threshold", "block_size", "max_steps"}


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class CompletionRequest(BaseModel):
    """A field that would change the result and is not implemented is refused, never ignored."""

    model_config = ConfigDict(extra="forbid")

    model: str
    prompt: str | list[str] = ""
    max_tokens: int = Field(16, ge=0)
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    stop: str | list[str] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    # Beyond OpenAI's fields.
    top_k: int | None = None
    mode: str | None = None
    threshold: float | None = None
    block_size: int | None = None
    max_steps: int | None = None
    # Accepted only at the value that changes nothing.
    best_of: Literal[1] = 1
    echo: Literal[False] = False
    frequency_penalty: float = Field(0, ge=0, le=0)
    presence_penalty: float = Field(0, ge=0, le=0)
    logit_bias: dict[str, float] = Field({}, max_length=0)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, body: Any) -> Any:
        return {key: value for key, value in body.items() if value is not None} if isinstance(body, dict) else body

    @model_validator(mode="after")
    def _bounded(self) -> "CompletionRequest":
        if not 1 <= len(self.prompts) * self.n <= MAX_CHOICES:
            raise ValueError(f"prompts × n must be from 1 to {MAX_CHOICES}")
        return self

    @property
    def prompts(self) -> list[str]:
        return [self.prompt] if isinstance(self.prompt, str) else self.prompt

    def decode(self, sample: int) -> dict[str, Any]:
        """The decoding settings of a prompt's sample number `sample`. Each has a seed of its own."""
        settings = self.model_dump(include=_DECODE_FIELDS, exclude_none=True)
        return settings if self.seed is None or not sample else settings | {"seed": hash((self.seed, sample))}


def error_body(
    message: str, param: str | None = None, code: str | None = None, kind: str = "invalid_request_error"
) -> dict[str, Any]:
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}
