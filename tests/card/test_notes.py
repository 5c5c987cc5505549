"""Prompts read in pieces, and what the engine tells of each token."""

import random
from dataclasses import replace

import pytest
import torch

from card.decoding.engine import Engine
from card.decoding.request import Request
from card.metrics.likelihood import token_nats
from card.settings import DecodeSettings
from tests.card.test_engine import MODES
from tests.models import random_bundle

PROMPT = (0, *random.Random(0).choices(range(1, 6), k=30))


@pytest.fixture(params=MODES.values(), ids=MODES)
def settings(request):
    return DecodeSettings(seed=1, temperature=1.5, top_k=4, **request.param)


@pytest.fixture
def engine():
    engine = Engine(random_bundle(6, context=256, sharpness=0.7), False)
    engine.prompt_rows = 4
    return engine


def likelihoods(engine, tokens, settings):
    return (-token_nats(engine.bundle.transformer, torch.tensor([tokens]), settings)[0]).tolist()


def started(engine, request):
    engine.submit(sequence := engine.accept(request))
    engine.step()
    return sequence


def test_a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt(engine):
    single = DecodeSettings(mode="single")
    stream = started(engine, Request((0,), 200, single, fixed_length=True))
    long = started(engine, Request(PROMPT, 1, single, fixed_length=True))
    short = started(engine, Request((0, 1), 1, single, fixed_length=True))
    assert (short.finish_reason, long.finish_reason) == ("length", None)
    engine.finish([long])
    assert long.forwards == len(stream.generated) == 9


def test_a_flood_of_arrivals_does_not_starve_a_stream(engine):
    stream = started(engine, Request((0,), 200, DecodeSettings(mode="single"), fixed_length=True))
    for _ in range(10):
        started(engine, Request((0,), 1, DecodeSettings()))
    assert len(stream.generated) == 11


def test_notes_hold_the_decoders_own_likelihood_and_change_no_text(engine, settings):
    request = Request((0,), 40, settings, fixed_length=True)
    plain, noted = engine.run([request, replace(request, alternatives=6)])
    assert plain.generated == noted.generated == [note.token for note in noted.notes]
    assert plain.notes == []
    own = [note.log_probability for note in noted.notes]
    assert own == pytest.approx(likelihoods(engine, noted.tokens, settings), abs=1e-4)
    assert own == [dict(note.likeliest)[note.token] for note in noted.notes]
    assert max(note.forward for note in noted.notes) == noted.forwards


def test_the_threshold_decoder_may_fix_a_later_token_first(engine):
    settings = DecodeSettings(mode="threshold", threshold=0.35, block_size=8, seed=0)
    (sequence,) = engine.run([Request((0,), 100, settings, fixed_length=True, noted=True)])
    passes = [note.forward for note in sequence.notes]
    assert passes != sorted(passes)
    assert set(passes) == set(range(1, sequence.forwards + 1))


@pytest.mark.parametrize("length", [1, 2, 31])
@pytest.mark.parametrize("max_tokens", [0, 5])
def test_a_rated_prompt_scores_as_the_text_does(engine, settings, length, max_tokens):
    started(engine, Request((0,), 200, settings, fixed_length=True))
    request = Request(PROMPT[:length], max_tokens, settings, fixed_length=True)
    plain, rated = engine.run([request, replace(request, alternatives=1, rate_prompt=True)])
    assert (rated.generated, len(rated.notes)) == (plain.generated, max_tokens)
    assert [note.token for note in rated.prompt_notes] == list(PROMPT[1:length])
    expected = likelihoods(engine, PROMPT[:length], settings) if length > 1 else []
    assert [note.log_probability for note in rated.prompt_notes] == pytest.approx(expected, abs=1e-4)


def test_notes_end_with_the_end_token_or_the_stop_string(engine, settings):
    ended, stopped = engine.run(
        [Request((0,), 200, settings, alternatives=0), Request((0,), 200, settings, ("bc",), True, alternatives=0)]
    )
    assert (ended.finish_reason, stopped.finish_reason) == ("stop", "stop")
    assert [note.token for note in ended.notes] == [*ended.generated, 0]
    assert [note.token for note in stopped.notes] == stopped.generated
