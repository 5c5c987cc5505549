import pytest
import torch
import transformers

from card.models.attention import attend
from card.models.cache import Cache
from card.models.linear import SerialLinear, ThreadedLinear, packable, packed
from tests.models import random_transformer

TOKENS = torch.randint(12, (2, 24), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("changed", [0, 7, 23])
def test_a_position_sees_all_of_its_past_and_none_of_its_future(changed):
    model, other = random_transformer(), TOKENS.clone()
    other[:, changed] = (other[:, changed] + 1) % 12
    difference = (model(TOKENS) - model(other)).abs().amax(-1)
    assert (difference[:, :changed] == 0).all()
    assert (difference[:, changed:] > 1e-5).all()


@pytest.mark.parametrize("sizes", [[24], [1] * 24, [5, 1, 7, 11]])
def test_cached_equals_uncached(sizes):
    model = random_transformer()
    store, outputs = model.new_cache_store(2, 24), []
    for positions in torch.arange(24).split(sizes):
        span = int(positions[-1]) + 1
        visible = torch.arange(span) <= positions[:, None]
        outputs.append(model(TOKENS[:, positions], positions, visible, Cache(store, positions.expand(2, -1), span)))
    torch.testing.assert_close(torch.cat(outputs, 1), model(TOKENS), atol=1e-5, rtol=1e-4)


def test_it_computes_what_qwen3_does():
    model = random_transformer()
    sizes = {"hidden_size": 32, "intermediate_size": 48, "head_dim": 8, "vocab_size": 11}
    peer = transformers.Qwen3ForCausalLM(
        transformers.Qwen3Config(num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, **sizes)
    )
    weights = {
        "model.embed_tokens": model.embedding.weight[:11],
        "model.norm": model.norm.weight,
        "lm_head": model.output.weight,
    }
    for layer, block in enumerate(model.blocks):
        attention, feed_forward = block.attention, block.feed_forward
        own = {
            **dict(
                zip(
                    ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
                    attention.qkv.weight.split([32, 16, 16]),
                    strict=True,
                )
            ),
            **dict(zip(["mlp.gate_proj", "mlp.up_proj"], feed_forward.gate_up.weight.chunk(2), strict=True)),
            "self_attn.o_proj": attention.out.weight,
            "self_attn.q_norm": attention.query_norm.weight,
            "self_attn.k_norm": attention.key_norm.weight,
            "mlp.down_proj": feed_forward.out.weight,
            "input_layernorm": block.attention_norm.weight,
            "post_attention_layernorm": block.feed_forward_norm.weight,
        }
        weights |= {f"model.layers.{layer}.{name}": weight for name, weight in own.items()}
    peer.load_state_dict({f"{name}.weight": weight for name, weight in weights.items()})
    tokens = TOKENS % 11
    torch.testing.assert_close(model.output(model(tokens)), peer(tokens).logits.detach(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("masked_rows", [0, 3, 8])
def test_the_bf16_attention_kernel_agrees_with_fp32(masked_rows):
    generator = torch.Generator().manual_seed(0)
    parts = torch.randn(3, 2, 2, 8, 16, generator=generator).bfloat16()
    mask = (torch.rand(masked_rows, 8, generator=generator) < 0.5) | (torch.arange(8) == 0) if masked_rows else None
    torch.testing.assert_close(attend(*parts, mask).float(), attend(*parts.float(), mask), atol=0.03, rtol=0.03)


@pytest.mark.skipif(not packable(random_transformer()), reason="this CPU has no fbgemm")
@pytest.mark.parametrize("kernel", [ThreadedLinear, SerialLinear])
def test_packing_changes_no_result_and_never_rounds(kernel):
    model = random_transformer()
    fast = packed(model, kernel)
    assert isinstance(fast.output, kernel)
    torch.testing.assert_close(fast.output(fast(TOKENS)), model.output(model(TOKENS)), atol=1e-4, rtol=1e-4)
    model.output.weight += 1e-5
    assert packed(model, kernel) is model
