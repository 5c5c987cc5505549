"""Converts a folder of `transformers` into one of ours. Every weight keeps its type and its value."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.models.bundle import WEIGHTS, blank, write_weights
from card.models.config import Architecture, ModelConfig
from card.models.transformer import Transformer
from card.pretrained.families import architecture_of, read_config, read_json, weight_parts
from card.records import staged
from card.settings import DecodeSettings

_INDEX, _GENERATION = "model.safetensors.index.json", "generation_config.json"
_EMBEDDING, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def convert(source: Path, name: str, target: Path) -> None:
    config = read_config(source, name)
    shape, theirs = architecture_of(config), _read_weights(source, name)
    if not any((source / file).is_file() for file in ("tokenizer.json", "tokenizer.model", "vocab.json")):
        raise UserError(f"{name} has no tokenizer.json. Save the model's tokenizer in its folder.")
    tokenizer = Tokenizer.of_transformers(source, _ends(source, config))
    if tokenizer.vocab_size > shape.vocab_size:
        raise UserError(
            f"The tokenizer of {name} has {tokenizer.vocab_size:,} tokens, and its model only {shape.vocab_size:,}. "
            "Use the model's own tokenizer."
        )
    if shape.tied and _OUTPUT in theirs:
        # As in `transformers`, an output matrix that differs from the embedding is used whatever the settings say.
        shape = replace(shape, tied=torch.equal(theirs[_OUTPUT], theirs.setdefault(_EMBEDDING, theirs[_OUTPUT])))
    weights = _stacked(theirs, shape, name)
    embedding = weights["embedding.weight"]
    # MASK starts as the average token.
    weights["embedding.weight"] = torch.cat([embedding, embedding.mean(0, keepdim=True)])
    decode = DecodeSettings().without_sampling()
    with staged(target) as draft:
        draft.mkdir()
        ModelConfig(shape, "ar", tokenizer.start, tokenizer.hash, decode, markers=tokenizer.markers).write(draft)
        tokenizer.save(draft)
        write_weights(weights, draft / WEIGHTS)


def _ends(source: Path, config: Any) -> list[int]:
    stated = read_json(source / _GENERATION).get("eos_token_id") if (source / _GENERATION).exists() else None
    ends = config.eos_token_id if stated is None else stated
    return ends if isinstance(ends, list) else [] if ends is None else [ends]


def _read_weights(source: Path, name: str) -> dict[str, Tensor]:
    if (source / WEIGHTS).exists():
        shards = [WEIGHTS]
    elif (source / _INDEX).exists():
        shards = sorted({Path(shard).name for shard in read_json(source / _INDEX).get("weight_map", {}).values()})
    else:
        raise UserError(f"{name} has no {WEIGHTS}, and pickled weights are never loaded. Save it as safetensors.")
    weights: dict[str, Tensor] = {}
    for shard in shards:
        try:
            weights |= load_file(source / shard)
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"{shard} of {name} is missing or damaged: {error}. Fetch it again; a git clone needs `git lfs pull`."
            ) from None
    return weights


def _stacked(theirs: dict[str, Tensor], shape: Architecture, name: str) -> dict[str, Tensor]:
    parts, blanks = weight_parts(shape), blank(lambda: Transformer(shape)).state_dict()
    sizes = {key: [rows, *blanks[ours].shape[1:]] for ours, each in parts.items() for key, rows in each.items()}
    # Old checkpoints hold the rotary frequencies, which the settings give anyway.
    for key in sorted(theirs.keys() - sizes.keys() - {_OUTPUT}):
        if not key.endswith("rotary_emb.inv_freq"):
            raise UserError(f"{name} has the weight {key}, for which its settings have no place. Check config.json.")
    for key, size in sizes.items():
        if key not in theirs or list(theirs[key].shape) != size:
            found = f"one of {list(theirs[key].shape)}" if key in theirs else "none"
            raise UserError(f"The config.json of {name} calls for a weight {key} of size {size}, and it has {found}.")
        if theirs[key].dtype not in _TYPES:
            raise UserError(f"{name} has {key} in {theirs[key].dtype}, which is not implemented. Use it unquantized.")
    stacks = {ours: [theirs[key] for key in each] for ours, each in parts.items()}
    return {ours: torch.cat(stack) if len(stack) > 1 else stack[0] for ours, stack in stacks.items()}
