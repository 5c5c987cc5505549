import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from card.decoding.engine import Engine
from card.decoding.request import Request
from card.metrics.likelihood import score, token_nats
from card.settings import DecodeSettings
from tests.models import random_bundle, random_transformer

SETTINGS = [(1.0, 4, 4), (0.6, 4, 4), (0.5, 3, 2), (0.45, 16, 3), (0.0, 5, 5), (0.9, 4, 1), (0.5, 1, 1)]


def threshold(tau, size, steps, **sampling):
    return DecodeSettings(mode="threshold", threshold=tau, block_size=size, max_steps=steps, **sampling)


def slow_decode(model, prompt, length, settings, choose):
    """The paper's decoder without a cache. `choose(position, probabilities)` gives a fixed slot's token."""
    tokens, mask, passes = list(prompt), model.shape.mask_token, 0
    while len(tokens) < len(prompt) + length:
        start = len(tokens)
        tokens += [mask] * min(settings.block_size, len(prompt) + length - start)
        for step in range(settings.max_steps):
            if not (slots := [slot for slot in range(start, len(tokens)) if tokens[slot] == mask]):
                break
            shares, passes = model.output(model(torch.tensor([tokens[:-1]])))[0].softmax(-1), passes + 1
            for slot in slots:
                if slot == slots[0] or shares[slot - 1].max() > settings.threshold or step == settings.max_steps - 1:
                    tokens[slot] = choose(slot, shares[slot - 1])
    return tokens[len(prompt) :], passes


@pytest.mark.parametrize("values", SETTINGS)
def test_cached_decoding_equals_a_slow_loop(values):
    bundle, settings = random_bundle(11), threshold(*values, temperature=0)
    prompts = [(0,), (0, 3, 4), (0, 9, 1, 1, 7, 2, 5)]
    sequences = Engine(bundle, False).run(Request(prompt, 29, settings, fixed_length=True) for prompt in prompts)
    for prompt, sequence in zip(prompts, sequences, strict=True):
        expected = slow_decode(bundle.transformer, prompt, 29, settings, lambda _, shares: int(shares.argmax()))
        assert (sequence.generated, sequence.forwards) == expected


@pytest.mark.parametrize("temperature", [0, 1])
def test_tau_one_with_a_step_for_each_slot_is_one_token_decoding(temperature):
    sampling = {"temperature": temperature, "seed": 5}
    modes = [threshold(1.0, 6, 6, **sampling), DecodeSettings(mode="single", **sampling)]
    blockwise, single = Engine(random_bundle(11), False).run(
        Request((0, 2), 40, each, fixed_length=True) for each in modes
    )
    assert blockwise.generated == single.generated
    assert blockwise.forwards == single.forwards == 40


@pytest.mark.parametrize("values", SETTINGS)
def test_the_replay_equals_a_slow_loop(values):
    model, settings = random_transformer(), threshold(*values)
    windows = torch.randint(11, (3, 24), generator=torch.Generator().manual_seed(0))
    for text, replayed in zip(windows.tolist(), token_nats(model, windows, settings), strict=True):
        expected = [0.0] * 23

        def true_token(position, shares, text=text, expected=expected):
            expected[position - 1] = -math.log(shares[text[position]])
            return text[position]

        slow_decode(model, text[:1], 23, settings, true_token)
        assert replayed.tolist() == pytest.approx(expected, abs=1e-4)


def every_text(length):
    return torch.tensor([(0, *text) for text in itertools.product(range(3), repeat=length)])


@pytest.mark.parametrize("settings", [DecodeSettings(mode="single"), *(threshold(*values) for values in SETTINGS)])
def test_the_decoders_likelihood_sums_to_one(settings):
    nats = token_nats(random_transformer(3, sharpness=1), every_text(6), settings)
    assert nats.double().sum(1).neg().exp().sum().item() == pytest.approx(1, abs=1e-5)


def test_the_decoder_samples_from_that_likelihood():
    bundle, texts = random_bundle(3, sharpness=0.5), every_text(3)
    requests = (
        Request((0,), 3, threshold(0.45, 3, 2, temperature=1, seed=seed), fixed_length=True) for seed in range(1500)
    )
    seen = Counter(tuple(sequence.tokens) for sequence in Engine(bundle, False).run(requests))

    def fit(settings):
        expected = token_nats(bundle.transformer, texts, settings).double().sum(1).neg().softmax(0) * 1500
        return chisquare([seen[tuple(text)] for text in texts.tolist()], expected).pvalue

    assert fit(threshold(0.45, 3, 2)) > 0.01
    assert fit(DecodeSettings(mode="single")) < 1e-6


@pytest.mark.parametrize("size", [1, 15, 16, 17, 5000])
def test_scoring_counts_every_byte_once(size):
    bundle = random_bundle(context=16)
    tokens = np.array([bundle.tokenizer.start, *bundle.tokenizer.encode(("é" * size)[: size // 2] + "a" * (size % 2))])
    found = score(bundle.transformer, bundle.tokenizer, tokens, DecodeSettings())
    pieces = [torch.tensor(tokens[None, start : start + 17]) for start in range(0, size, 16)]
    nats = sum(token_nats(bundle.transformer, piece, DecodeSettings()).sum().item() for piece in pieces)
    assert found.tokens == found.bytes.sum() == size
    assert found.bits_per_byte == pytest.approx(nats / math.log(2) / size, rel=1e-5)
