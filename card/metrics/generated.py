"""What a model writes, beside the real text that it stands for: infills, continuations and last words."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from card import devices
from card.data.bulk import Tokens
from card.data.corpus import texts_of
from card.data.queries import Query
from card.decoding.engine import Engine
from card.decoding.request import TEXT, Request
from card.decoding.sequence import Sequence
from card.errors import UserError
from card.infilling import infill_request
from card.metrics.likelihood import windows_of
from card.settings import DecodeSettings

# The model's texts, and the real ones.
Pairs = tuple[list[str], list[str]]
_LONGEST_SAMPLE, _PROMPT_SHARE = 256, 8


def infills(engine: Engine, tokens: Tokens, settings: DecodeSettings, query: Query, count: int, window: int) -> Pairs:
    """Only what lies in the gaps, which the given text would otherwise outweigh. A line end parts two gaps."""
    asked = []
    for start, text in _spread(engine, tokens, window - 1, count):
        if True in (unknown := [False, *query.unknown([start], len(text) - 1)[0].tolist()]):
            first, slots = (
                unknown.index(True),
                [TEXT if gap else token for token, gap in zip(text, unknown, strict=True)],
            )
            asked.append((infill_request(text[:first], slots[first:], _seeded(settings, start)), text, unknown))

    def in_gaps(text: list[int], unknown: list[bool]) -> str:
        runs = groupby(zip(text, unknown, strict=False), key=lambda pair: pair[1])
        return "\n".join(engine.bundle.tokenizer.decode(token for token, _ in run) for gap, run in runs if gap)

    made = _run(engine, [request for request, _, _ in asked])
    own = [in_gaps(sequence.tokens, unknown) for sequence, (_, _, unknown) in zip(made, asked, strict=True)]
    return own, [in_gaps(text, unknown) for _, text, unknown in asked]


def continuations(engine: Engine, tokens: Tokens, settings: DecodeSettings, count: int, window: int) -> Pairs:
    """Of the first eighth of each window."""
    requests, real, decode = [], [], engine.bundle.tokenizer.decode
    for start, text in _spread(engine, tokens, min(window, _LONGEST_SAMPLE) - 1, count):
        cut = max(1, len(text) // _PROMPT_SHARE)
        requests.append(Request(tuple(text[:cut]), len(text) - cut, _seeded(settings, start), fixed_length=True))
        real.append(decode(text[cut:]))
    return [decode(sequence.generated) for sequence in _run(engine, requests)], real


def last_word_accuracy(engine: Engine, tokens: Tokens, settings: DecodeSettings) -> tuple[float, int]:
    """LAMBADA's task: the share of documents whose last word greedy decoding gives, and their number."""
    tokenizer, requests, words = engine.bundle.tokenizer, [], []
    for text in texts_of(tokens, tokenizer):
        if before := text.rstrip().rpartition(" ")[0]:
            whole, prompt = (tokenizer.opened(tokenizer.encode(each)) for each in (text.rstrip(), before))
            words.append(word := list(whole[len(prompt) :]))
            fitting = prompt[-max(1, engine.context - len(word)) :]
            requests.append(Request(fitting, len(word), replace(settings, temperature=0), fixed_length=True))
    if len(requests) < 2:
        raise UserError("--last-word needs several passages of two words or more. Give them as JSON Lines, one a line.")
    right = [sequence.generated == word for sequence, word in zip(_run(engine, requests), words, strict=True)]
    return float(np.mean(right)), len(right)


def _spread(engine: Engine, tokens: Tokens, length: int, count: int) -> Iterator[tuple[int, list[int]]]:
    for starts, windows in windows_of(engine.kernels.shape, tokens, length, length, count * length, length):
        yield from zip(starts, windows.tolist(), strict=True)


def _seeded(settings: DecodeSettings, place: int) -> DecodeSettings:
    return replace(settings, seed=hash((settings.seed or 0, place)))


def _run(engine: Engine, requests: list[Request]) -> list[Sequence]:
    with devices.working(engine.kernels.device) as give_way:
        sequences = [engine.accept(request) for request in requests]
        for sequence in sequences:
            engine.submit(sequence)
        for sequence in sequences:
            give_way()
            engine.finish([sequence])
    return sequences
