"""A pretrained model in cardlab, `transformers` and llama.cpp: agreement, speed, and serving.

`llama-server` must be on the PATH. Peers take turns on the same prompts and the same cores.
"""

import argparse
import asyncio
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

import card
from benchmarks import llama_cpp
from benchmarks.servers import endpoint
from benchmarks.serving import over_http
from benchmarks.tables import header, row, spread
from card import hardware
from card.data.bulk import token_stream
from card.data.reading.documents import Documents
from card.data.reading.files import Listing
from card.decoding.request import Request
from card.metrics.speed import Prompt, Workload
from card.settings import DataSettings

FILES = {"fp32": "F32", "fp16": "F16", "int8": "Q8_0"}
NEW_TOKENS, CLIENTS = 128, 16
# From a prompt and a temperature: the tokens made, and the seconds taken.
Decoder = Callable[[Prompt, float], tuple[list[int], float]]


class Contest:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self._scratch = args, scratch
        self.ours = card.load(args.model, compile=True)
        self.theirs = AutoModelForCausalLM.from_pretrained(args.source, dtype=torch.float32).requires_grad_(False)
        self.tokenizer = AutoTokenizer.from_pretrained(args.source)
        self.texts = {
            path.name: token_stream(Documents(Listing([str(path)]), DataSettings()), self.ours.tokenizer)
            for path in args.texts
        }
        self.kinds = FILES | {"fp16": args.fp16_against}
        self.forwards: dict[str, int] = defaultdict(int)

    def prompts(self, text: str, number: int) -> list[Prompt]:
        """The first and last would be a file's two ends, which are unlike the rest."""
        context = self.ours.config.architecture.context
        return list(Workload.of(self.texts[text], self.ours.tokenizer, context, number + 2).prompts[1:-1])

    @cached_property
    def files(self) -> dict[str, Path]:
        return {
            kind: llama_cpp.write_gguf(self.theirs, self.tokenizer, kind, self._scratch / f"{kind}.gguf")
            for kind in {self.kinds[precision] for precision in self.args.precisions}
        }

    def cardlab(self, precision: str, mode: str, prompt: Prompt, temperature: float) -> tuple[list[int], float]:
        settings = self.ours.settings(precision=precision, mode=mode, temperature=temperature)
        engine, started = self.ours.engine_for(settings), perf_counter()
        (sequence,) = engine.run([Request(prompt, NEW_TOKENS, settings, fixed_length=True)])
        self.forwards[f"{precision} {mode}"] += sequence.forwards
        return sequence.generated, perf_counter() - started

    def transformers(self, prompts: list[Prompt], temperature: float, **more: Any) -> tuple[list[int], float]:
        """All the prompts' new tokens, end to end."""
        inputs, started = torch.tensor(prompts), perf_counter()
        draws = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
        lengths = {"max_new_tokens": NEW_TOKENS, "eos_token_id": None, "pad_token_id": 0}
        made = self.theirs.generate(inputs, attention_mask=torch.ones_like(inputs), **lengths, **draws, **more)
        return made[:, inputs.size(1) :].flatten().tolist(), perf_counter() - started


def agreement(contest: Contest) -> None:
    """Likelihood over the same windows in a plain loop, and what each precision costs."""
    ours, window = contest.ours, contest.args.window
    header("Text", "Tokens", "transformers, bits/byte", *contest.args.precisions, "Largest gap in logits")
    for path in contest.args.texts:
        text = next(iter(Documents(Listing([str(path)]), DataSettings())))[: contest.args.characters]
        tokens = torch.tensor([ours.tokenizer.start, *contest.tokenizer(text, add_special_tokens=False).input_ids])
        windows = [tokens[start : start + window + 1] for start in range(0, len(tokens) - 1, window)]
        nats = sum(
            F.cross_entropy(contest.theirs(w[None, :-1]).logits[0], w[1:], reduction="sum").item() for w in windows
        )
        stream = token_stream([text], ours.tokenizer)
        own = {
            each: ours.score_tokens(stream, window=window, precision=each).bits_per_byte
            for each in contest.args.precisions
        }
        model, first = ours.engine_for(ours.settings(precision="fp32")).kernels.model, tokens[None, 1:257]
        gap = (model.output(model(first)) - contest.theirs(first).logits).abs().max()
        plain = nats / math.log(2) / len(text.encode())
        scores = (f"{each:.6f} ({each / plain - 1:+.2%})" for each in own.values())
        row(path.name, f"{len(tokens) - 1:,}", f"{plain:.6f}", *scores, f"{gap:.1e}")


def speed(contest: Contest) -> None:
    """One request at a time. Each peer is credited with whichever of its settings turns out best in that case."""
    decoders: dict[str, Decoder] = {
        "transformers": lambda prompt, heat: contest.transformers([prompt], heat),
        "transformers lookup": lambda prompt, heat: contest.transformers([prompt], heat, prompt_lookup_num_tokens=5),
    }
    with ExitStack() as servers:
        for precision in contest.args.precisions:
            decoders |= {
                f"{precision} {mode}": partial(contest.cardlab, precision, mode) for mode in ("single", "exact")
            }
        for kind, file in contest.files.items():
            for name, options in llama_cpp.DRAFTING.items():
                decoders[f"{kind} {name}"] = partial(_llama_cpp, servers.enter_context(llama_cpp.server(file, options)))
        for name, decoder in decoders.items():
            if not name.startswith("transformers"):
                decoder(contest.prompts(next(iter(contest.texts)), 1)[0][::-1], 0.8)
        header(
            *("Text", "Temperature", "Precision", "One-token, tokens/s", "Exact, tokens/s", "Tokens/forward"),
            *("Exact / one-token", "llama.cpp, tokens/s", "Exact / llama.cpp", "transformers, tokens/s", "Equal texts"),
        )
        for text in contest.texts:
            for temperature in contest.args.temperatures:
                _case(contest, decoders, text, temperature)


