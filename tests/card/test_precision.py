from dataclasses import replace

import pytest
import torch

import card
from card import hardware
from card.decoding.engine import Engine
from card.decoding.request import Request
from card.errors import UserError
from card.models.linear import PlainLinear, SerialLinear, has_fbgemm
from card.models.precision import kernels_on, packed, resolved
from card.settings import DecodeSettings
from tests.models import random_bundle, random_transformer, with_shortlist_head

pytestmark = pytest.mark.skipif(not has_fbgemm(), reason="this CPU has no fbgemm")
CPU = torch.device("cpu")
KERNELS = kernels_on(CPU) | {"serial": SerialLinear, "bf16": lambda weight: PlainLinear(weight, torch.bfloat16)}


@pytest.mark.parametrize(
    ("name", "error"), [("fp32", 1e-6), ("fp16", 1e-6), ("serial", 1e-6), ("bf16", 0.005), ("int8", 0.02)]
)
def test_a_kernel_is_accurate_and_keeps_rows_apart(name, error):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(50, 192, generator=generator).half().float()
    x = torch.randn(2, 3, 192, generator=generator) * torch.tensor([1e-3, 1, 1e3])[:, None]
    x[..., 5] *= 20
    layer, expected = KERNELS[name](weight), (x.double() @ weight.double().T).float()
    assert ((layer(x) - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < error
    torch.testing.assert_close(layer(x[:1, :1]), layer(x)[:1, :1], rtol=1e-4 if name != "bf16" else 0.01, atol=1e-7)
    assert not layer(torch.zeros(1, 1, 192)).any()


def test_auto_never_rounds():
    model = random_transformer()
    assert resolved("auto", model) == "fp16"
    model.output.weight += 1e-5
    assert resolved("auto", model) == "fp32"
    model.output.weight.fill_(2.0**20)
    assert resolved("auto", model) == "fp32"


def test_a_packed_model_shares_no_weight_with_its_source():
    model, tokens = random_transformer(), torch.arange(10)[None]
    fast, expected = packed(model, KERNELS["fp16"]), model.output(model(tokens))
    for weight in model.parameters():
        weight.zero_()
    torch.testing.assert_close(fast.output(fast(tokens)), expected, atol=1e-4, rtol=0)


def test_a_call_may_choose_its_precision_and_a_missing_kernel_is_named(tmp_path, monkeypatch):
    random_bundle().save(tmp_path / "model")
    model, text = card.load(tmp_path / "model", compile=False), "some text to score"
    plain, full, rounded = (model.score(text, precision=each).bits_per_byte for each in ("auto", "fp32", "int8"))
    assert plain == pytest.approx(full, rel=1e-6)
    assert 1e-6 < abs(rounded / full - 1) < 0.02
    assert card.load(tmp_path / "model", compile=False, precision="int8").score(text).bits_per_byte == rounded
    monkeypatch.setattr(hardware, "fastest_dtype", lambda device: torch.float32)
    with pytest.raises(UserError, match="no bf16 kernel"):
        model.generate(precision="bf16")


def texts(engine, mode, together):
    requests = [
        Request((0, 1, 2, 3)[: 1 + seed], 30, DecodeSettings(mode, temperature=seed % 2, seed=seed), fixed_length=True)
        for seed in range(4)
    ]
    batches = [requests] if together else [[request] for request in requests]
    return [sequence.generated for batch in batches for sequence in engine.run(batch)]


def logits_in_pieces(engine, batch, rows):
    kernels, tokens = engine.kernels, torch.randint(6, (3, 100), generator=torch.Generator().manual_seed(0))[:batch]
    store, starts, wanted = (
        kernels.model.new_cache_store(batch, 128),
        torch.zeros_like(tokens[:, :1]),
        kernels.every_row(batch, rows),
    )
    pieces = ((at, tokens[:, at : at + rows].contiguous()) for at in range(0, 100, rows))
    return torch.cat([kernels.forward(store, piece, starts + at, at, wanted)[1][0] for at, piece in pieces])


def test_int8_logits_do_not_depend_on_how_rows_share_passes():
    engine = Engine(random_bundle(6, context=128), False, precision="int8")
    assert torch.equal(logits_in_pieces(engine, 1, 1), logits_in_pieces(engine, 3, 25))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_drafts_and_neighbours_change_no_text_at_any_precision(precision):
    engine = Engine(with_shortlist_head(random_bundle(6), 3), False, precision=precision)
    assert texts(engine, "exact", together=True) == texts(engine, "single", together=False)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_gpu_decodes_at_each_of_its_precisions(precision):
    bundle, tokens = with_shortlist_head(random_bundle(6), 3), torch.arange(6)[None]
    expected = bundle.transformer.output(bundle.transformer(tokens))
    engine = Engine(
        replace(bundle, transformer=bundle.transformer.cuda(), head=bundle.head.cuda()), precision=precision
    )
    model = engine.kernels.model
    torch.testing.assert_close(model.output(model(tokens.cuda())).cpu(), expected, atol=0.2, rtol=0)
    assert [len(text) for text in texts(engine, "exact", together=True)] == [30] * 4
