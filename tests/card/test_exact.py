import itertools
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from card.decoding import graphs, sampling
from card.decoding.engine import Engine
from card.decoding.planner import Planner
from card.decoding.request import Request
from card.models.clues import clues_at
from card.settings import DecodeSettings
from tests.models import random_bundle, with_shortlist_head

SOURCES = ["head", "copy", "masks"]
SAMPLINGS = [
    {"temperature": 1.0},
    {"temperature": 0.6},
    {"temperature": 1.3, "top_k": 2},
    {"temperature": 0.9, "top_p": 0.7},
]
PROMPT = (0, 1, 2, 3, 1, 2, 0, 1, 2)


@pytest.fixture(autouse=True)
def repeatable_seeds(monkeypatch):
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)


@pytest.mark.parametrize("drafts", SOURCES)
@pytest.mark.parametrize("length", [None, 1, 4])
@pytest.mark.parametrize("own", [{"temperature": 0}, *({**each, "seed": 7} for each in SAMPLINGS)])
def test_greedy_or_seeded_text_equals_one_token_decoding(drafts, length, own):
    engine, prompts = Engine(random_bundle(5), False), [(0,), PROMPT, (0, 4, 4)]
    single, exact = (
        engine.run(Request(prompt, 50, settings, fixed_length=True) for prompt in prompts)
        for settings in (
            DecodeSettings(mode="single", **own),
            DecodeSettings(drafts=drafts, draft_length=length, **own),
        )
    )
    assert [each.generated for each in exact] == [each.generated for each in single]
    if length:
        verdicts = [verdict for each in exact for verdict in each.verdicts]
        assert any(accepted for _, accepted in verdicts)


def reference_shares(logits, temperature, top_k=0, top_p=1.0):
    warpers = [transformers.TemperatureLogitsWarper(temperature), transformers.TopKLogitsWarper(top_k or 99)]
    return transformers.LogitsProcessorList([*warpers, transformers.TopPLogitsWarper(top_p)])(None, logits).softmax(-1)


@given(st.floats(0.1, 3), st.integers(0, 25), st.floats(0.01, 1), st.integers(0, 999))
def test_truncation_agrees_with_transformers(temperature, top_k, top_p, seed):
    logits, heat = torch.randn(3, 20, generator=torch.Generator().manual_seed(seed)), torch.tensor([temperature])
    ours = sampling.truncate(logits[None], heat, torch.tensor([top_k or 20]), torch.tensor([top_p]))
    expected = reference_shares(logits, temperature, top_k, top_p)
    torch.testing.assert_close(sampling.probabilities(ours, heat)[0], expected, atol=1e-5, rtol=1e-4)


def fit_to_the_model(own, shortlist=None, **decode):
    """The p-value of 2,000 unseeded four-token samples under the model's enumerated distribution."""
    bundle = random_bundle(4, sharpness=1)
    bundle = with_shortlist_head(bundle, shortlist) if shortlist else bundle
    texts = torch.tensor([PROMPT + text for text in itertools.product(range(4), repeat=4)])
    logits = bundle.transformer.output(bundle.transformer(texts))[:, -5:-1].flatten(0, 1)
    shares = reference_shares(logits, **own).gather(1, texts[:, -4:].reshape(-1, 1)).view(-1, 4).double().prod(1)
    request = Request(PROMPT, 4, DecodeSettings(**own, **decode), fixed_length=True)
    counts = Counter(tuple(sequence.tokens) for sequence in Engine(bundle, False).run([request] * 2000))
    seen, expected = np.array([counts[tuple(text)] for text in texts.tolist()]), (shares / shares.sum()).numpy() * 2000
    if seen[expected == 0].any():
        return 0.0
    # The chi-squared test wants five or more expected in each cell, so the rare texts share one.
    rare = expected < max(5, np.sort(expected[expected > 0])[1])
    return chisquare([*seen[~rare], seen[rare].sum()], [*expected[~rare], expected[rare].sum()]).pvalue


@pytest.mark.parametrize("own", SAMPLINGS)
@pytest.mark.parametrize("decode", [{"mode": "single"}, *({"drafts": each, "draft_length": 2} for each in SOURCES)])
def test_unseeded_samples_have_the_models_distribution(own, decode):
    assert fit_to_the_model(own, **decode) > 0.001


