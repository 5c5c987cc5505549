"""The endpoint beside the engine in this process, in turns, with one engine thread on each side."""

import argparse
import asyncio
import json
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import aiohttp
import torch

from benchmarks.servers import endpoint
from benchmarks.tables import header, row, spread
from card.data.corpus import Corpus
from card.decoding.sequence import Sequence
from card.language_model import LanguageModel
from card.metrics.speed import Workload

# Tokens a second, and the median seconds to a first token.
Figures = tuple[float, float]
Asks = Iterator[tuple[int, str]]


def in_process(model: LanguageModel, asks: Asks, clients: int, max_tokens: int) -> Figures:
    """Like a client, each place takes its next prompt when its last is done."""
    running: list[Sequence] = []
    waits: list[float] = []
    sent, tokens, started = {}, 0, perf_counter()
    while True:
        for seed, prompt in islice(asks, clients - len(running)):
            now = perf_counter()
            running.append(sequence := model.sequence(prompt, max_tokens, seed=seed, temperature=1.0))
            sent[sequence] = now
            model.engine.submit(sequence)
        if not running:
            return tokens / (perf_counter() - started), median(waits)
        model.engine.step()
        waits += [perf_counter() - sent.pop(each) for each in list(sent) if each.forwards]
        tokens += sum(len(each.generated) for each in running if each.finish_reason)
        running = [each for each in running if not each.finish_reason]


async def over_http(
    address: str, name: str, asks: Asks, clients: int, max_tokens: int, reconnect: bool = False, **more: Any
) -> Figures:
    waits, counts = [], []
    fields = {"model": name, "max_tokens": max_tokens, "stream": True, "stream_options": {"include_usage": True}}

    async def client(session: aiohttp.ClientSession) -> None:
        for seed, prompt in asks:
            sent = perf_counter()
            events: list[Any] = []
            async with session.post(
                f"{address}/v1/completions", json=fields | {"prompt": prompt} | (more or {"seed": seed})
            ) as reply:
                async for line in reply.content:
                    if line.startswith(b"data: {"):
                        events.append(json.loads(line[6:]))
                        waits.extend([perf_counter() - sent] * (len(events) == 1))
            # A few of llama-server's streams end without usage; its other events hold a token each.
            counts.append(events[-1].get("usage", {}).get("completion_tokens", len(events) - 1))

    # llama-server closes a connection after each stream, without saying so.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=reconnect)) as session:
        started = perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        return sum(counts) / (perf_counter() - started), median(waits)


def main(folder: Path, corpus: Path, rounds: int) -> None:
    torch.set_num_threads(1)
    model = LanguageModel(folder, compile=True)
    tokenizer = model.tokenizer
    work = Workload.of(Corpus(corpus).tokens("test", tokenizer), tokenizer, model.config.architecture.context, 256)
    prompts = cycle(enumerate(map(tokenizer.decode, work.prompts)))
    header("Clients", "Engine, tokens/s", "Endpoint, tokens/s", "Share", "First token, ms", "Added by the endpoint, ms")
    with endpoint(folder, "serve.cpus=1") as address:
        for clients, requests in (1, 10), (16, 64), (64, 128):
            pairs = []
            for _ in range(1 + rounds):
                asks = list(islice(prompts, requests))
                own = in_process(model, iter(asks), clients, work.max_tokens)
                pairs.append((own, asyncio.run(over_http(address, str(folder), iter(asks), clients, work.max_tokens))))
            # The first round warms both sides up.
            engine, served = zip(*pairs[1:], strict=True)
            row(
                clients,
                *(f"{median(rate for rate, _ in side):,.0f}" for side in (engine, served)),
                spread([theirs[0] / own[0] for own, theirs in pairs[1:]], ".0%"),
                f"{1000 * median(wait for _, wait in served):.0f}",
                spread([1000 * (theirs[1] - own[1]) for own, theirs in pairs[1:]], ".0f"),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model's folder")
    parser.add_argument("corpus", type=Path, help="a prepared corpus's folder, whose test split gives the prompts")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    main(args.model.resolve(), args.corpus, args.rounds)
