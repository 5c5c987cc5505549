"""The edges that every decoding mode must get right."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

import card
from card.decoding.engine import Engine, cache_bytes_for
from card.decoding.request import Request
from card.errors import UserError
from card.settings import DecodeSettings
from tests.models import random_bundle

MODES = {
    "single": {"mode": "single"},
    "threshold": {"mode": "threshold", "threshold": 0.3, "block_size": 5, "max_steps": 2},
    "head": {"drafts": "head", "draft_length": 4},
    "copy": {"drafts": "copy", "draft_length": 4},
    "masks": {"drafts": "masks", "draft_length": 4},
    "planned": {},
}


@pytest.fixture(params=MODES.values(), ids=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def letters():
    """Flat distributions, so that with shared noise most drafts stand and blocks are long."""
    return Engine(random_bundle(6, sharpness=0.25), False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "model"
    random_bundle(sharpness=0.25).save(folder)
    return card.load(folder, "cpu", compile=False)


def endless(engine, mode, seed, length=40, **changes):
    request = Request((0, 1), length, DecodeSettings(seed=seed, **mode), fixed_length=True)
    return engine.run([replace(request, **changes)])[0]


def test_the_fixtures_make_several_tokens_a_pass(letters):
    for name in "threshold", "head":
        assert endless(letters, MODES[name], seed=0).forwards < 20


def test_an_end_token_ends_the_text_wherever_it_falls(letters, mode):
    for seed in range(12):
        whole, ended = endless(letters, mode, seed).generated, endless(letters, mode, seed, fixed_length=False)
        assert (ended.generated, ended.finish_reason) == (whole[: whole.index(0)], "stop")


def test_a_stop_string_ends_the_text_wherever_it_falls(letters, mode):
    whole = endless(letters, mode, seed=1).text.take(final=True)
    for start in range(24):
        stop = whole[start : start + 4]
        sequence = letters.accept(Request((0, 1), 40, DecodeSettings(seed=1, **mode), (stop, "zz"), fixed_length=True))
        letters.submit(sequence)
        streamed = ""
        while sequence.finish_reason is None:
            letters.step()
            streamed += sequence.text.take(final=sequence.finish_reason is not None)
        assert (streamed, sequence.finish_reason) == (whole[: whole.index(stop)], "stop")
        assert len(sequence.generated) == whole.index(stop) + 4


def test_any_max_tokens_gives_a_prefix_of_the_same_text(letters, mode):
    whole = endless(letters, mode, seed=2).generated
    for length in range(13):
        sequence = endless(letters, mode, seed=2, length=length)
        assert (sequence.generated, sequence.finish_reason) == (whole[:length], "length")


def test_the_context_can_be_filled_but_a_prompt_is_never_cut(model, mode):
    for size in 55, 62:
        generation = model.generate("a" * size, 100, seed=0, **mode)
        assert (generation.tokens, generation.finish_reason) == (63 - size, "length")
    for size in 63, 64, 500:
        with pytest.raises(UserError, match="context of 64"):
            model.generate("a" * size, 1, **mode)


def test_an_empty_prompt_is_the_start_token(model, mode):
    sequence = model.sequence("", 9, seed=0, **mode)
    assert sequence.tokens == [model.tokenizer.start]
    assert "".join(model.pieces(sequence)) == model.tokenizer.decode(sequence.generated)
    assert len(sequence.generated) == 9


def test_a_typed_special_token_is_text(model, mode):
    prompt = "[MASK]<|mask|><|start|>"
    sequence = model.sequence(prompt, 3, seed=0, **mode)
    list(model.pieces(sequence))
    assert model.tokenizer.decode(sequence.tokens[: 1 + len(prompt)]) == prompt
    assert max(sequence.tokens) < model.config.architecture.mask_token


def test_a_character_split_across_tokens_is_streamed_whole(model, mode):
    whole_characters = 0
    for seed in range(8):
        sequence = model.sequence("", 60, seed=seed, **mode)
        text = "".join(model.pieces(sequence))
        assert text == model.tokenizer.decode(sequence.generated) == model.generate("", 60, seed=seed, **mode).text
        whole_characters += sum("\x7f" < character != "\ufffd" for character in text)
    assert whole_characters > 0


def test_rows_left_in_the_cache_are_never_seen(mode):
    engine = Engine(random_bundle(6), False)
    expected = endless(engine, mode, seed=3).generated
    sequence = engine.accept(Request((0, 1), 40, DecodeSettings(seed=3, **mode), fixed_length=True))
    engine.submit(sequence)
    while sequence.finish_reason is None:
        for lane in engine._lanes.values():
            with torch.inference_mode():
                lane._store[..., sequence.cached :, :] = 1000.0
        engine.step()
    assert sequence.generated == expected


def mixed_requests(count, vocab_size=6):
    chance = random.Random(0)
    for seed in range(count):
        own = {
            "temperature": chance.choice([0, 0.7, 1.2]),
            "top_k": chance.choice([0, 0, 3]),
            "top_p": chance.choice([1, 1, 0.8]),
        }
        mode = chance.choice(list(MODES.values()))
        if "block_size" in mode:
            mode = mode | {"block_size": chance.randint(1, 9), "threshold": chance.random()}
        prompt = (0, *chance.choices(range(vocab_size), k=chance.choice([0, 3, 20, 90])))
        yield Request(
            prompt, chance.randint(1, 90), DecodeSettings(seed=seed, **own, **mode), fixed_length=seed % 4 > 0
        )


@pytest.fixture(scope="module")
def alone():
    return [Engine(random_bundle(6, context=128), False).run([each])[0].generated for each in mixed_requests(60)]


@pytest.mark.parametrize("prompt_rows", [2, 1000])
def test_no_result_depends_on_who_joins_or_leaves(alone, prompt_rows):
    bundle, chance, requests = random_bundle(6, context=128), random.Random(1), list(mixed_requests(60))
    engine, sequences = Engine(bundle, False, max_batch=20), []
    engine.prompt_rows = prompt_rows
    for request in requests:
        engine.submit(sequence := engine.accept(request))
        sequences.append(sequence)
        for _ in range(chance.randrange(3)):
            engine.step()
        if chance.random() < 0.2:
            engine.cancel(chance.choice(sequences))
    engine.finish(sequences)
    assert {"cancelled", "stop", "length"} == {sequence.finish_reason for sequence in sequences}
    for sequence, expected in zip(sequences, alone, strict=True):
        assert (
            sequence.generated == expected[: len(sequence.generated) if sequence.finish_reason == "cancelled" else None]
        )


def assert_same_texts(engine, reference):
    requests = list(mixed_requests(60))
    expected = [sequence.generated for sequence in reference.run(requests)]
    assert [sequence.generated for sequence in engine.run(requests)] == expected
    assert [engine.run([request])[0].generated for request in requests] == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_give_the_same_texts():
    bundle = random_bundle(6, context=128)
    on_gpu = replace(bundle, transformer=bundle.transformer.cuda(), head=bundle.head.cuda())
    assert_same_texts(Engine(on_gpu), Engine(random_bundle(6, context=128), False))


def test_threads_can_share_a_model(model):
    def text(seed):
        return model.generate("ab", 30, seed=seed).text

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(text, range(18))) == [text(seed) for seed in range(18)]


def test_a_stream_that_is_dropped_frees_its_slot(model):
    stream = model.stream("a", 50, seed=0)
    next(stream)
    assert any(lane.sequences for lane in model.engine._lanes.values())
    stream.close()
    assert not any(lane.sequences for lane in model.engine._lanes.values())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"mode": "threshold"}, "no threshold mode"), ({"drafts": "masks"}, "masks"), ({"drafts": "head"}, "card adapt")],
)
def test_a_model_refuses_what_it_cannot_do_and_still_decodes_exactly(settings, cause):
    engine = Engine(random_bundle(6, head=False, objective="ar"), False)
    with pytest.raises(UserError, match=cause):
        endless(engine, settings, seed=0)
    assert endless(engine, {}, seed=0).generated == endless(engine, MODES["single"], seed=0).generated


@pytest.mark.parametrize(
    "mistake", [{"prompt": None}, {"prompt": ["a"]}, {"max_tokens": 2.5}, {"top_k": None}, {"seed": 1.5}, {"stop": [1]}]
)
def test_a_value_of_the_wrong_type_is_a_user_error(model, mistake):
    with pytest.raises(UserError, match=r"must be|stop strings"):
        model.generate(**mistake)


@pytest.mark.parametrize("mode", ["single", "exact", "threshold"])
@pytest.mark.parametrize("cache_tokens", [None, 2400])
def test_a_cache_that_grows_or_is_given_up_changes_no_text(mode, cache_tokens, monkeypatch):
    monkeypatch.setattr("card.decoding.lane._KEPT_BYTES", 0)
    bundle = random_bundle(6, context=1024)
    bound = cache_tokens and cache_bytes_for(bundle.config.architecture, cache_tokens)
    engine, block = Engine(bundle, False, cache_bytes=bound), {"block_size": 8, "max_steps": 2}
    requests = [
        Request((0, 1, 2) * (70 + seed), 30 + 80 * seed, DecodeSettings(mode, seed=seed, **block), fixed_length=True)
        for seed in range(6)
    ]
    sequences, sizes, restarts = [engine.accept(request) for request in requests], [], set()
    for sequence in sequences:
        engine.submit(sequence)
    while not all(sequence.finish_reason for sequence in sequences):
        engine.step()
        sizes.append(sum(lane._store.nbytes for lane in engine._lanes.values()))
        restarts |= {sequence for sequence in engine._waiting if sequence.generated}
    assert bool(restarts) == bool(bound)
    assert sizes[-1] == 0 < max(sizes) <= (bound or max(sizes))
    monkeypatch.setattr("card.decoding.sequence._ROOM_STEP", 1024)
    assert [each.generated for each in sequences] == [each.generated for each in Engine(bundle, False).run(requests)]
