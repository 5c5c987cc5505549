"""From a request's body to what the engine is asked."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from card.decoding.request import TEXT, Request
from card.errors import UserError
from flows.serving.catalog import Version
from flows.serving.errors import ApiError
from flows.serving.protocol import MAX_REQUEST_TOKENS, Chat, Completion

# Less text than this is tokenized sooner than a thread wakes.
_INLINE_CHARACTERS = 2048


@dataclass(frozen=True)
class Prompt:
    """A start token that was put before what the client sent is `hidden` from an echo."""

    tokens: tuple[int, ...]
    hidden: bool
    suffix: tuple[int, ...] = ()


async def off_the_loop[T](work: Callable[[], T], size: int) -> T:
    return work() if size <= _INLINE_CHARACTERS else await asyncio.to_thread(work)


def prompts_of(body: Completion | Chat, version: Version) -> list[Prompt]:
    tokenizer, context = version.tokenizer, version.config.architecture.context
    param = "messages" if isinstance(body, Chat) else "prompt"

    def refuse_if_long(tokens: int, qualifier: str = "") -> None:
        if tokens >= context:
            message = (
                f"The prompt takes {qualifier}{tokens:,} tokens, which leaves no room in the "
                f"model's context of {context:,}. Shorten it."
            )
            raise ApiError(400, message, param, "context_length_exceeded")

    if isinstance(body, Chat):
        if tokenizer.chat_template is None:
            message = (
                f"The model {body.model} has no chat template (chat_template.jinja in its folder). Use /v1/completions."
            )
            raise ApiError(400, message, "model", "no_chat_template")
        from card.data.chat import chat_tokens

        messages = [message.plain for message in body.messages]
        refuse_if_long(sum(len(each["content"]) for each in messages) // version.longest_token, "at least ")
        given = [chat_tokens(tokenizer, messages)]
    else:
        given = body.prompts
    prompts, suffix = [], "" if isinstance(body, Chat) else body.suffix
    refuse_if_long(len(suffix) // version.longest_token, "at least ")
    following = tuple(tokenizer.encode(suffix)) if suffix else ()
    for each in given:
        if isinstance(each, str):
            refuse_if_long(len(each) // version.longest_token, "at least ")
            each = tokenizer.encode(each)
        # A pretrained model's chat template writes any start token itself.
        whole = each[:1] == [tokenizer.start] or (each and tokenizer.pretrained and isinstance(body, Chat))
        tokens = tuple(each) if whole else tokenizer.opened(each)
        refuse_if_long(len(tokens))
        prompts.append(Prompt(tokens, len(tokens) > len(each), following))
    return prompts


def requests_of(body: Completion | Chat, prompts: list[Prompt], version: Version) -> list[Request]:
    """One for each choice. Each sample of a prompt has a seed of its own."""
    settings, shape = version.settings(body.decode), version.config.architecture
    if isinstance(body, Chat):
        length = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        alternatives, rate_prompt = body.top_logprobs if body.logprobs else None, False
    else:
        length, alternatives, rate_prompt = body.max_tokens, body.logprobs, body.echo and body.logprobs is not None
    if (
        total := body.n * sum(min(len(each.tokens + each.suffix) + length, shape.context) for each in prompts)
    ) > MAX_REQUEST_TOKENS:
        raise UserError(f"The choices may take {total:,} tokens in all, over the limit of {MAX_REQUEST_TOKENS:,}.")
    samples = [
        replace(settings, seed=hash((settings.seed, sample))) if sample and settings.seed is not None else settings
        for sample in range(body.n)
    ]
    requests: list[Request] = []
    for prompt in prompts:
        request = Request(
            prompt.tokens,
            length,
            settings,
            body.stops,
            alternatives=alternatives,
            rate_prompt=rate_prompt,
            noted=body.token_forwards,
            ahead=(TEXT,) * length + prompt.suffix if prompt.suffix else (),
        )
        request.check(shape.context, shape.vocab_size)
        requests += [replace(request, settings=each) for each in samples]
    return requests
