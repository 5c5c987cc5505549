"""MDLM, BD3LM and Tracformer: what each position sees, and what their likelihoods are."""

from functools import cache
from itertools import permutations, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from card.data.queries import Query, geometric_spans
from card.errors import UserError
from card.metrics.bound import bound_nats
from card.metrics.likelihood import token_nats
from card.models.attention import attend
from card.models.denoising import denoised, in_blocks, mask_weights
from card.models.sparse_attention import Reach, attend_strided
from card.models.tracformer import encoder_reach
from card.objectives import OBJECTIVES
from card.settings import DecodeSettings, ObjectiveSettings, Settings
from card.training.memory import activation_bytes
from tests.models import random_rival

SINGLE = DecodeSettings(mode="single")


def reads(model, run, calls=0):
    """[outputs, inputs]: whether each row of `run()` has a gradient at each token of one call of the embedding."""
    embedded = []
    hook = model.embedding.register_forward_hook(lambda _, __, out: embedded.append(out.requires_grad_()))
    rows = run()[0]
    hook.remove()
    direction = torch.randn(rows.size(-1), generator=torch.Generator().manual_seed(0))
    gradients = (torch.autograd.grad(row @ direction, embedded[calls], retain_graph=True)[0] for row in rows)
    return torch.stack([each[0].abs().sum(-1) > 0 for each in gradients])


def some_tokens(length, vocab_size=11):
    return torch.randint(vocab_size, (1, length), generator=torch.Generator().manual_seed(1))


def test_mdlm_sees_everything():
    model, tokens = random_rival("mdlm").transformer, some_tokens(12)
    assert reads(model, lambda: denoised(model, tokens, tokens)).all()


@pytest.mark.parametrize("length", [12, 14])
def test_bd3lm_sees_its_noisy_block_and_earlier_clean_ones_and_never_its_target(length):
    model, tokens = random_rival("bd3lm", block_size=4).transformer, some_tokens(length)
    seen, block = reads(model, lambda: denoised(model, tokens, tokens)), torch.arange(length) // 4
    clean, noisy = seen[:, :-length], seen[:, -length:]
    assert torch.equal(clean, (block < block[:, None])[:, : clean.size(1)])
    assert torch.equal(noisy, block == block[:, None])


@pytest.mark.parametrize("side", ["prefix", "suffix"])
def test_a_level_has_a_scope_of_exactly_its_power_of_two(side):
    model, tokens = random_rival("tracformer", context=64).transformer, some_tokens(64)
    distance = torch.arange(64)[:, None] - torch.arange(64)
    for level in range(1, 7):
        seen = reads(model, lambda level=level: model.encoded(side, tokens, model.rotations)[level - 1])
        assert torch.equal(seen, (distance >= 0) & (distance < 2**level))
        assert encoder_reach(level).keys <= 16


def test_the_dense_ablation_sees_the_whole_prefix_at_once():
    model, tokens = random_rival("tracformer", encoder="dense").transformer, some_tokens(24)
    assert torch.equal(
        reads(model, lambda: model.encoded("prefix", tokens, model.rotations)[0]), torch.ones(24, 24).tril() > 0
    )


@pytest.mark.parametrize("encoder", ["sparse", "dense"])
def test_tracformer_reads_all_on_each_side_of_its_target_and_never_the_target(encoder):
    model, window = random_rival("tracformer", encoder=encoder).transformer, some_tokens(25)
    left, right = (reads(model, lambda: model(window[:, :-1], known=window), calls) for calls in (0, 1))
    target = torch.arange(1, 25)[:, None]
    assert torch.equal(left, torch.arange(24) < target)
    # The suffix encoder is given the tokens from the third on, reversed.
    assert torch.equal(right.flip(1)[:, :23], torch.arange(2, 25) > target)


@pytest.mark.parametrize("loss", ["autoregressive", "arbitrary"])
def test_tracformer_trains_on_unknown_tokens_that_only_its_prefix_may_hold(loss):
    shape, windows = random_rival("tracformer", context=64).transformer.shape, some_tokens(65).repeat(32, 1)
    task = OBJECTIVES["tracformer"].task(ObjectiveSettings(loss=loss), shape)
    prefix, known, targets, weights = task.examples(windows, torch.Generator().manual_seed(0))
    assert torch.equal(weights > 0, known[:, 1:] == shape.mask_token) and torch.equal(targets, windows[:, 1:])
    assert torch.equal(prefix, (windows if loss == "autoregressive" else known)[:, :-1])
    assert weights.sum() == pytest.approx(1) and (weights > 0).all(1).any() and not (weights > 0).all()


@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_strided_attention_equals_dense_attention_under_its_mask(length, stride, keys, both_sides):
    generator = torch.Generator().manual_seed(length)
    query, earlier, later = (torch.randn(2, length, *rest, generator=generator) for rest in [(4, 8), *[(2, 2, 8)] * 2])
    distance = torch.arange(length)[:, None] - torch.arange(length)
    back = (distance >= 0) & (distance % stride == 0) & (distance < stride * keys)
    pairs = torch.cat([earlier, later, 0 * later[:, :1]], 1) if both_sides else earlier
    mask = torch.cat([back, back.T, torch.ones(length, 1) > 0], 1) if both_sides else back
    wanted = attend(query.transpose(1, 2), *(each.transpose(1, 2) for each in pairs.unbind(2)), mask)
    found = attend_strided(query, earlier, later if both_sides else None, Reach(stride, keys))
    torch.testing.assert_close(found, wanted.transpose(1, 2).flatten(2), atol=1e-5, rtol=1e-5)


