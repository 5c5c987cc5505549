import pytest
import torch

from card.models.attention import attend
from card.models.cache import Cache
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


@pytest.mark.parametrize("masked_rows", [0, 3, 8])
def test_the_bf16_attention_kernel_agrees_with_fp32(masked_rows):
    generator = torch.Generator().manual_seed(0)
    parts = torch.randn(3, 2, 2, 8, 16, generator=generator).bfloat16()
    mask = (torch.rand(masked_rows, 8, generator=generator) < 0.5) | (torch.arange(8) == 0) if masked_rows else None
    torch.testing.assert_close(attend(*parts, mask).float(), attend(*parts.float(), mask), atol=0.03, rtol=0.03)
