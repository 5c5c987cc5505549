"""The Llama family as `transformers` describes it, and as `Architecture` does: settings and names of weights."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from card.errors import UserError, first_line
from card.models.config import FILE_NAME, Architecture, RopeScaling
from card.settings import MAX_CONTEXT

_CLASSES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
# Dynamic scaling sets in only past the model's context, where nothing is decoded.
_UNSCALED, _SCALED = ("default", "dynamic"), ("linear", "llama3", "yarn")
_SIZES = {
    "vocab_size": "vocab_size",
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "feed_forward": "intermediate_size",
    "norm_eps": "rms_norm_eps",
    "tied": "tie_word_embeddings",
}
_REACH = "max_position_embeddings", "use_sliding_window", "layer_types"
_ONLY_VALUES: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "rope_interleaved": (False,),
    "is_causal": (True,),
    "quantization_config": (),
    "auto_map": (),
    "rope_type": (*_UNSCALED, *_SCALED),
    "partial_rotary_factor": (1,),
}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is not a JSON object: {error}. Restore it.") from None


def read_config(folder: Path, name: str) -> Any:
    """The model's settings, if each of them is implemented. No code of the model's own is run."""
    stated = read_json(folder / FILE_NAME)
    if not isinstance(family := stated.get("model_type"), str) or family not in _CLASSES:
        raise UserError(f"{name} has the model_type {family!r}, which is not implemented. Use {', '.join(_CLASSES)}.")
    _refuse_others(name, stated, _ONLY_VALUES | {"architectures": ([f"{_CLASSES[family]}ForCausalLM"],)})
    try:
        config = AutoConfig.for_model(**stated)
    except Exception as error:
        # Its validators raise classes of their own, besides KeyError and ValueError.
        raise UserError(f"The {FILE_NAME} of {name} is not valid: {' '.join(str(error).split())}") from None
    _refuse_others(name, config.rope_parameters, _ONLY_VALUES)
    return config


def architecture_of(config: Any) -> Architecture:
    """A sliding window becomes the context: within it, attention is the same as without."""
    rope, scaling = config.rope_parameters, None
    if rope["rope_type"] in _SCALED:
        try:
            frequencies, gain = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
        except (KeyError, TypeError) as error:
            raise UserError(f"The rotary scaling {rope} is not valid: {first_line(error)}") from None
        scaling = RopeScaling(dict(rope), frequencies.tolist(), float(gain))
    slides = config.model_type == "mistral" or "sliding_attention" in (getattr(config, "layer_types", None) or ())
    window = getattr(config, "sliding_window", None) if slides else None
    context = min(config.max_position_embeddings, window or MAX_CONTEXT, MAX_CONTEXT)
    further = {key: getattr(config, key) for key in _REACH if hasattr(config, key)} | {"sliding_window": window}
    return Architecture(
        **{ours: getattr(config, theirs) for ours, theirs in _SIZES.items()},
        context=context,
        qk_norm=config.model_type == "qwen3",
        rope_theta=float(rope["rope_theta"]),
        head_size=getattr(config, "head_dim", None),
        qkv_bias=config.model_type == "qwen2",
        rope_scaling=scaling,
        past_context=further if context < config.max_position_embeddings else None,
    )


def config_of(shape: Architecture, **more: Any) -> Any:
    family = "qwen3" if shape.qk_norm else "qwen2" if shape.qkv_bias else "llama"
    reach: dict[str, Any] = {"max_position_embeddings": shape.context} | (shape.past_context or {})
    # Mistral is Llama with a window, and without the rule that the heads divide the width.
    if family == "llama" and (shape.width % shape.heads or reach.get("sliding_window")):
        family, reach = "mistral", {"sliding_window": None} | reach
    unscaled = {"rope_type": "default", "rope_theta": shape.rope_theta}
    return AutoConfig.for_model(
        family,
        **{theirs: getattr(shape, ours) for ours, theirs in _SIZES.items()},
        **reach,
        architectures=[f"{_CLASSES[family]}ForCausalLM"],
        head_dim=shape.head_width,
        rope_parameters=dict(shape.rope_scaling.parameters) if shape.rope_scaling else unscaled,
        **more,
    )


def weight_parts(shape: Architecture) -> dict[str, dict[str, int]]:
    """For each stored weight of ours: those of `transformers` that are stacked in it, with their numbers of rows."""
    queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    qkv = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
    block = {
        "attention_norm": {"input_layernorm": shape.width},
        "attention.qkv": qkv,
        "attention.out": {"self_attn.o_proj": shape.width},
        "feed_forward_norm": {"post_attention_layernorm": shape.width},
        "feed_forward.gate_up": {"mlp.gate_proj": shape.feed_forward, "mlp.up_proj": shape.feed_forward},
        "feed_forward.out": {"mlp.down_proj": shape.width},
    }
    if shape.qk_norm:
        block["attention.query_norm"] = {"self_attn.q_norm": shape.head_width}
        block["attention.key_norm"] = {"self_attn.k_norm": shape.head_width}
    parts = {
        "embedding.weight": {"model.embed_tokens.weight": shape.vocab_size},
        "norm.weight": {"model.norm.weight": shape.width},
        **({} if shape.tied else {"output.weight": {"lm_head.weight": shape.vocab_size}}),
    }
    for layer in range(shape.layers):
        ours, theirs = f"blocks.{layer}", f"model.layers.{layer}"
        for name, stacked in block.items():
            parts[f"{ours}.{name}.weight"] = {f"{theirs}.{each}.weight": rows for each, rows in stacked.items()}
        if shape.qkv_bias:
            parts[f"{ours}.attention.qkv_bias"] = {f"{theirs}.{each}.bias": rows for each, rows in qkv.items()}
    return parts


def _refuse_others(name: str, stated: dict[str, Any], allowed: dict[str, tuple[object, ...]]) -> None:
    for key, values in allowed.items():
        if stated.get(key) not in (None, *values):
            advice = f"with {key} {' or '.join(map(json.dumps, values))}" if values else "that was published without it"
            raise UserError(
                f"{name} has {key} {json.dumps(stated[key])[:80]}, which is not implemented. Use a model {advice}."
            )
