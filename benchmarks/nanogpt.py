"""`card train` against nanoGPT's CPU recipe, on the same splits, in a fifth and a tenth of its time."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import GPT2Config, GPT2LMHeadModel, get_scheduler

from benchmarks.tables import header, row, spread
from card import hardware
from card.data.corpus import Corpus

CONTEXT, BATCH, STEPS = 64, 12, 2000


def train_recipe(characters: Tensor, vocab_size: int) -> tuple[Any, float]:
    """The recipe's model, and the seconds that its steps took."""
    torch.manual_seed(0)
    sizes = {"n_positions": CONTEXT, "n_embd": 128, "n_layer": 4, "n_head": 4, "activation_function": "gelu"}
    unused = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0) | {"bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=vocab_size, use_cache=False, **sizes, **unused))
    groups = [
        {"params": [each for each in model.parameters() if (each.ndim > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99), fused=True)
    schedule = get_scheduler("cosine_with_min_lr", optimizer, 100, STEPS, {"min_lr": 1e-4})
    windows, started = characters.unfold(0, CONTEXT + 1, 1), perf_counter()
    for _ in range(STEPS):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        F.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model.eval(), perf_counter() - started


@torch.no_grad()
def nats_per_character(model: Any, characters: Tensor) -> float:
    """In the recipe's favour, every character that is scored has at least half a window before it."""
    half, scored = CONTEXT // 2, []
    for batch in characters.unfold(0, CONTEXT + 1, half).split(256):
        logits = model(batch[:, :-1]).logits[:, half:]
        scored.append(F.cross_entropy(logits.flatten(0, 1), batch[:, half + 1 :].flatten(), reduction="none"))
    return torch.cat(scored).mean().item()


def card(workspace: str, *words: object) -> tuple[dict[str, Any], float]:
    command = [sys.executable, "-m", "flows.cli", *map(str, words), "--workspace", workspace, "--json"]
    started = perf_counter()
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout), perf_counter() - started


def compare(text: Path, seeds: int, workspace: str) -> None:
    prepared, _ = card(workspace, "prepare", text, "--preset", "demo")
    corpus = Corpus(Path(prepared["path"]))
    train, test = (corpus.tokenizer.decode(corpus.tokens(split).tolist()) for split in ("train", "test"))
    alphabet = {character: index for index, character in enumerate(sorted(set(train + test)))}
    model, seconds = train_recipe(torch.tensor([alphabet[each] for each in train]), len(alphabet))
    nats = nats_per_character(model, torch.tensor([alphabet[each] for each in test]))
    row(
        text.name,
        "nanoGPT's recipe",
        f"{seconds:.1f}",
        "",
        f"{nats / math.log(2) * len(test) / len(test.encode()):.3f}",
    )
    for share in 5, 10:
        words = ["train", corpus.label, "--preset", "demo", "objective.name=ar", f"train.max_seconds={seconds / share}"]
        runs, whole = zip(*(card(workspace, *words, f"train.seed={seed}") for seed in range(seeds)), strict=True)
        trained, quality = ([run[key] for run in runs] for key in ("train_seconds", "bits_per_byte"))
        row("", f"cardlab, 1/{share} of the time", spread(trained, ".1f"), spread(whole, ".0f"), spread(quality))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    print(hardware.describe(torch.device("cpu")))
    header("Text", "Trainer", "Training, s", "Whole command, s", "Test bits/byte")
    for text in args.texts:
        with tempfile.TemporaryDirectory() as workspace:
            compare(text, args.seeds, workspace)