def _llama_cpp(address: str, prompt: Prompt, temperature: float) -> tuple[list[int], float]:
    return llama_cpp.complete(address, prompt, NEW_TOKENS, temperature)


def _case(contest: Contest, decoders: dict[str, Decoder], text: str, temperature: float) -> None:
    contest.forwards.clear()
    made: dict[str, list[tuple[list[int], float]]] = defaultdict(list)
    for turn, prompt in enumerate(contest.prompts(text, contest.args.prompts)):
        for name in list(decoders)[:: 1 if turn % 2 else -1]:
            made[name].append(decoders[name](prompt, temperature))
    counts = {name: sum(len(tokens) for tokens, _ in each) for name, each in made.items()}
    rates = {name: counts[name] / sum(seconds for _, seconds in each) for name, each in made.items()}

    def ratio(own: str, other: str) -> str:
        each = [
            len(a) / a_time / len(b) * b_time for (a, a_time), (b, b_time) in zip(made[own], made[other], strict=True)
        ]
        return f"{rates[own] / rates[other]:.2f}× ({min(each):.1f}–{max(each):.1f})"

    def equal(own: str, other: str) -> str:
        return f"{sum(a == b for (a, _), (b, _) in zip(made[own], made[other], strict=True))} as {other}"

    for precision in contest.args.precisions:
        single, exact, kind = f"{precision} single", f"{precision} exact", contest.kinds[precision]
        plain, best = f"{kind} no drafts", max((name for name in rates if name.startswith(kind)), key=rates.__getitem__)
        row(
            *(text, temperature, precision, f"{rates[single]:.1f}", f"{rates[exact]:.1f}"),
            f"{counts[exact] / contest.forwards[exact]:.2f}",
            ratio(exact, single),
            f"{rates[plain]:.1f}; best {rates[best]:.1f} ({best})",
            ratio(exact, best),
            f"{rates['transformers']:.1f}; lookup {rates['transformers lookup']:.1f}",
            "" if temperature else ", ".join(equal(exact, other) for other in (single, "transformers", plain)),
        )


def serving(contest: Contest) -> None:
    """`transformers` gets every prompt at once and of one length, which is the best case for its static batches."""
    prompts = [prompt for text in contest.texts for prompt in contest.prompts(text, 2 * CLIENTS)]
    asks, name = list(enumerate(map(contest.ours.tokenizer.decode, prompts))), str(contest.ours.folder)
    header(
        *("Precision", "card serve, tokens/s", "Against transformers (fp32)", "llama-server, tokens/s"),
        *("Against llama-server", "Engine's memory, MB: idle, peak"),
    )
    for precision in contest.args.precisions:
        ours, batched, peer = [], [], []
        with (
            endpoint(contest.ours.folder, f"decode.precision={precision}") as address,
            llama_cpp.server(contest.files[contest.kinds[precision]], [], CLIENTS) as peers_address,
        ):
            engine = _engine_process()
            idle = _megabytes(engine, "VmRSS")
            # Resets the kernel's high-water mark, which loading has raised.
            (engine / "clear_refs").write_text("5")
            for turn in range(contest.args.rounds):
                chosen = slice(turn % 2, None, 2)
                load = partial(over_http, name=name, clients=CLIENTS, max_tokens=NEW_TOKENS)
                ours.append(asyncio.run(load(address, asks=iter(asks[chosen]), temperature=0.8))[0])
                tokens, seconds = contest.transformers(prompts[chosen][:: len(prompts) // 2 // CLIENTS], 0.8)
                batched.append(len(tokens) / seconds)
                theirs = load(peers_address, asks=iter(asks[chosen]), reconnect=True, **llama_cpp.sampling(0.8))
                peer.append(asyncio.run(theirs)[0])
            peak = _megabytes(engine, "VmHWM")
        ratios = [
            spread([own / other for own, other in zip(ours, each, strict=True)], ".2f") for each in (batched, peer)
        ]
        row(
            precision,
            spread(ours, ".0f"),
            ratios[0],
            spread(peer, ".0f"),
            ratios[1],
            f"{idle}, {peak}",
        )


def _engine_process() -> Path:
    children = psutil.Process().children(recursive=True)
    return next(Path("/proc", str(each.pid)) for each in children if "flows.serving.engine_process" in each.cmdline())


def _megabytes(process: Path, field: str) -> int:
    return round(int((process / "status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6)


if __name__ == "__main__":
    measures = {each.__name__: each for each in (agreement, speed, serving)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="the pretrained model's name or folder")
    parser.add_argument("model", help="the folder that `card adapt` made of it")
    parser.add_argument("texts", type=Path, nargs="+", help="held-out text files, for prompts and likelihood")
    parser.add_argument("--only", choices=measures, nargs="+", default=list(measures))
    parser.add_argument("--precisions", choices=FILES, nargs="+", default=list(FILES))
    parser.add_argument("--fp16-against", choices=("F16", "F32"), default="F16", help="F32, where that is faster")
    parser.add_argument("--temperatures", type=float, nargs="+", default=[0, 0.8])
    parser.add_argument("--prompts", type=int, default=6, help="from each text, at each temperature")
    parser.add_argument("--rounds", type=int, default=3, help="of serving")
    parser.add_argument("--characters", type=int, default=60_000, help="of each text, for likelihood")
    parser.add_argument("--window", type=int, default=1024)
    arguments = parser.parse_args()
    print(hardware.describe(hardware.default_device()))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        held = Contest(arguments, Path(folder))
        for measure in arguments.only:
            measures[measure](held)
