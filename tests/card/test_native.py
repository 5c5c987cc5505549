"""Compiled decoding gives what plain PyTorch does. These share one file, so that they share their builds."""

import random

import pytest
import torch

from card import hardware
from card.decoding.engine import Engine
from card.decoding.request import Request
from card.models.linear import has_fbgemm
from card.settings import DecodeSettings
from tests.card.test_engine import assert_same_texts
from tests.card.test_precision import logits_in_pieces, texts
from tests.card.test_rival_decoding import CASES, varied_requests
from tests.models import random_bundle, random_rival, with_shortlist_head

pytestmark = pytest.mark.skipif(not hardware.can_compile() or not has_fbgemm(), reason="needs g++ and fbgemm")


@pytest.fixture(autouse=True)
def kernel_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CARD_CACHE", str(tmp_path_factory.getbasetemp() / "kernels"))
    # The kernels are built as for users. The code that calls them builds sooner unoptimised.
    monkeypatch.setenv("AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL", "O0")


def test_native_code_gives_the_same_texts_and_is_cached(monkeypatch):
    bundle = random_bundle(11, context=128)
    assert not Engine(bundle).kernels.compiled
    engine = Engine(bundle, compile=True)
    assert engine.kernels.compiled
    assert_same_texts(engine, Engine(bundle, False))
    assert Engine(bundle).kernels.compiled

    def unseeded(engine):
        monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)
        requests = [Request((0,), 50, DecodeSettings(draft_length=k), fixed_length=True) for k in (1, 3, 3, 8)]
        return [sequence.generated for sequence in engine.run(requests)]

    assert unseeded(engine) == unseeded(Engine(bundle, False))


def test_loaded_code_keeps_no_temporary_folder(tmp_path, monkeypatch):
    """A process that is killed, as Ray's workers are, could not remove one."""
    bundle = random_bundle(11, context=128)
    Engine(bundle, compile=True)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    engine = Engine(bundle)
    assert engine.kernels.compiled
    assert not list(tmp_path.glob("*/"))


def test_a_larger_models_compiled_stages_give_the_same_texts(monkeypatch):
    monkeypatch.setattr("card.models.config._SMALL_WEIGHTS", 0)
    bundle = with_shortlist_head(random_bundle(11, context=128), 3)
    for precision in "fp32", "int8":
        compiled = Engine(bundle, True, precision=precision)
        assert compiled.kernels.compiled
        expected = texts(Engine(bundle, False, precision=precision), "single", together=False)
        assert texts(compiled, "exact", together=True) == texts(compiled, "single", together=False) == expected
    assert torch.equal(logits_in_pieces(compiled, 1, 1), logits_in_pieces(compiled, 3, 25))


@pytest.mark.parametrize(("objective", "mode"), [CASES[5], CASES[6]], ids=["bd3lm", "tracformer"])
def test_native_code_gives_the_same_text(objective, mode):
    """MDLM's graph is BD3LM's with a longer block."""
    bundle, requests = random_rival(objective, block_size=4, context=16), varied_requests(mode, objective != "bd3lm")
    native, plain = Engine(bundle, compile=True), Engine(bundle, compile=False)
    assert native.kernels.compiled
    assert [each.tokens for each in native.run(requests)] == [each.tokens for each in plain.run(requests)]