@pytest.mark.parametrize("own", SAMPLINGS)
def test_a_head_that_scores_only_some_tokens_keeps_that_distribution(own):
    assert fit_to_the_model(own, shortlist=2, drafts="head", draft_length=2) > 0.001


@pytest.mark.parametrize("fault", ["lenient", "no residual"])
def test_that_test_fails_when_the_rule_is_broken(monkeypatch, fault):
    verify = sampling.verify
    if fault == "lenient":
        monkeypatch.setattr(graphs, "verify", lambda p, drafts, q, *rest: verify(p, drafts, q / 2, *rest))
    else:
        monkeypatch.setattr(torch.Tensor, "relu", lambda difference: difference * 0)
    assert fit_to_the_model(SAMPLINGS[0], drafts="head", draft_length=2) < 1e-5


def test_a_seeded_text_does_not_depend_on_the_draft_lengths(monkeypatch):
    lengths = random.Random(0)
    monkeypatch.setattr(Planner, "length", lambda *_: lengths.randrange(9))
    engine, request = Engine(random_bundle(5), False), Request(PROMPT, 40, DecodeSettings(seed=-3), fixed_length=True)
    runs = [engine.run([request])[0] for _ in range(4)]
    assert len({tuple(run.verdicts) for run in runs}) == 4
    assert len({tuple(run.tokens) for run in runs}) == 1
    assert engine.run([replace(request, settings=DecodeSettings(seed=2**32 - 3))])[0].tokens != runs[0].tokens


@pytest.mark.parametrize("batch_size", [1, 16])
@pytest.mark.parametrize(("acceptance", "row_cost"), [(0.9, 0.05), (0.7, 0.2), (0.5, 0.3), (0.6, 0.9), (0.0, 0.1)])
@pytest.mark.parametrize("fixed_cost", [0, 0.55])
def test_the_planner_comes_close_to_the_best_fixed_length(batch_size, acceptance, row_cost, fixed_cost):
    def cost_of(length):
        return 1 + row_cost * length + fixed_cost * (length > 0)

    chance, planner, tokens, seconds = random.Random(0), Planner(), 0, 0
    for _ in range(4000):
        length = planner.length(batch_size)
        accepted = [
            next((n for n in range(length) if chance.random() >= acceptance), length) for _ in range(batch_size)
        ]
        cost = cost_of(length)
        planner.observe(length, accepted, cost * chance.uniform(0.97, 1.03) * (10 if chance.random() < 0.01 else 1))
        tokens, seconds = tokens + 1 + sum(accepted) / batch_size, seconds + cost
    best = max(sum(acceptance**depth for depth in range(k + 1)) / cost_of(k) for k in range(9))
    assert tokens / seconds > 0.95 * best


@given(st.lists(st.integers(0, 2), min_size=1, max_size=30))
def test_the_heads_clues_equal_a_slow_search_of_the_text_so_far(text):
    clues = clues_at(torch.tensor([text]), torch.arange(len(text))[None])
    for position in range(len(text)):
        seen = text[: position + 1]
        ends = [(n, end) for n in (1, 2, 3, 4) for end in range(n, len(seen)) if seen[end - n : end] == seen[-n:]]
        matched, end = max(ends, default=(0, None))
        assert (clues.matched[0, position], clues.copied[0, position]) == (matched, seen[end] if matched else 0)


def test_the_head_reads_the_true_text_whatever_was_drafted_before(monkeypatch):
    lengths, engine, calls = random.Random(0), Engine(random_bundle(5, sharpness=0.5), False), []
    monkeypatch.setattr(Planner, "length", lambda *_: lengths.randrange(4))
    sequence = engine.accept(Request(PROMPT, 50, DecodeSettings(seed=1), fixed_length=True))

    def check(module, inputs):
        known = len(sequence.tokens) - 1
        calls.append(inputs[1][0, :known].tolist() == sequence.tokens[:known])

    engine.kernels["draft"].register_forward_pre_hook(check)
    engine.submit(sequence)
    engine.finish([sequence])
    assert set(calls) == {True}