def test_tracformer_s_memory_grows_with_the_length_times_its_levels():
    def for_each_level(context):
        shape = random_rival("tracformer", context=context).transformer.shape
        settings = Settings().changed({"objective.name": "tracformer"})
        return activation_bytes(settings, shape, torch.device("cpu")) / shape.layers

    assert for_each_level(1024) / for_each_level(128) == pytest.approx(8, rel=0.1)


def every_text(unknown, vocab_size=3):
    """All windows that agree with one on what is known."""
    fills = torch.tensor(list(product(range(vocab_size), repeat=int(unknown.sum()))))
    windows = some_tokens(len(unknown) + 1, vocab_size).repeat(len(fills), 1)
    windows[:, 1:][:, unknown] = fills
    return windows


QUERIES = [[1, 1, 1, 1, 1], [0, 1, 1, 0, 0, 1, 0], [1, 0, 0, 1, 1, 1, 0]]
DECODERS = [SINGLE, *(DecodeSettings(mode="threshold", threshold=0.6, block_size=k, max_steps=2) for k in (3, 16))]


@pytest.mark.parametrize("unknown", QUERIES)
@pytest.mark.parametrize(
    ("objective", "settings"),
    [("tracformer", SINGLE), *product(["mdlm", "bd3lm"], DECODERS)],
    ids=lambda each: getattr(each, "block_size", each),
)
def test_a_decoder_s_conditional_probabilities_sum_to_one(objective, settings, unknown):
    model, unknown = random_rival(objective, vocab_size=3, block_size=3).transformer, torch.tensor(unknown) > 0
    windows = every_text(unknown)
    nats = (token_nats(model, windows, settings, unknown.expand(len(windows), -1)) * unknown).sum(1)
    assert (-nats).exp().sum() == pytest.approx(1, abs=1e-4) and nats.std() > 0.1


def orders_nats(model, windows):
    """−log q [orders, texts] under each order in which the random-order sampler may fill all but the first token."""
    length, size = windows.size(1), model.shape.attention_block

    @cache
    def log_q(masked):
        # Only earlier blocks and its own are given to the model, which is how it is sampled.
        end = min(length, (min(masked) // size + 1) * size)
        noisy, block = windows[:, :end].clone(), torch.arange(end) // size
        noisy[:, list(masked)] = model.shape.mask_token
        logits = model.output(model(noisy, mask=block <= block[:, None]))
        return logits.log_softmax(-1).gather(2, windows[:, :end, None])[..., 0]

    blocks = [[p for p in range(1, length) if p // size == b] for b in range(-(-length // size))]
    return torch.stack(
        [
            -sum(log_q(frozenset(order[step:]))[:, order[step]] for order in orders for step in range(len(order)))
            for orders in product(*map(permutations, blocks))
        ]
    )


@pytest.mark.parametrize("objective", ["mdlm", "bd3lm"])
def test_the_bound_lies_above_the_random_order_sampler_s_exact_likelihood(objective):
    model = random_rival(objective, vocab_size=3, block_size=3).transformer
    windows, unknown = every_text(torch.ones(5) > 0), torch.arange(6) > 0
    by_order = orders_nats(model, windows)
    exact, bound = -(-by_order).exp().mean(0).log(), by_order.mean(0)
    assert (-exact).exp().sum() == pytest.approx(1, abs=1e-4)
    assert (bound > exact).all() and (bound - exact).mean() > 0.01
    # What `card eval` reports estimates that very bound.
    some = torch.arange(0, len(windows), 27)
    repeated = windows[some].repeat(400, 1)
    estimate = bound_nats(model, repeated, unknown.expand(len(repeated), -1)).sum(1).view(400, -1).mean(0)
    torch.testing.assert_close(estimate, bound[some], rtol=0.02, atol=0)


@pytest.mark.parametrize("objective", ["mdlm", "bd3lm"])
def test_the_training_loss_estimates_the_bound(objective):
    model, windows = random_rival(objective, block_size=3).transformer, some_tokens(8).repeat(4000, 1)
    task = OBJECTIVES[objective].task(ObjectiveSettings(), model.shape)
    loss = task.loss(model, *task.examples(windows, torch.Generator().manual_seed(0)))
    clean = windows[:300, :-1]
    assert loss.item() == pytest.approx(bound_nats(model, clean, clean >= 0).mean().item(), rel=0.02)


@given(st.integers(1, 30), st.integers(2, 9), st.floats(0, 0.999))
def test_each_block_s_weights_add_up_to_its_unknown_tokens(length, size, noise_level):
    unknown = in_blocks(some_tokens(length) > 3, size)
    weights = mask_weights(torch.full(unknown.shape[:2], noise_level), torch.rand(unknown.shape), unknown)
    torch.testing.assert_close(weights.sum(-1), unknown.sum(-1).float())
    assert not weights[~unknown].any()


@pytest.mark.parametrize(("mean", "ratio"), [(50, 0.1), (50, 0.9), (3, 0.5)])
def test_spans_have_their_mean_length_and_their_share(mean, ratio):
    unknown = geometric_spans(
        torch.full((50,), mean), torch.full((50,), ratio), 20_000, torch.Generator().manual_seed(0)
    )
    spans = (unknown[:, 1:] & ~unknown[:, :-1]).sum()
    assert (unknown.float().mean(), unknown.sum() / spans) == pytest.approx((ratio, mean), rel=0.08)


def test_ranges_are_shares_of_the_window():
    assert Query.parse("0.2-0.3, .4-.6").unknown([0], 10)[0].nonzero().flatten().tolist() == [2, 4, 5]


@pytest.mark.parametrize("text", ["", "0.5", "0.7-0.2", "25-75", "spans:0:0.5", "spans:5:2", "spans:5", "0.1-0.2,"])
def test_what_is_no_query_is_refused(text):
    with pytest.raises(UserError, match="is not a query"):
        Query.parse(text)
