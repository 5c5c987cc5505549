"""Every benchmark of docs/benchmarks.md, one after another, on models that it trains in an empty folder."""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.servers import CARD

PRETRAINED = "HuggingFaceTB/SmolLM2-135M"


def run(command: list[object], **options: Any) -> Any:
    words, started = [*map(str, command)], perf_counter()
    print(f"\n$ python {shlex.join(words[1:])}", flush=True)
    done = subprocess.run(words, check=False, **options)
    print(f"\n({perf_counter() - started:.0f} s, exit status {done.returncode})", flush=True)
    return done


def card(*words: object) -> dict[str, Any]:
    fields = json.loads(run([*CARD, *words, "--json"], stdout=subprocess.PIPE).stdout)
    print({key: value for key, value in fields.items() if isinstance(value, (int, float))})
    return fields


def main(args: argparse.Namespace) -> int:
    """A benchmark that fails does not end the others."""
    demo, small = (["--workspace", args.folder / name] for name in ("demo", "small"))
    model, corpus = card("run", *demo)["model"], card("prepare", *demo)["path"]
    small += ["--preset", "small"]
    card("train", "--name", "model", "train.steps=100", *small)
    larger, its_corpus = card("adapt", "model", "train.steps=60", *small)["model"], card("prepare", *small)["path"]
    budget = "train.max_seconds=1200"
    adapted = card("adapt", PRETRAINED, *args.adapt_on, budget, "--workspace", args.folder / "pretrained")["model"]
    pretrained = ["pretrained", PRETRAINED, adapted, args.prose, args.code]
    benchmarks: list[list[object]] = [
        ["commands", args.folder / "demo", args.prose],
        ["calls", model, args.prose],
        ["decoding", model, corpus],
        ["decoding", larger, its_corpus, "--only", "batches", "peer"],
        ["serving", model, corpus],
        ["serving", larger, its_corpus, "--rounds", 3],
        ["training", "step_cost", corpus],
        ["training", "equal_time", corpus, "--seconds", 20],
        ["training", "utilisation", its_corpus, "--preset", "small", "--seconds", 10],
        ["nanogpt", args.prose, "--seeds", 1],
        ["tracformer"],
        ["preparation", args.prose, "jsonl:100:8", "jsonl:1000:8", "csv:100:1", "parquet:100:8"],
        ["preparation", args.large, "txt:100:8"],
        ["dashboard"],
        [*pretrained, "--only", "agreement", "speed", "--fp16-against", "F32", "--prompts", 2, "--characters", 20_000],
        [*pretrained, "--only", "serving", "--precisions", "fp32", "--rounds", 2],
        ["sweep", "race", "--seeds", 1],
    ]
    return max([run([sys.executable, "-m", f"benchmarks.{name}", *words]).returncode for name, *words in benchmarks])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--adapt-on", type=Path, nargs="+", required=True, help=f"prose and code for {PRETRAINED}")
    parser.add_argument("--prose", type=Path, required=True, help="a file of other prose, of 1 MB or more")
    parser.add_argument("--code", type=Path, required=True, help="a file of other code")
    parser.add_argument("--large", type=Path, required=True, help="a file of 100 MB that does not repeat itself")
    sys.exit(main(parser.parse_args()))
