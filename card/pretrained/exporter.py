"""Writes one of our models as a folder that `transformers` loads without custom code."""

from pathlib import Path

import tokenizers
import torch
from safetensors.torch import load_file
from tokenizers.processors import TemplateProcessing
from transformers import GenerationConfig, PreTrainedTokenizerFast

from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.models.bundle import WEIGHTS, write_weights
from card.models.config import ModelConfig
from card.pretrained.families import config_of, weight_parts
from card.records import staged


def export(source: Path, target: Path) -> str:
    """Returns the class that loads it. MASK and the draft head are left out: they have no place there."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists, and is not an empty folder. Give a new one.")
    ours = ModelConfig.read(source)
    if not ours.architecture.causal:
        raise UserError(f"transformers has no class for a model trained as {ours.objective}. Export a causal one.")
    shape, tokenizer, stored = ours.architecture, ours.tokenizer(source), load_file(source / WEIGHTS)
    # fp16 is only how we store what was trained in fp32 or bf16; activations may overflow it.
    dtype = torch.bfloat16 if stored["embedding.weight"].dtype == torch.bfloat16 else torch.float32
    ends = tokenizer.markers.ends
    tokens = {"bos_token_id": tokenizer.start, "eos_token_id": ends[0] if len(ends) == 1 else ends}
    config = config_of(shape, dtype=dtype, **tokens)
    weights: dict[str, torch.Tensor] = {}
    for name, parts in weight_parts(shape).items():
        rows = list(parts.values())
        weights |= zip(parts, (part.clone() for part in stored[name][: sum(rows)].split(rows)), strict=True)
    with staged(target) as draft:
        config.save_pretrained(draft)
        GenerationConfig(**tokens).save_pretrained(draft)
        _their_tokenizer(tokenizer, config.max_position_embeddings).save_pretrained(draft)
        write_weights(weights, draft / WEIGHTS)
    return str(config.architectures[0])


def _their_tokenizer(tokenizer: Tokenizer, context: int) -> PreTrainedTokenizerFast:
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    if tokenizer.markers.opens_prompts:
        start = backend.id_to_token(tokenizer.start)
        backend.post_processor = TemplateProcessing(f"{start} $A", f"{start} $A $B", [(start, tokenizer.start)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=tokenizer.chat_template,
        model_max_length=context,
        **tokenizer.markers.roles,
    )
