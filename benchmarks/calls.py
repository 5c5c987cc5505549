"""Each Python call and each route, the first time and again, on an input and on one ten times as large."""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import requests

import card
from benchmarks.servers import endpoint
from benchmarks.tables import header, row, spread
from card.language_model import LanguageModel

_REPEATS, _LARGER, _TOKENS, _PROMPT_BYTES = 5, 10, 20, 40
_TEMPLATE = "{% for each in messages %}{{ each.content }}{% endfor %}"
Call = Callable[[int], object]


def report(name: str, size: str, call: Call) -> None:
    """`call` takes how many times `size` its input is to be. Without a `size` it has no input."""
    cells = []
    for scale in (1, _LARGER) if size else (1,):
        times = []
        for _ in range(1 + _REPEATS):
            started = perf_counter()
            call(scale)
            times.append(1000 * (perf_counter() - started))
        cells += [f"{times[0]:,.1f}", spread(times[1:], ",.1f")]
    row(f"`{name}`", size, *cells)


def lasting_draw(model: LanguageModel, prompt: str) -> dict[str, Any]:
    """Sampling settings under which no end token cuts the text short, so that every token asked for is delivered."""
    draws: Iterator[dict[str, Any]] = ({"temperature": 1.0, "seed": seed} for seed in range(1000))
    return next(each for each in draws if model.generate(prompt, _TOKENS * _LARGER, **each).tokens == _TOKENS * _LARGER)


def python(model: LanguageModel, text: str, draw: dict[str, Any]) -> None:
    prompt = text[:_PROMPT_BYTES]
    report("generate", f"{_TOKENS} tokens", lambda scale: model.generate(prompt, _TOKENS * scale, **draw))
    report("stream", "The first piece after 20 bytes", lambda scale: next(model.stream(text[: 20 * scale], **draw)))
    report("generate_many", "12 × 32 tokens", lambda scale: model.generate_many([prompt] * 12 * scale, 32, **draw))
    report("score", "10 KB", lambda scale: model.score(text[: 10_000 * scale]))


def routes(folder: Path, text: str, draw: dict[str, Any]) -> None:
    (folder / "chat_template.jinja").write_text(_TEMPLATE)
    with endpoint(folder) as address, requests.Session() as session:

        def post(path: str, size: str, body: Callable[[int], dict[str, Any]]) -> None:
            def call(scale: int) -> None:
                session.post(address + path, json={"model": str(folder)} | body(scale)).raise_for_status()

            report(path, size, call)

        def get(path: str) -> None:
            report(path, "", lambda _: session.get(address + path).raise_for_status())

        def generating(path: str, **body: Any) -> None:
            post(path, f"{_TOKENS} tokens", lambda scale: body | draw | {"max_tokens": _TOKENS * scale})

        generating("/v1/completions", prompt=text[:_PROMPT_BYTES])
        generating("/v1/chat/completions", messages=[{"role": "user", "content": text[:_PROMPT_BYTES]}])
        rated = {"echo": True, "logprobs": 1, "max_tokens": 0}
        post("/v1/completions", "Scoring 12 × 200 bytes", lambda scale: {"prompt": [text[:200]] * 12 * scale} | rated)
        post("/tokenize", "10 KB", lambda scale: {"prompt": text[: 10_000 * scale]})
        post("/detokenize", "4,000 tokens", lambda scale: {"tokens": [100] * 4000 * scale})
        for path in "/v1/models", "/tokenizer_info", "/health", "/metrics", "/openapi.json":
            get(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model's folder")
    parser.add_argument("text", type=Path, help="a text file of 100 KB or more")
    args = parser.parse_args()
    header("Call", "Input", "First, ms", "Again, ms", "Ten times the input: first, ms", "Again, ms")
    report("card.load", "", lambda _: card.load(args.model))
    content = args.text.read_text()
    python(card.load(args.model), content, sampling := lasting_draw(card.load(args.model), content[:_PROMPT_BYTES]))
    with tempfile.TemporaryDirectory() as scratch:
        routes(shutil.copytree(args.model, Path(scratch, "model")), content, sampling)
