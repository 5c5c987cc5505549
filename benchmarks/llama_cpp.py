"""llama.cpp as a peer: a Llama-shaped model as a GGUF file, and `llama-server` on it."""

import json
import urllib.request
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import gguf
import torch

from benchmarks.servers import running

# Its own prompt lookup, with the lengths of match and draft that served it best.
DRAFTING = {
    "no drafts": [],
    **{
        f"lookup {match}/{draft}": [
            *("--spec-type", "ngram-simple"),
            *("--spec-ngram-simple-size-n", str(match), "--spec-ngram-simple-size-m", str(draft)),
        ]
        for match, draft in ((3, 3), (4, 7))
    },
}


def write_gguf(model: Any, tokenizer: Any, kind: str, path: Path) -> Path:
    """`model` and its byte-level `tokenizer` are those of `transformers`; `kind` is F32, F16 or Q8_0."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring channels, where `transformers` rotates a head's two halves.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        stored = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        data = gguf.quantize(weight.detach().numpy(), stored)
        writer.add_tensor(str(names.get_name(name, [".weight"])), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def server(path: Path, options: Sequence[str], slots: int = 1) -> AbstractContextManager[str]:
    sizes = ["--threads", str(torch.get_num_threads()), "--parallel", str(slots), "--ctx-size", str(512 * slots)]
    # Its own kernels read a prompt sooner than its BLAS device does.
    quiet = ["--device", "none", "--cache-ram", "0", "--log-disable"]
    return running(["llama-server", "--model", str(path), *sizes, *quiet, *options], "/health")


def sampling(temperature: float) -> dict[str, Any]:
    """Plain draws, as ours are. Without these it would truncate, and reuse an earlier prompt."""
    return {"temperature": temperature, "samplers": ["temperature"], "cache_prompt": False}


def complete(address: str, prompt: Sequence[int], tokens: int, temperature: float) -> tuple[list[int], float]:
    """The tokens, and the seconds by the server's own clock, which leaves HTTP out."""
    body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "return_tokens": True, **sampling(temperature)}
    request = urllib.request.Request(f"{address}/completion", json.dumps(body).encode())
    with urllib.request.urlopen(request) as reply:
        answer = json.load(reply)
    return answer["tokens"], (answer["timings"]["prompt_ms"] + answer["timings"]["predicted_ms"]) / 1000
