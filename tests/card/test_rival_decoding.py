"""The decoders of MDLM, BD3LM and Tracformer, and infilling."""

from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
import torch
from scipy.stats import chisquare

import card
from card.decoding.engine import Engine
from card.decoding.request import FREE, Request
from card.errors import UserError
from card.infilling import infill_request
from card.metrics.likelihood import token_nats
from card.settings import DecodeSettings
from tests.card.test_rivals import orders_nats
from tests.models import random_bundle, random_rival

THRESHOLD = {"mode": "threshold", "threshold": 0.6, "block_size": 3, "max_steps": 2}
CASES = [
    *product(["mdlm", "bd3lm"], [{"mode": "ancestral"}, {"mode": "single"}, THRESHOLD]),
    ("tracformer", {"mode": "single"}),
]
each_decoder = pytest.mark.parametrize(("objective", "mode"), CASES, ids=[f"{o}-{m['mode']}" for o, m in CASES])


def assert_drawn_from(made, texts, probabilities):
    counts = Counter(made)
    observed, expected = torch.tensor([counts[text] for text in texts]), probabilities.double() * len(made)
    common = expected >= 5
    pooled = [[*each[common].tolist(), each[~common].sum().item() + 1] for each in (observed, expected)]
    assert observed.sum() == len(made) and chisquare(*pooled, sum_check=False).pvalue > 1e-3


@each_decoder
def test_samples_follow_the_likelihood_that_is_scored(objective, mode):
    bundle, settings = (
        random_rival(objective, vocab_size=3, block_size=3, sharpness=1),
        DecodeSettings(**mode, temperature=1),
    )
    texts = [(0, *rest) for rest in product(range(3), repeat=4)]
    if settings.mode == "ancestral":
        probabilities = (-orders_nats(bundle.transformer, torch.tensor(texts))).exp().mean(0)
    else:
        probabilities = (-token_nats(bundle.transformer, torch.tensor(texts), settings).sum(1)).exp()
    requests = [Request((0,), 4, replace(settings, seed=seed), fixed_length=True) for seed in range(3000)]
    assert_drawn_from([tuple(each.tokens) for each in Engine(bundle, False).run(requests)], texts, probabilities)


@pytest.mark.parametrize("objective", ["mdlm", "tracformer"])
def test_infills_follow_the_conditional_likelihood(objective):
    bundle, settings = random_rival(objective, vocab_size=3, sharpness=1), DecodeSettings(mode="single", temperature=1)
    texts = [(0, 2, a, b, 1, c, 2, 1) for a, b, c in product(range(3), repeat=3)]
    unknown = torch.tensor([0, 1, 1, 0, 1, 0, 0]).expand(27, -1) > 0
    probabilities = (-(token_nats(bundle.transformer, torch.tensor(texts), settings, unknown) * unknown).sum(1)).exp()
    requests = [
        infill_request((0, 2), (FREE, FREE, 1, FREE, 2, 1), replace(settings, seed=seed)) for seed in range(3000)
    ]
    assert_drawn_from([(*each.tokens, 2, 1) for each in Engine(bundle, False).run(requests)], texts, probabilities)


def varied_requests(mode, infills):
    settings = [DecodeSettings(**mode, seed=seed, temperature=seed % 3 / 2) for seed in range(9)]
    plain = [Request((0, *range(1, 1 + n)), 30 - 3 * n, each, fixed_length=True) for n, each in enumerate(settings)]
    gaps = [infill_request((0, 5), (FREE,) * n + (3, 4, FREE, 7), settings[n]) for n in range(1, 4)]
    return plain + gaps * infills


@each_decoder
def test_a_request_s_text_does_not_depend_on_its_company(objective, mode):
    engine = Engine(random_rival(objective, block_size=4), compile=False, max_batch=5)
    requests = varied_requests(mode, infills=objective != "bd3lm")
    together = [each.tokens for each in engine.run(requests)]
    assert together == [engine.run([request])[0].tokens for request in requests]
    assert len(together[0]) == 24


def test_passes_are_counted_as_they_are_made():
    for mode, passes in ({"mode": "single"}, 12), (THRESHOLD | {"threshold": 1, "block_size": 4}, 6):
        request = Request((0, 1, 2, 3), 12, DecodeSettings(**mode), fixed_length=True)
        assert Engine(random_rival("bd3lm", block_size=4), compile=False).run([request])[0].forwards == passes


@pytest.fixture(params=["mdlm", "tracformer"])
def infiller(request, tmp_path):
    random_rival(request.param, vocab_size=None, context=64).save(tmp_path / "model")
    return card.load(tmp_path / "model", compile=False)


def test_an_infill_keeps_the_given_text_and_fills_each_gap(infiller):
    made = infiller.infill("é \\[[1]] [[3]] b[[ 2 ]]", seed=1)
    assert made.text == f"é [[1]] {made.fills[0]} b{made.fills[1]}"
    assert (made.tokens, made.forwards) == (5, 5) and all(made.fills)
    assert infiller.infill("é \\[[1]] [[3]] b[[ 2 ]]", seed=1).text == made.text


def test_the_text_after_a_gap_changes_its_fill(infiller):
    assert len({infiller.infill(f"a[[6]]{after}", temperature=0).fills[0] for after in ("xxxxxxxx", "123 456", "")}) > 1


@pytest.mark.parametrize(
    ("text", "cause"), [("no gap", "Mark each gap"), ("a [[0]]", "Mark each gap"), ("[[60]] and more", "context of 64")]
)
def test_what_cannot_be_filled_is_refused(infiller, text, cause):
    with pytest.raises(UserError, match=cause):
        infiller.infill(text)


@pytest.mark.parametrize("bundle", [random_bundle(), random_rival("bd3lm", vocab_size=None)], ids=["card", "bd3lm"])
def test_a_model_that_reads_from_the_left_names_those_that_can_infill(bundle, tmp_path):
    bundle.save(tmp_path / "model")
    with pytest.raises(UserError, match=r"cannot see the right side.*mdlm or tracformer"):
        card.load(tmp_path / "model", compile=False).infill("a [[2]] b")
