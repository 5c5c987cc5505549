"""Tiny random models of the Llama family, made and saved by `transformers`. Nothing is downloaded."""

import json
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from tokenizers.processors import TemplateProcessing

from tests.models import real_text

VOCABULARY = 400
SPECIALS = ["<unk>", "<s>", "</s>", "<|user|>", "<|end|>"]
TEMPLATE = (
    "{{ bos_token or '' }}{% for each in messages %}<|user|>{{ each.role }}\n{{ each.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<|user|>assistant\n{% endif %}"
)


def _trained(pre_tokenizer, size, alphabet=()):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIALS, initial_alphabet=list(alphabet), show_progress=False
    )
    backend.train_from_iterator([real_text(30_000)], trainer)
    model = json.loads(backend.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


@cache
def byte_level_tokenizer():
    """As Qwen's and SmolLM2's: no start token, and fewer tokens than the model has rows."""
    vocab, merges = _trained(pre_tokenizers.ByteLevel(False), VOCABULARY - 20, pre_tokenizers.ByteLevel.alphabet())
    roles = {"unk_token": "<unk>", "eos_token": "</s>", "pad_token": "</s>", "extra_special_tokens": SPECIALS[1:]}
    return transformers.Qwen2Tokenizer(vocab, merges, chat_template=TEMPLATE, **roles)


@cache
def sentencepiece_tokenizer():
    """As Llama 2's and Mistral's: a start token, a space before the text, and bytes for what it lacks."""
    vocab, merges = _trained(pre_tokenizers.Metaspace(), VOCABULARY - 256)
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    made = transformers.LlamaTokenizer(vocab, merges, chat_template=TEMPLATE, extra_special_tokens=SPECIALS[3:])
    made.backend_tokenizer.post_processor = TemplateProcessing("<s> $A", "<s> $A $B", [("<s>", 1)])
    return made


def save_model(folder, family="llama", dtype=torch.float32, shard="1GB", **changes):
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 128,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **settings | changes)
    )
    for weight in model.parameters():
        weight.data = 1 + 0.2 * torch.randn_like(weight) if weight.ndim == 1 else torch.randn_like(weight) / 6
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    (byte_level_tokenizer() if family.startswith("qwen") else sentencepiece_tokenizer()).save_pretrained(folder)
    return folder


def their_model(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
