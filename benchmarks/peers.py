"""Our models' counterparts in `transformers`."""

from typing import Any

from card.models.config import Architecture


def qwen3_like(shape: Architecture) -> Any:
    """A Qwen3 of the same shape does the same arithmetic, whatever its weights."""
    from transformers import Qwen3Config, Qwen3ForCausalLM

    config = Qwen3Config(
        vocab_size=shape.vocab_size,
        hidden_size=shape.width,
        intermediate_size=shape.feed_forward,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_width,
    )
    return Qwen3ForCausalLM(config)
