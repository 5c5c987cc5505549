import math
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from card.objectives import OBJECTIVES
from card.objectives.card import context_weights, soft_tail_mask
from card.settings import ObjectiveSettings
from tests.models import random_transformer


def slow_mask(t, priority, tail_factor):
    length = len(priority)
    count = max(1, math.floor(length * t))
    window = min(length, math.floor(tail_factor * count))
    chosen = sorted(range(length - window, length), key=lambda i: priority[i])[:count]
    return [i in chosen for i in range(length)]


def slow_weights(m, p, beta):
    """w_n for the tokens n = 1 … L."""
    cost = [m[i] * (1 + (m[i - 1] if i else 0)) for i in range(len(m))]
    return [1 / (beta + sum(cost[i] * (1 - p) ** (n - 1 - i) for i in range(n))) for n in range(1, len(m) + 1)]


@given(st.integers(1, 40), st.floats(1, 50), st.integers(0, 1000))
def test_masks_equal_a_slow_loop(length, tail_factor, seed):
    generator = torch.Generator().manual_seed(seed)
    t, priority = torch.rand(6, generator=generator), torch.rand(6, length, generator=generator)
    expected = [slow_mask(*row, tail_factor) for row in zip(t.tolist(), priority.tolist(), strict=True)]
    assert soft_tail_mask(t, priority, tail_factor).tolist() == expected


def test_masks_fall_uniformly_in_their_window():
    priority = torch.rand(12_000, 8, generator=torch.Generator().manual_seed(0))
    patterns = Counter(map(tuple, soft_tail_mask(torch.full((12_000,), 0.25), priority, 2.0).tolist()))
    assert len(patterns) == math.comb(4, 2)
    assert all(not any(pattern[:4]) and 1850 < count < 2150 for pattern, count in patterns.items())


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.floats(0, 1), st.floats(0.01, 10))
def test_weights_equal_a_slow_loop(masked, decay, smoothing):
    weights = context_weights(torch.tensor([masked]), decay, smoothing)[0]
    assert weights.tolist() == pytest.approx(slow_weights(masked, decay, smoothing), rel=1e-4)


def test_weights_after_adjacent_masks():
    weights = context_weights(torch.tensor([[False] + [True] * 30]), 0.5, 1.0)[0]
    assert weights[[0, 1, 2, 3, -1]].tolist() == pytest.approx([1, 0.5, 0.2857, 0.2353, 0.2], abs=1e-4)


def draw(name, **settings):
    model = random_transformer()
    task = OBJECTIVES[name].task(ObjectiveSettings(**settings), model.shape)
    generator = torch.Generator().manual_seed(1)
    windows = torch.randint(11, (3, 25), generator=generator)
    examples = task.examples(windows, generator)
    return model, windows, examples, task.loss(model, *examples).item()


def predict(model, tokens):
    return model.output(model(torch.tensor([tokens])))[0, -1].log_softmax(-1)


def test_the_papers_loss_predicts_clean_tokens_from_corrupted_prefixes():
    model, windows, (inputs, _, _), loss = draw("card", recipe="paper", decay=0.3, smoothing=2.0)
    total = weight_sum = 0
    for clean, corrupted in zip(windows.tolist(), inputs.tolist(), strict=True):
        masked = [token == model.shape.mask_token for token in corrupted]
        assert any(masked)
        assert all(m or a == b for m, a, b in zip(masked, clean, corrupted, strict=False))
        for n, weight in enumerate(slow_weights(masked, 0.3, 2.0), 1):
            total -= weight * predict(model, corrupted[:n])[clean[n]].item()
            weight_sum += weight
    assert loss == pytest.approx(total / weight_sum, rel=1e-4)


def test_the_autoregressive_loss_is_the_mean_cross_entropy():
    model, windows, _, loss = draw("ar")
    expected = F.cross_entropy(model.output(model(windows[:, :-1])).mT, windows[:, 1:])
    assert loss == pytest.approx(expected.item(), rel=1e-5)


def test_each_branch_equals_a_sequence_of_its_own():
    model, windows, (_, anchors, _), loss = draw("card", recipe="branch", branches=5, branch_weight=0.3)
    taught = 0
    for clean, own in zip(windows.tolist(), anchors.tolist(), strict=True):
        for anchor in own:
            for depth, weight in enumerate([1, 0.6, 0.4, 0.3], 1):
                teacher = predict(model, clean[: anchor + depth + 1]).exp()
                pupil = predict(model, clean[: anchor + 1] + [model.shape.mask_token] * depth)
                taught -= weight * (teacher * pupil).sum().item() / (2.3 * 5 * 3)
    assert loss == pytest.approx(draw("ar")[-1] + 0.3 * taught, rel=1e-4)
